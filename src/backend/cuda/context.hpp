#pragma once

#include "backend/cuda/runtime.hpp"
#include "base/fail.hpp"

namespace retain::cuda::detail {

using retain::detail::require;

/// What a public object's pointer holds. Throws Error if that has been moved from.
template <class Pointer>
auto& live(const Pointer& data, const char* what) {
  require(data != nullptr, "cuda: the ", what, " has been moved from");
  return *data;
}

/// Waits for the stream. If the gpu::Clock::refused at `mark` has a bad g or β, it clears that, and
/// returns what was wrong. Otherwise the text is empty.
std::string take_refusal(StreamHandle stream, void* mark);

struct ContextData {
  Device device;
  StreamHandle stream = nullptr;
  Index scratch_floats = 0;
  DeviceMemory scratch = {};
  DeviceMemory refused = {};  ///< The gpu::Clock::refused of calls whose slots are gone.
  bool may_refuse = false;    ///< Whether such a call was ever queued, and so may be replayed.

  /// Throws Error unless the context's device is the current one.
  static ContextData& of(Context& context);
};

}  // namespace retain::cuda::detail
