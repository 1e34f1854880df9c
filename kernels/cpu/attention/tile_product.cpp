#include "cpu/attention/tile_product.hpp"

#include "cpu/common/tile.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// Few rows of sums must be wide to hide the FMA's latency.
constexpr int widest_strip(int rows) {
  if (rows > 3 || kIsCompact) return kTileVectors;
  return rows == 1 && kLanes < kPanel ? 8 : 4;
}

/// Three or four rows still keep the FMA units busy, so 7 goes as 4 + 3 and not as 6 + 1.
HWY_INLINE Index next_height(Index rows) {
  if (kIsCompact) return rows >= 4 ? 4 : 1;
  if (rows == 6 || rows > 8) return 6;
  return rows == 5 ? 3 : min(rows, 4);
}

struct Upcoming {
  const char* line;
  Index pace;  ///< Bytes for every 256 numbers that are multiplied.
};

template <int Rows, int Vectors, class Number>
HWY_INLINE void multiply_strip(const TileProduct& product, const Number* right, Index row,
                               Index column, Upcoming& upcoming) {
  const Index right_stride = product.right_stride;
  const Index stride = product.left_stride;
  const Index pace = upcoming.pace * Vectors * kLanes >> 8;
  const float* left = product.left + row * stride;
  const char* line = upcoming.line;
  right += column;
  Vec sums[Rows * Vectors];
  RETAIN_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) sums[i] = zero();
  for (const float* end = left + product.depth; left < end;
       ++left, right += right_stride, line += pace) {
    RETAIN_UNROLL
    for (Index i = 0; i < Vectors * kLanes * Index{sizeof(Number)}; i += kLineBytes) {
      __builtin_prefetch(line + i);
    }
    RETAIN_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) {
      // In the order that holds the fewer operands in registers.
      const int r = Rows < Vectors ? i % Rows : i / Vectors;
      const int c = Rows < Vectors ? i / Rows : i % Vectors;
      const Vec factor = load(right + c * kLanes);
      sums[r * Vectors + c] = hn::MulAdd(splat(left[r * stride]), factor, sums[r * Vectors + c]);
    }
  }
  upcoming.line = line;

  const Index sums_stride = product.sums_stride;
  float* corner = product.sums + row * sums_stride + column;
  if (const float* rescales = product.rescales) {
    RETAIN_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) {
      const Vec old = load(corner + i / Vectors * sums_stride + i % Vectors * kLanes);
      sums[i] = hn::MulAdd(splat(rescales[row + i / Vectors]), old, sums[i]);
    }
  }
  RETAIN_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) {
    store(sums[i], corner + i / Vectors * sums_stride + i % Vectors * kLanes);
  }
}

template <int Rows, class Number>
HWY_NOINLINE void multiply_rows(const TileProduct& product, const Number* right, Index row,
                                Upcoming& upcoming) {
  for_each_strip<widest_strip(Rows)>(product.columns, [&]<int Vectors>(Index column) {
    multiply_strip<Rows, Vectors>(product, right, row, column, upcoming);
  });
}

template <class Number>
HWY_INLINE void multiply_all(const TileProduct& product, const Number* right) {
  Upcoming upcoming = {static_cast<const char*>(product.upcoming),
                       (product.upcoming_number_bytes << 8) / divide_up(product.rows, 6)};
  for (Index row = 0, height = 0; row < product.rows; row += height) {
    height = next_height(product.rows - row);
    if (!kIsCompact && height == 6) multiply_rows<6>(product, right, row, upcoming);
    if (height == 4) multiply_rows<4>(product, right, row, upcoming);
    if (!kIsCompact && height == 3) multiply_rows<3>(product, right, row, upcoming);
    if (!kIsCompact && height == 2) multiply_rows<2>(product, right, row, upcoming);
    if (height == 1) multiply_rows<1>(product, right, row, upcoming);
  }
}

}  // namespace

void multiply_tile(const TileProduct& product, const float* right) { multiply_all(product, right); }

void multiply_codes(const TileProduct& product, const NarrowCode* right) {
  multiply_all(product, right);
}

}  // namespace retain::cpu::RETAIN_ISA
