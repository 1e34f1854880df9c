// The safetensors format: eight bytes of header length, a JSON header, and then the tensors.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files/output_file.hpp"
#include "formats/bytes.hpp"
#include "formats/tensor.hpp"

namespace retain::detail {

using Metadata = std::map<std::string, std::string>;

struct TensorFile {
  std::filesystem::path path;
  std::map<std::string, Tensor> tensors;
  Metadata metadata;
  SharedBytes whole = {};    ///< The file, if it is just one.
  bool is_verified = false;  ///< Whether an archive's checksums have borne out every tensor.

  /// Reads the file, and checks every size and offset in it.
  static TensorFile load(const std::filesystem::path& path);
  /// The same for a file in memory, which `name` stands for in messages. The tensors share it.
  static TensorFile parse(const SharedBytes& whole, const std::string& name);

  /// Throws Error if there is none.
  const Tensor& at(const std::string& name) const;
  /// Null if there is none.
  const Tensor* find(const std::string& name) const;
};

/// Writes tensors whose shapes are known before their values are. The first starts on a cache line
/// of the file. The format allows no gaps, so list wider types first to keep the others aligned.
class TensorWriter {
 public:
  struct Entry {
    std::string name;
    Dims dims;
    std::string type = "F32";

    Index bytes() const { return element_count(dims) * element_bytes(type); }
  };

  TensorWriter(const std::filesystem::path& path, const std::vector<Entry>& entries,
               const Metadata& metadata = {});

  /// The next values, going through the entries in order.
  void write(std::span<const float> values) { write_bytes(std::as_bytes(values)); }
  void write_bytes(std::span<const std::byte> bytes);
  /// The file appears only now, and only if every value has been written.
  void commit();

 private:
  OutputFile file_;
  Index missing_bytes_ = 0;
};

/// All that comes before the data in such a file.
std::string safetensors_header(const std::vector<TensorWriter::Entry>& entries,
                               const Metadata& metadata);

}  // namespace retain::detail
