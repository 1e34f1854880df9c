// Two programs that load one state and save it again must not lose each other's work.
#pragma once

#include <cstdint>
#include <filesystem>

#include "base/files/output_file.hpp"

namespace retain::detail {

/// The file that a stream was loaded from. It holds no memory, so that assigning frees none.
class StateOrigin {
 public:
  StateOrigin() = default;
  /// `content` is all that was read from `path`.
  StateOrigin(const std::filesystem::path& path, std::string_view content);

  /// Commits `file`, which is to replace `path` and ends with `checksum`. Throws Error instead if
  /// that is the origin, and holds neither what was loaded nor what this process has saved since.
  void commit(OutputFile& file, const std::filesystem::path& path, std::uint64_t checksum) const;

 private:
  std::uint64_t place_ = 0;  ///< A hash of the path, or 0 for none.
  std::uint64_t checksum_ = 0;
};

}  // namespace retain::detail
