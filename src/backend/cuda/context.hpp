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

struct ContextData {
  Device device;
  StreamHandle stream = nullptr;
  Index scratch_floats = 0;
  DeviceMemory scratch = {};

  /// Throws Error unless the context's device is the current one.
  static ContextData& of(Context& context);
};

}  // namespace retain::cuda::detail
