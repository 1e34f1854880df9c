#pragma once

#include "backend/cuda/context.hpp"
#include "ops/spec.hpp"

namespace retain::cuda::detail {

using retain::detail::is_gated;

/// Whether tensor cores can run its chunkwise form on this type, if the strides suit them.
bool suits_tensor_cores(const Spec& spec, DType dtype);

/// An operator with its tables on a device. Immutable.
struct ResidentOperator {
  /// From a resolved spec. Retention has no `attention`.
  ResidentOperator(const ContextData& context, Spec resolved, AttentionOptions attention = {});

  Spec spec;
  AttentionOptions options;
  int device;
  DeviceMemory theta, log_decay, chunk, slope;
  gpu::Call call = {};  ///< Those of its fields that no call changes.
};

}  // namespace retain::cuda::detail
