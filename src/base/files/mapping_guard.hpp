#pragma once

#include <string_view>

namespace retain::detail {

/// To read a mapped file that has been cut short, or whose disk fails, raises SIGBUS. While this
/// lives, the mapping turns into zeros instead. Every other SIGBUS goes where it went before.
class MappingGuard {
 public:
  struct Entry;

  explicit MappingGuard(std::string_view mapping);
  MappingGuard(const MappingGuard&) = delete;
  MappingGuard& operator=(const MappingGuard&) = delete;
  ~MappingGuard();

  bool has_faulted() const;

 private:
  Entry* entry_;
};

}  // namespace retain::detail
