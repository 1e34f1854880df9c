#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "io/tensor.hpp"

namespace retain::detail {

/// The tensors of a model directory, in one safetensors file or several. Each is handed out once,
/// so that any which the architecture does not explain are left over.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder);

  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// Throws Error if it is missing or has other dimensions.
  Tensor take(const std::string& name, const Dims& dims);
  void require_all_taken() const;

 private:
  void add_file(const std::filesystem::path& path);

  std::filesystem::path folder_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace retain::detail
