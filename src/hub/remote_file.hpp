#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/fail.hpp"

namespace retain::detail {

/// What a hub says of a file before it is downloaded. A plain mirror may say next to nothing.
struct RemoteFile {
  [[noreturn]] void refuse_as_too_large() const {
    fail(name, " has more than ", most_bytes >> 20, " MiB, which is too much for such a file");
  }

  std::string name;
  std::optional<std::uint64_t> size = {};
  /// In hexadecimal: the SHA-256, or for a small file git's SHA-1. If it is empty, nothing that was
  /// downloaded before can be trusted.
  std::string checksum = {};
  std::uint64_t most_bytes = UINT64_MAX;
};

}  // namespace retain::detail
