#pragma once

#include "backend/cuda/context.hpp"
#include "ops/spec.hpp"

namespace retain::cuda::detail {

/// Whether a resolved spec is for the kernels that take gates.
inline bool is_gated(const Spec& spec) {
  return retain::detail::has_gates(spec) || spec.shape.qk_heads;
}

/// Whether tensor cores can run its chunkwise form, if the arrays suit them.
bool suits_tensor_cores(const Spec& spec);

/// An operator with its tables on a device. Immutable.
struct ResidentOperator {
  /// From a resolved spec. Retention has no `attention`.
  ResidentOperator(const ContextData& context, Spec resolved, AttentionOptions attention = {});

  Spec spec;
  AttentionOptions options;
  int device;
  bool suits_tensor_cores;
  DeviceMemory theta, log_decay, chunk, slope;
  gpu::Call call = {};  ///< Those of its fields that no call changes.
};

}  // namespace retain::cuda::detail
