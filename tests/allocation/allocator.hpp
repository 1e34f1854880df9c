// These tests replace operator new, which all of the library's allocations go through.
#pragma once

#include <atomic>

namespace retain::test {

inline std::atomic<long> allocations = 0;  ///< Those that fail too.
inline std::atomic<long> live_bytes = 0;

/// While it lives, so many allocations succeed and the next fails, and if `lasts` all after it.
class Shortage {
 public:
  Shortage(long granted, bool lasts);
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;
  ~Shortage();
};

}  // namespace retain::test
