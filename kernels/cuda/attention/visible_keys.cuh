// The keys and values that a query can see. Tokens count from the call's first, so those in the
// cache are negative.
#pragma once

#include "cuda/common/work.cuh"

namespace retain::gpu {

/// Below every score but a masked one, and finite, so that a row with no key yet stays at zero.
constexpr float kLowestScore = -3e38F;

/// Over each run of `Lanes` lanes.
template <int Lanes>
__device__ float highest_across(float x) {
  for (int far = 1; far < Lanes; far *= 2) x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, far));
  return x;
}

template <int Lanes>
__device__ float sum_across(float x) {
  for (int far = 1; far < Lanes; far *= 2) x += __shfl_xor_sync(kAllLanes, x, far);
  return x;
}

class VisibleKeys {
 public:
  // Not the whole clock, whose arrivals other blocks are changing.
  __device__ explicit VisibleKeys(const Work& work)
      : work_(work),
        position_(work.clock().position),
        held_(work.clock().held),
        next_(work.clock().next) {
    if (work.call.weighting == Weighting::blockwise) {
      into_block_ = static_cast<int>(position_ % work.call.block);
    }
  }

  __device__ std::uint64_t position(int token) const { return position_ + token; }
  __device__ bool has_softmax() const { return work_.call.weighting != Weighting::retention; }
  __device__ bool overflows() const {
    return work_.call.weighting == Weighting::causal && work_.tokens > work_.call.ring - held_;
  }

  /// The earliest key that the query `token` sees.
  __device__ int first_key(int token) const {
    const int block = work_.call.block;
    if (work_.call.weighting == Weighting::window) return max(-held_, token - block + 1);
    if (work_.call.weighting == Weighting::blockwise) {
      const bool has_wrapped = position(token) < position_;
      const int offset = has_wrapped ? static_cast<int>(position(token)) : into_block_ + token;
      return max(-held_, token - offset % block - block);
    }
    return -held_;
  }

  __device__ Rows cached_keys() const { return cached(work_.call.cached_keys); }
  __device__ Rows cached_values() const { return cached(work_.call.cached_values); }

  /// The row of a token, in the cache if it is negative and else in the call.
  __device__ int row_of(int token) const {
    if (token >= 0) return token;
    return next_ + token + (next_ + token < 0 ? work_.call.ring : 0);
  }

 private:
  __device__ Rows cached(const Array& array) const {
    return {array, work_.slot, work_.head / work_.call.group};
  }

  const Work& work_;
  std::uint64_t position_;
  int held_, next_;
  int into_block_ = 0;
};

}  // namespace retain::gpu
