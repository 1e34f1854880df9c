// One head's gates in a chunk on tensor cores. Γ(n, j] is the product of the decays after token n
// and up to j, and comes from those alone, so no gate is too steep.
#pragma once

#include "cuda/common/lanes.cuh"
#include "cuda/common/operands.cuh"

namespace retain::gpu {

constexpr int kSquares = kChunk / kSide;

/// For a block with a thread for each entry of `since`. Padding does not decay, and has β = 0.
struct HeadGates {
  /// The token whose g and β this thread brings, if it is not negative. The last warps score least.
  __device__ static int own_token() { return thread() - (kSquares - 1) * kChunk; }

  __device__ void put(float2 g_and_beta) {
    if (own_token() < 0) return;
    log_decay[own_token()] = g_and_beta.x;
    decay[own_token()] = decay_of(g_and_beta.x);
    beta[own_token()] = g_and_beta.y;
  }

  /// The whole block calls it, between two barriers.
  __device__ void multiply() {
    const int square = thread() / kChunk;
    const int token = thread() % kChunk;
    float product = 1;
#pragma unroll 4
    for (int i = square * kSide; i <= token; ++i) product *= decay[i];
    since[square][token] = product;
    if (square == kSquares - 1) multiply_within(token);
    if (warp() != kChunk / kWarp) return;  // One that has had little to do.
    float sum = log_decay[lane()] + log_decay[kWarp + lane()];
    for (int apart = 1; apart < kWarp; apart *= 2) sum += from_lane(apart, sum);
    if (lane() == 0) fade = Fade::of(sum);
  }

  __device__ void multiply_within(int n) {
    float product = 1;
#pragma unroll
    for (int row = 0; row < kSide; ++row) {
      const int j = n / kSide * kSide + row;
      if (j > n) product *= decay[j];
      within[j][n % kSide] = j >= n ? product : 0;
    }
    to_square_end[n] = product;
  }

  /// Γ(n, j], for an n in an earlier square than j.
  __device__ float across(int n, int j) const { return to_square_end[n] * since[n / kSide + 1][j]; }

  float log_decay[kChunk], decay[kChunk], beta[kChunk];
  float since[kSquares][kChunk];  ///< [s][j]: Γ(16·s − 1, j]
  float to_square_end[kChunk];
  /// [j][n mod 16]: Γ(n, j] within a square, and 0 where n > j. The inversion uses it up.
  alignas(16) float within[kChunk][kSide];
  Fade fade;  ///< Γ(−1, e]
};

}  // namespace retain::gpu
