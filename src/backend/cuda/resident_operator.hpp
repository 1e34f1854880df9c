#pragma once

#include "backend/cuda/context.hpp"

namespace retain::cuda::detail {

/// An operator with its tables on a device. Immutable.
struct ResidentOperator {
  /// From a resolved spec. Retention has no `attention`.
  ResidentOperator(const ContextData& context, Spec resolved, AttentionOptions attention = {});

  Spec spec;
  AttentionOptions options;
  int device;
  bool is_steep = false;  ///< Whether the decay of any head shortens its chunks.
  DeviceMemory theta, log_decay, chunk, slope;
  gpu::Call call = {};  ///< Those of its fields that no call changes.
};

}  // namespace retain::cuda::detail
