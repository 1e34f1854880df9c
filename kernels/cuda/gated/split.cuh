// Operands of tensor cores in two parts, which keep 16 bits of a float where one keeps 8. The delta
// rule needs them: its terms cancel where keys are alike, and its errors feed back.
#pragma once

#include "cuda/common/operands.cuh"

namespace retain::gpu {

struct Split {
  Split() = default;
  __device__ Split(const Fragment& high, const Fragment& low) : high(high), low(low) {}
  /// As a left factor.
  __device__ explicit Split(const Sum& sum) : high(sum.as_left()) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* exact = &sum.half[i / 2][i % 2 * 2];
      const float2 rounded = widen<DType::bf16>(high.quarter[i]);
      low.quarter[i] = pack_bf16(exact[0] - rounded.x, exact[1] - rounded.y);
    }
  }

  Fragment high, low;
};

__device__ inline void add_product(Sum& sum, const Split& left, const Fragment& right) {
  sum.add_product(left.low, right);
  sum.add_product(left.high, right);
}

__device__ inline void add_product(Sum& sum, const Split& left, const Split& right) {
  sum.add_product(left.high, right.low);
  add_product(sum, left, right.high);
}

/// The squares [j, n] with n ≤ j of a matrix over a chunk's tokens. Their low parts lie in the
/// squares above the diagonal, which are free.
class Triangle {
 public:
  __device__ void put(int j, int n, const Sum& square) {
    const Split parts(square);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = i % 2 * 8 + lane_row();
      const int column = i / 2 * 8 + lane_column();
      tile_.as<Packed>(j * kSide + row, n * kSide + column) = parts.high.quarter[i];
      tile_.as<Packed>(n * kSide + row, (j + 1) * kSide + column) = parts.low.quarter[i];
    }
  }

  /// Transposed, as a right factor.
  __device__ Split get(int j, int n) const {
    return {tile_.right_transposed(j * kSide, n * kSide),
            tile_.right_transposed(n * kSide, (j + 1) * kSide)};
  }

 private:
  Tile<kChunk, kChunk + kSide> tile_;
};

}  // namespace retain::gpu
