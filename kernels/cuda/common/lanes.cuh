// Sums of float32 products, within a lane and across a warp.
#pragma once

#include "cuda/common/work.cuh"

namespace retain::gpu {

__device__ inline float4 operator+(float4 x, float4 y) {
  return {x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w};
}

__device__ inline float4 operator*(float4 x, float4 y) {
  return {x.x * y.x, x.y * y.y, x.z * y.z, x.w * y.w};
}

/// sum + ⟨x, y⟩
__device__ inline float add_dot(float4 x, float4 y, float sum) {
  return fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sum))));
}

__device__ inline float from_lane(int apart, float x) {
  return __shfl_xor_sync(kAllLanes, x, apart);
}

__device__ inline float4 from_lane(int apart, float4 x) {
  return {from_lane(apart, x.x), from_lane(apart, x.y), from_lane(apart, x.z),
          from_lane(apart, x.w)};
}

/// Of N lanes that lie `Apart` apart, the i-th gets the sum of their terms[i].
template <int N, int Apart, class T>
__device__ T scatter_sums(const T* terms) {
  if constexpr (N == 1) {
    return terms[0];
  } else {
    const bool is_upper = (lane() & N / 2 * Apart) != 0;
    T kept[N / 2];
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const T lower = terms[i];
      const T upper = terms[i + N / 2];
      kept[i] = (is_upper ? upper : lower) + from_lane(N / 2 * Apart, is_upper ? lower : upper);
    }
    return scatter_sums<N / 2, Apart>(kept);
  }
}

}  // namespace retain::gpu
