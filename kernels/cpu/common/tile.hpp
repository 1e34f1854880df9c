// The register-tiled matrix product that retention and attention are built from. Every element sums
// its terms one after another, so its bits do not depend on the tile that it falls into.
#pragma once

#include "cpu/common/simd.hpp"

namespace retain::cpu::RETAIN_ISA {

/// Six rows of two vectors hide the FMA's latency and, with their operands, fill 16 registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kHas32Registers ? 4 : 2;

/// A matrix in panels.
struct Panels {
  float* data;
  Index rows;

  HWY_INLINE float* at(Index row, Index column) const {
    const auto index = static_cast<std::uint64_t>(column);
    return data + (index / kPanel * rows + row) * kPanel + index % kPanel;
  }
  /// Where the `vector`th vector of a tile lies, from the tile's first.
  HWY_INLINE Index offset(Index vector) const {
    return vector * kLanes / kPanel * rows * kPanel + vector * kLanes % kPanel;
  }
};

/// The left factor of a product, read one element at a time.
struct Scalars {
  const float* data;
  Index row_stride;
  Index depth_stride;
};

/// The sums of C[row : row + Rows, column : column + Vectors·kLanes], in registers.
template <int Rows, int Vectors>
class Tile {
 public:
  HWY_INLINE Tile(Index row, Index column) : row_(row), column_(column) {
    RETAIN_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) sums_[i] = zero();
  }

  /// C[r, c] += Σ_{j < depth} a[r, j] · b[j, c]
  HWY_INLINE void add_product(const Scalars& a, const Panels& b, Index depth) {
    add_product(a, b, depth, [] {});
  }
  /// The same, and calls `meanwhile()` at each j.
  template <class Meanwhile>
  HWY_INLINE void add_product(const Scalars& a, const Panels& b, Index depth, Meanwhile meanwhile) {
    const float* left = a.data + row_ * a.row_stride;
    const float* right = b.at(0, column_);
#pragma GCC unroll 2
    for (Index j = 0; j < depth; ++j, left += a.depth_stride, right += kPanel) {
      meanwhile();
      Vec factors[Vectors];
      RETAIN_UNROLL
      for (int c = 0; c < Vectors; ++c) factors[c] = load(right + b.offset(c));
      add_term(left, a.row_stride, factors, 0);
    }
  }

  /// C[r, c] += a[r, j] · b[c] from the tile's row `first` on. The rows above are skipped rather
  /// than multiplied by zero, or a NaN in the future would reach the past.
  HWY_INLINE void add_term(const Scalars& a, Index j, const Vec (&b)[Vectors], int first) {
    add_term(a.data + row_ * a.row_stride + j * a.depth_stride, a.row_stride, b, first);
  }

  /// Counted from the tile's corner, in rows and vectors.
  HWY_INLINE Vec& at(int row, int vector) { return sums_[row * Vectors + vector]; }

  /// target[r, c] = rule(r)(C[r, c], source[r, c]), where the two have one shape.
  template <class Rule>
  HWY_INLINE void merge(const Panels& source, const Panels& target, Rule rule) const {
    const float* from[Vectors];
    float* to[Vectors];
    RETAIN_UNROLL
    for (int c = 0; c < Vectors; ++c) {
      from[c] = source.at(row_, column_) + source.offset(c);
      to[c] = target.at(row_, column_) + target.offset(c);
    }
    RETAIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const auto combine = rule(row_ + r);
      // Panels often lie whole pages apart, and a load waits for a store that looks like its own.
      Vec merged[Vectors];
      RETAIN_UNROLL
      for (int c = 0; c < Vectors; ++c) {
        merged[c] = combine(sums_[r * Vectors + c], load(from[c] + r * kPanel));
      }
      RETAIN_UNROLL
      for (int c = 0; c < Vectors; ++c) store(merged[c], to[c] + r * kPanel);
    }
  }
  template <class Rule>
  HWY_INLINE void merge_into(const Panels& target, Rule rule) const {
    merge(target, target, rule);
  }

  HWY_INLINE void read_from(const Panels& source) {
    const float* corner = source.at(row_, column_);
    RETAIN_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums_[i] = load(corner + i / Vectors * kPanel + source.offset(i % Vectors));
    }
  }
  HWY_INLINE void write_to(const Panels& target) const {
    merge_into(target, [](Index) { return [](Vec sum, Vec) { return sum; }; });
  }
  /// For a target in plain rows.
  HWY_INLINE void write_to(float* target, Index row_stride) const {
    RETAIN_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) {
      store(sums_[i], target + (row_ + i / Vectors) * row_stride + column_ + i % Vectors * kLanes);
    }
  }
  /// One factor for each of the tile's rows.
  HWY_INLINE void scale_rows(const float* factors) {
    RETAIN_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) sums_[i] = sums_[i] * splat(factors[i / Vectors]);
  }
  HWY_INLINE void add_to(const Panels& target) const {
    merge_into(target, [](Index) { return [](Vec sum, Vec old) { return old + sum; }; });
  }

 private:
  HWY_INLINE void add_term(const float* left, Index row_stride, const Vec (&factors)[Vectors],
                           int first_row) {
    RETAIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      if (r < first_row) continue;
      const Vec scalar = splat(left[r * row_stride]);
      RETAIN_UNROLL
      for (int c = 0; c < Vectors; ++c) {
        sums_[r * Vectors + c] = hn::MulAdd(scalar, factors[c], sums_[r * Vectors + c]);
      }
    }
  }

  Index row_;
  Index column_;
  Vec sums_[Rows * Vectors];
};

/// Covers `columns`, a multiple of kPanel, with calls to `strip.operator()<Vectors>(column)`.
template <int Widest = kTileVectors, class Strip>
HWY_INLINE void for_each_strip(Index columns, Strip strip, Index column = 0) {
  for (; column + Widest * kLanes <= columns; column += Widest * kLanes) {
    strip.template operator()<Widest>(column);
  }
  if constexpr (Widest * kLanes > kPanel) for_each_strip<Widest / 2>(columns, strip, column);
}

/// Covers `rows` of one strip with empty tiles, and hands each to `fill`.
template <int Vectors, int Tallest = kTileRows, class Fill>
HWY_INLINE void for_each_tile(Index rows, Index column, Fill fill, Index row = 0) {
  // Four rows still keep the FMA units busy but two do not, so 8 goes as 4 + 4 and not as 6 + 2.
  for (; rows - row >= Tallest && (Tallest != 6 || rows - row != 8); row += Tallest) {
    fill(Tile<Tallest, Vectors>(row, column));
  }
  if constexpr (Tallest > 1) {
    for_each_tile<Vectors, Tallest == 6 ? 4 : Tallest / 2>(rows, column, fill, row);
  }
}

/// Covers a whole [rows, columns] matrix in the same way.
template <class Fill>
HWY_INLINE void for_each_tile(Index rows, Index columns, Fill fill) {
  for_each_strip(columns,
                 [&]<int Vectors>(Index column) { for_each_tile<Vectors>(rows, column, fill); });
}

}  // namespace retain::cpu::RETAIN_ISA
