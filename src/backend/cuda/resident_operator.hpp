#pragma once

#include <array>

#include "backend/cuda/context.hpp"

namespace retain::cuda::detail {

/// Whether tensor cores can run its chunkwise form on this type, if the strides suit them.
bool suits_tensor_cores(const Spec& spec, DType dtype);

/// An operator with its tables on a device. Immutable.
struct ResidentOperator {
  /// From a resolved spec. Retention has no `attention`.
  ResidentOperator(const ContextData& context, Spec resolved, AttentionOptions attention = {});

  Spec spec;
  AttentionOptions options;
  int device;
  std::array<bool, 3> suits_tensor_cores_in = {};  ///< By DType. Finding out reads every table.
  DeviceMemory theta, log_decay, chunk, slope;
  gpu::Call call = {};  ///< Those of its fields that no call changes.
};

}  // namespace retain::cuda::detail
