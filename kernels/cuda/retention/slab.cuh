// On tensor cores everything is computed transposed. Each warp then keeps 16 columns of S in the
// registers of a Sum, from where they are a left factor as they lie, and S never passes through
// shared memory. Rows g and g + 8 of the warp's squares are its columns 2g and 2g + 1, so that a
// lane's outputs are neighbours.
#pragma once

#include "cuda/common/operands.cuh"

namespace retain::gpu {

/// A warp's columns of the matrix, in a block that takes `Columns` of them.
template <int KeySquares, int Columns>
struct Slab {
  /// The first of this lane's two, in the slice and in the head.
  __device__ static int own_column() { return warp() * kSide + 2 * lane_row(); }
  __device__ int column() const { return work.slice * Columns + own_column(); }
  /// The pair that this lane holds in one half of a square.
  __device__ static int pair_of(int square, int half) { return square * 8 + half * 4 + lane() % 4; }

  /// Calls visit(entries, offset) for each of this lane's 2×2 blocks that the matrix has.
  template <class Visit>
  __device__ void for_each_entry(const Visit& visit) {
    if (column() >= work.call.value_dim) return;
    const Index top = work.in_matrix(0, column());
#pragma unroll
    for (int i = 0; i < 2 * KeySquares; ++i) {
      const int pair = pair_of(i / 2, i % 2);
      if (pair < work.call.pairs) visit(at[i / 2].half[i % 2], top + 2 * pair * kPanel);
    }
  }

  __device__ void load(const float* matrix) {
    for_each_entry([&](float(&entries)[4], Index offset) {
      const float2 a = *reinterpret_cast<const float2*>(matrix + offset);
      const float2 b = *reinterpret_cast<const float2*>(matrix + offset + kPanel);
      entries[0] = a.x, entries[1] = b.x, entries[2] = a.y, entries[3] = b.y;
    });
  }

  __device__ void store(float* matrix) {
    for_each_entry([&](float(&entries)[4], Index offset) {
      *reinterpret_cast<float2*>(matrix + offset) = {entries[0], entries[2]};
      *reinterpret_cast<float2*>(matrix + offset + kPanel) = {entries[1], entries[3]};
    });
  }

  /// Scales and writes these columns of `count` tokens.
  template <int TokenSquares>
  __device__ void write(const Sum (&outputs)[TokenSquares], const Rows& out, int first,
                        int count) const {
    const Call& call = work.call;
    const int rows = column() < call.value_dim ? count - lane_column() : 0;
    char* to = out.place(first + lane_column(), column());
    out.store_twos([&](const auto& store) {
#pragma unroll
      for (int i = 0; i < 4 * TokenSquares; ++i) {
        const float(&sums)[4] = outputs[i / 4].half[i / 2 % 2];
        const int row = i / 2 * 8 + i % 2;
        store(row < rows, to, call.scale * sums[i % 2], call.scale * sums[i % 2 + 2]);
        to += (i % 2 == 0 ? 1 : 7) * call.out.token;
      }
    });
  }

  const Work& work;
  Sum at[KeySquares] = {};
};

/// Starts to copy `count` 16-bit rows, from token `first` and channel `skipped` on.
template <int Threads, class Tile>
__device__ void fetch_rows(Tile& tile, const Rows& rows, int first, int count, int channels,
                           int skipped = 0) {
  tile.template fetch<Threads>(count, channels - skipped, rows.row(first) + 2 * skipped,
                               rows.array.token);
}

}  // namespace retain::gpu
