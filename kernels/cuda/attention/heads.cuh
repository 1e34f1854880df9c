// What attention's kernels share: the caller's rows, and sums and maxima across lanes.
#pragma once

#include "cuda/attention/attention.hpp"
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

/// Of a stream whose clock is on the device.
__device__ inline Sight sight_of(const Call& call, const Clock& clock) {
  return {{call.weighting, call.block, call.keep, call.ring}, clock.position, clock.taken};
}

/// One head of a stream whose first token is at `data`.
__device__ inline Rows head_of(const Array& array, char* data, int head) {
  Rows rows(array, 0, 0);
  rows.first = data + head * array.head;
  return rows;
}

/// A pair of q or k, turned as that of `head` is at `position`, and zeros past the last.
__device__ inline float2 turned_pair(const AttentionCall& call, const Rows& rows, int token,
                                     int pair, int head, std::uint64_t position) {
  if (pair >= call.pairs) return {};
  const bool is_split = pair < call.split_pairs;
  const float a = rows.load(token, is_split ? pair : 2 * pair);
  const float b = rows.load(token, is_split ? pair + call.split_pairs : 2 * pair + 1);
  return rotate({a, b}, turn_at(call.theta[Index{head} * call.pairs + pair], position));
}

}  // namespace retain::gpu
