// A histogram in shared memory, with a bin for each thread of the block. Its amounts are whole
// numbers, so no sum depends on the order of its terms.
#pragma once

#include "cuda/common/work.cuh"
#include "cuda/sampling/sampling.hpp"

namespace retain::gpu::sampling {

using Amount = unsigned long long;

__device__ inline int threads() { return static_cast<int>(blockDim.x); }

/// Σ over the lanes up to this one.
__device__ inline Amount running_sum(Amount x) {
#pragma unroll
  for (int back = 1; back < kWarp; back *= 2) {
    const Amount earlier = __shfl_sync(kAllLanes, x, lane() - back);
    if (lane() >= back) x += earlier;
  }
  return x;
}

/// What the bins hold before a thread's own, with it, and in all.
struct Sums {
  Amount before, through, total;
};

/// Where the running sum reaches a target, and how much of the target is left for that bin.
struct Found {
  int bin;
  Amount rest;
};

class Bins {
 public:
  /// A barrier must follow.
  __device__ void clear() { low_[thread()] = high_[thread()] = 0; }

  /// In halves, since a 64-bit atomic on shared memory is a loop.
  __device__ void add(int bin, Amount amount) {
    const auto low = static_cast<unsigned>(amount);
    const unsigned carry = atomicAdd(&low_[bin], low) + low < low ? 1 : 0;
    const unsigned high = static_cast<unsigned>(amount >> 32) + carry;
    if (high != 0) atomicAdd(&high_[bin], high);
  }

  // The whole block calls these two.
  /// Leaves the bins empty.
  __device__ Sums take() {
    __syncthreads();
    const Amount own = Amount{high_[thread()]} << 32 | low_[thread()];
    clear();
    const Amount in_warp = running_sum(own);
    if (lane() == kWarp - 1) of_warps_[warp()] = in_warp;
    __syncthreads();
    const Amount of_warp = lane() * kWarp < threads() ? of_warps_[lane()] : 0;
    const Amount warps = running_sum(of_warp);
    const Amount through = __shfl_sync(kAllLanes, warps - of_warp, warp()) + in_warp;
    return {through - own, through, __shfl_sync(kAllLanes, warps, kWarp - 1)};
  }

  /// At most once for each `take`, with a target from 1 to the total.
  __device__ Found find(const Sums& sums, Amount target) {
    if (sums.before < target && target <= sums.through) found_ = {thread(), target - sums.before};
    __syncthreads();
    return found_;
  }

 private:
  unsigned low_[kMostSamplingThreads], high_[kMostSamplingThreads];
  Amount of_warps_[kWarp];
  Found found_;
};

}  // namespace retain::gpu::sampling
