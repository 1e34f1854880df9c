#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "formats/checkpoint/weight_files.hpp"
#include "model/tensor_source.hpp"

namespace retain::detail {

/// Named tensors. Each is handed out once, so that any which the architecture does not explain are
/// left over.
class Checkpoint : public TensorSource {
 public:
  explicit Checkpoint(TensorFile file);
  /// Those of a model's directory: safetensors or PyTorch files, whole or in shards.
  static Checkpoint load(const std::filesystem::path& folder, WeightFiles& files);

  const std::filesystem::path& path() const { return path_; }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// Throws Error if there is none.
  const Tensor& at(const std::string& name) const;
  /// What stands before `name` in each name that ends with it: nothing, or parts and a last dot.
  std::vector<std::string> prefixes_of(const std::string& name) const;

  /// Takes out of the names what PyTorch's wrappers put there, around a model or any part of it.
  void drop_wrappers();
  /// Forgets each tensor that has `part` between two dots of its name, or before the first.
  void drop_part(const std::string& part);
  /// In the names that start with `from`.
  void replace_prefix(const std::string& from, const std::string& to);
  void put(const std::string& name, Tensor tensor);
  /// Throws Error if there is none.
  Tensor take(const std::string& name);
  Tensor take(const std::string& name, const Dims& dims) override;
  void require_all_taken() const;

 private:
  std::filesystem::path path_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace retain::detail
