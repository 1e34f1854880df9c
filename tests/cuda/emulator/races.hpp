// Shows ThreadSanitizer each CUDA thread as a fiber of its own. Nothing orders two of them but a
// barrier. The emulator itself is not instrumented, so device memory is all that it sees.
// In its reports, thread Tn is CUDA thread n − 1.
#pragma once

#ifdef RETAIN_EMULATOR_FINDS_RACES
#include <sanitizer/tsan_interface.h>

#include <array>
#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" void __tsan_read_range(void* address, std::size_t bytes);
extern "C" void __tsan_write_range(void* address, std::size_t bytes);
// NOLINTEND(bugprone-reserved-identifier)
#endif

namespace retain::emulator::races {

#ifdef RETAIN_EMULATOR_FINDS_RACES

constexpr bool kAreSought = true;

inline void* fiber_of(int thread) {
  static std::array<void*, 1024> fibers;
  if (fibers[thread] == nullptr) fibers[thread] = __tsan_create_fiber(0);
  return fibers[thread];
}

template <class Act>
void as_thread(int thread, const Act& act) {
  void* host = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(fiber_of(thread), __tsan_switch_to_fiber_no_sync);
  act();
  __tsan_switch_to_fiber(host, __tsan_switch_to_fiber_no_sync);
}

inline void note(int thread, void* memory, int bytes, bool writes) {
  as_thread(thread, [&] { (writes ? __tsan_write_range : __tsan_read_range)(memory, bytes); });
}

/// What these threads have done comes before what any of them does next. The same goes for the
/// host, if it takes part.
inline void meet(int first, int count, bool with_host) {
  // One for each group, since a place remembers everyone who has been there.
  static std::array<long, 34> places;
  void* place = &places[with_host ? 33 : count > 32 ? 32 : first / 32];
  for (const auto step : {__tsan_release, __tsan_acquire}) {
    if (with_host) step(place);
    for (int thread = first; thread < first + count; ++thread) {
      as_thread(thread, [&] { step(place); });
    }
  }
}

#else

constexpr bool kAreSought = false;

inline void note(int, void*, int, bool) {}
inline void meet(int, int, bool) {}

#endif

}  // namespace retain::emulator::races
