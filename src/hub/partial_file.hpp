#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/files/file.hpp"

namespace retain::detail {

/// A file that grows under a name of its own, and that outlasts a failure so that the next try can
/// go on with it. Throws std::filesystem::filesystem_error, whose code tells a full disk.
class PartialFile {
 public:
  explicit PartialFile(std::filesystem::path path);
  /// Removes it if it is empty.
  ~PartialFile();

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  void append(std::string_view bytes);
  void cut_to(std::uint64_t size);
  /// In one step, and once its bytes are on the disk.
  void move_to(const std::filesystem::path& target);

 private:
  std::filesystem::path path_;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

/// Throws a filesystem_error with errno, unless a system call on `path` has `succeeded`.
void require_file_call(bool succeeded, const std::filesystem::path& path);

}  // namespace retain::detail
