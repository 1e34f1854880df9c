#pragma once

#include <cuda_runtime_api.h>

#include "base/fail.hpp"
#include "base/shortages.hpp"

namespace retain::cuda::detail {

/// Throws Error, or NoDeviceMemory, unless a call to CUDA succeeded.
template <class... Parts>
void check(cudaError_t status, const Parts&... doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the caller's next check would find it again.
  const std::string message =
      retain::detail::concat("cuda: ", doing..., ": ", cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw retain::detail::NoDeviceMemory(message);
  throw Error(message);
}

}  // namespace retain::cuda::detail
