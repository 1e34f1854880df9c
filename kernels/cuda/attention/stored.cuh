// From the numbers of a cache to float32.
#pragma once

#include "cuda/attention/attention.hpp"
#include "cuda/common/operands.cuh"

namespace retain::gpu {

/// Without their scale, if they are codes.
template <Storage S>
struct Stored {
  struct Eight {
    float4 low, high;
  };

  /// Channels [4i, 4i + 4) of a row.
  __device__ static float4 four(const uint4* row, int i) {
    if constexpr (S == Storage::f32) {
      return reinterpret_cast<const float4*>(row)[i];
    } else {
      const uint2 packed = reinterpret_cast<const uint2*>(row)[i];
      return widened(packed.x, packed.y);
    }
  }

  /// Channels [8i, 8i + 8), in loads of 16 bytes.
  __device__ static Eight eight(const uint4* row, int i) {
    if constexpr (S == Storage::f32) {
      return {four(row, 2 * i), four(row, 2 * i + 1)};
    } else {
      const uint4 packed = row[i];
      return {widened(packed.x, packed.y), widened(packed.z, packed.w)};
    }
  }

  __device__ static float4 widened(Packed first, Packed second) {
    const float2 low = widened(first);
    const float2 high = widened(second);
    return {low.x, low.y, high.x, high.y};
  }

  __device__ static float2 widened(Packed packed) {
    if (S != Storage::codes) return widen < S == Storage::f16 ? DType::f16 : DType::bf16 > (packed);
    // As the lowest bits of 2²³, since conversions run at an eighth of the rate of sums.
    const auto code = [&](unsigned bytes) {
      return __uint_as_float(__byte_perm(packed ^ 0x80008000, 0x4B000000, bytes)) - 0x1.01p23F;
    };
    return {code(0x7610), code(0x7632)};
  }
};

/// Calls visit(Stored<storage>()), so that the type is looked at once for a whole loop.
template <class Visit>
__device__ void with_storage(Storage storage, const Visit& visit) {
  if (storage == Storage::f32) return visit(Stored<Storage::f32>());
  if (storage == Storage::codes) return visit(Stored<Storage::codes>());
  if (storage == Storage::bf16) return visit(Stored<Storage::bf16>());
  visit(Stored<Storage::f16>());
}

}  // namespace retain::gpu
