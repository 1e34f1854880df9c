// The envelope of a state file: a safetensors file with a version, an owner and a checksum.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "formats/safetensors.hpp"
#include "formats/state/origin.hpp"

namespace retain::detail {

/// What a state belongs to.
struct StateOwner {
  std::string kind;  ///< "operator" or "model"
  std::string fingerprint;
  std::string tokenizer = {};  ///< Its fingerprint, if a model has one.
};

template <class T>
constexpr const char* tensor_type() {
  if constexpr (std::is_same_v<T, float>) return "F32";
  if constexpr (std::is_same_v<T, double>) return "F64";
  if constexpr (std::is_same_v<T, Token>) return "I32";
  if constexpr (std::is_same_v<T, Index>) return "I64";
  if constexpr (std::is_same_v<T, std::uint64_t>) return "U64";
  if constexpr (std::is_same_v<T, char>) return "U8";
}

class StateWriter {
 public:
  using Sink = std::function<void(std::span<const std::byte>)>;

  explicit StateWriter(StateOwner owner) : owner_(std::move(owner)) {}

  /// Says that a reader of an earlier version would go on wrongly.
  void require_version(int version) { version_ = std::max(version_, version); }

  /// Tensors of one type whose bytes `produce` hands over when they are written, so that a large
  /// state is never held twice.
  void add_later(std::vector<TensorWriter::Entry> entries,
                 std::function<void(const Sink&)> produce);

  template <class T>
  void add(const std::string& name, const Dims& dims, std::vector<T> values) {
    add_later({{name, dims, tensor_type<T>()}}, [kept = std::move(values)](const Sink& sink) {
      sink(std::as_bytes(std::span(kept)));
    });
  }
  template <class T>
  void add_number(const std::string& name, T value) {
    add(name, {}, std::vector{value});
  }

  void save(const std::filesystem::path& path, const StateOrigin& origin = {}) const;
  std::vector<std::byte> bytes() const;

 private:
  struct Part {
    std::vector<TensorWriter::Entry> entries;
    std::function<void(const Sink&)> produce;
  };

  /// Returns the checksum.
  std::uint64_t write(const Sink& sink) const;

  StateOwner owner_;
  int version_ = 1;
  std::vector<Part> parts_;
};

/// Whether it says that it is one.
bool is_state_file(const TensorFile& file);

/// A state file that is whole, and of a version that this release reads.
class StateReader {
 public:
  explicit StateReader(const std::filesystem::path& path);
  /// `bytes` must outlive the reader.
  explicit StateReader(std::span<const std::byte> bytes);

  const TensorFile& file() const { return file_; }
  std::string version() const;
  StateOwner owner() const;
  void require_owner(const StateOwner& expected) const;

  /// Throws Error unless the tensor has this type and these dimensions. −1 stands for any size.
  template <class T>
  std::vector<T> get(const std::string& name, const Dims& dims) const {
    const Tensor& tensor = checked(name, tensor_type<T>(), dims);
    std::vector<T> values(tensor.size());
    tensor.bytes.copy(reinterpret_cast<char*>(values.data()), tensor.bytes.size());
    file_.whole.require_unchanged();
    return values;
  }
  template <class T>
  T number(const std::string& name) const {
    return get<T>(name, {}).front();
  }

 private:
  StateReader(const SharedBytes& whole, const std::string& name);
  const Tensor& checked(const std::string& name, const char* type, Dims dims) const;

  TensorFile file_;
};

/// Of the names of a layer's tensors.
inline std::string layer_prefix(Index layer) { return concat("layers.", layer, "."); }

}  // namespace retain::detail
