// The safetensors format: eight bytes of header length, a JSON header, and then the tensors.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "io/file.hpp"
#include "io/tensor.hpp"

namespace retain::detail {

struct TensorFile {
  std::filesystem::path path;
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;

  /// Maps the file, and checks every size and offset in it.
  static TensorFile load(const std::filesystem::path& path);

  /// Throws Error if there is none.
  const Tensor& at(const std::string& name) const;
  /// Null if there is none.
  const Tensor* find(const std::string& name) const;
};

/// Writes float32 tensors whose shapes are known before their values are.
class TensorWriter {
 public:
  struct Entry {
    std::string name;
    Dims dims;
  };

  TensorWriter(const std::filesystem::path& path, const std::vector<Entry>& entries);

  /// The next values, going through the entries in order.
  void write(std::span<const float> values);
  /// The file appears only now, and only if every value has been written.
  void commit();

 private:
  OutputFile file_;
  Index missing_bytes_ = 0;
};

}  // namespace retain::detail
