// Files that are replaced in one step, by one run at a time. Every failure is an Error that names
// the file.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files/file.hpp"

namespace retain::detail {

/// While it lives, no other process can claim the path or make an OutputFile of it. The file need
/// not exist, and nothing is left behind, however the process ends.
class PathClaim {
 public:
  explicit PathClaim(const std::filesystem::path& path);

 private:
  Descriptor folder_;
};

/// Writes beside `path`, and takes its place only on commit, so that a failure leaves an earlier
/// file whole. That file's permissions stay, and a read-only one is refused. A device, a pipe and
/// "-", which is standard output, are written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  /// Replaces the first bytes that were written, which cannot be done in a pipe.
  void rewrite_start(std::span<const std::byte> bytes);
  void commit();

 private:
  void flush();

  /// Whole huge pages are written, so that the page cache can keep a converted model in them.
  std::vector<std::byte> pending_;
  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  std::optional<PathClaim> claim_;
  bool is_unnamed_ = false;
  Descriptor file_;
};

/// Where a file that is written to `path` ends up, which need not exist.
std::filesystem::path follow_links(const std::filesystem::path& path);

}  // namespace retain::detail
