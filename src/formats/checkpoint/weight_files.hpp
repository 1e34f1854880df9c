#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include "formats/safetensors.hpp"

namespace retain::detail {

/// The files that one model's weights lie in.
class WeightFiles {
 public:
  /// Files are copied as long as they fit into `most_copied` bytes together, and then mapped.
  explicit WeightFiles(std::size_t most_copied = kSmallFile) : room_(most_copied) {}

  /// Throws Error if it is damaged.
  TensorFile load(const std::filesystem::path& path);
  /// As WholeFile's. Whatever is computed from the weights counts only if this passes afterwards.
  /// It makes no system call if all are copied.
  void require_unchanged() const;

 private:
  std::size_t room_;
  std::vector<SharedBytes> mapped_;
};

}  // namespace retain::detail
