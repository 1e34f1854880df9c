// What differs on a processor with no operating system, for which CMake defines RETAIN_BARE_METAL.
// There the standard library has no threads.
#pragma once

#include <mutex>

namespace retain::detail {

#if defined(RETAIN_BARE_METAL)

constexpr bool kHasThreads = false;
struct Mutex {
  void lock() {}
  void unlock() {}
};
#define RETAIN_THREAD_LOCAL

#else

constexpr bool kHasThreads = true;
using Mutex = std::mutex;
#define RETAIN_THREAD_LOCAL thread_local

#endif

}  // namespace retain::detail
