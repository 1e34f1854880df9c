// The running softmax. A query keeps the largest score μ so far, and with α = e^(μ_old − μ) takes
// in a tile of keys by
//
//     z ← α z + Σ_n e^(score(m, n) − μ)        o ← α o + Σ_n e^(score(m, n) − μ) v_n
//
// to give o / z at the end.
#pragma once

#include "cpu/attention/slot.hpp"
#include "cpu/common/simd.hpp"

namespace retain::cpu::RETAIN_ISA {

/// eˣ for x ≤ 0, as 2ⁿ·eʳ with |r| ≤ ½ ln 2. Unlike Highway's, it keeps a NaN, and it leaves out
/// the steps for large x, which are a twentieth of attention's time.
HWY_INLINE Vec weight_of(Vec x) {
  constexpr float kLeast = -88;  // Gives n = −127, whose power has the bits of 0.
  // Adding this rounds to a whole number, and leaves n + 127 in the lowest bits.
  const Vec shift = splat(0x1.8p23F + 127);
  x = hn::IfThenElse(x < splat(kLeast), splat(kLeast), x);
  const Vec shifted = hn::MulAdd(x, splat(1.44269504F), shift);
  const Vec n = shifted - shift;
  // ln 2 in two parts, of which the first gives exact products.
  const Vec r = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  constexpr float kTaylor[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};
  Vec series = splat(1.F / 5040);
  for (const float coefficient : kTaylor) series = hn::MulAdd(series, r, splat(coefficient));
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted));
  return series * hn::BitCast(Floats(), power);
}

/// One strand of QuerySpan::sums. The queries go token by token, and within that head by head.
struct Strand {
  static HWY_INLINE Index floats(const HeadShape& shape, Index queries) {
    return queries * (shape.padded_value_dim + kPanel) + divide_up(queries, kPanel) * kPanel;
  }

  HWY_INLINE Strand(const HeadShape& shape, Index queries, float* sums, Index index)
      : outputs(sums + index * floats(shape, queries)),
        totals(outputs + queries * shape.padded_value_dim),
        maxima(totals + queries * kPanel) {}

  float* outputs;  ///< o: [query, padded Dv]
  float* totals;   ///< z, as one vector of partial sums for each query
  float* maxima;   ///< μ
};

/// Columns [first, last) of a tile.
struct Range {
  Index first;
  Index last;

  bool is_whole() const { return first == 0 && last == kTile; }
};

/// Takes the products of some queries with one tile's keys to the weights of its values, and to α.
class TileSoftmax {
 public:
  /// `scores` is [query, kTile].
  HWY_INLINE TileSoftmax(const CacheSlot& slot, float scale, const Strand& strand, float* scores,
                         float* rescales)
      : strand_(strand), scores_(scores), rescales_(rescales) {
    const bool is_narrow = slot.key_scales != nullptr;
    RETAIN_UNROLL_ROW
    for (int c = 0; c < kVectors; ++c) {
      key_scales_[c] = splat(scale) * (is_narrow ? load(slot.key_scales + c * kLanes) : splat(1));
      value_scales_[c] = is_narrow ? load(slot.value_scales + c * kLanes) : splat(1);
    }
  }

  /// For the heads of one token, which stands `distance` after the tile's first: applies the
  /// scales, the bias and the mask, which replaces whatever hidden columns hold, and moves μ.
  HWY_INLINE void finish_scores(Index first, Index heads, Range range, const float* slopes,
                                Index distance) {
    const bool is_plain = range.is_whole() && slopes == nullptr;
    for (Index row = first; row < first + heads; ++row) {
      float* scores = scores_ + row * kTile;
      const float old = strand_.maxima[row];
      Vec largest = splat(old);
      RETAIN_UNROLL_ROW
      for (int c = 0; c < kVectors; ++c) {
        Vec score = load(scores + c * kLanes) * key_scales_[c];
        if (!is_plain) {
          const Vec column = hn::Iota(Floats(), static_cast<float>(c * kLanes));
          if (slopes != nullptr) {
            const Vec offset = column - splat(static_cast<float>(distance));
            score = hn::MulAdd(offset, splat(slopes[row - first]), score);
          }
          const auto is_seen = hn::And(column >= splat(static_cast<float>(range.first)),
                                       column < splat(static_cast<float>(range.last)));
          score = hn::IfThenElse(is_seen, score, splat(-__builtin_inff()));
        }
        store(score, scores + c * kLanes);
        largest = hn::Max(largest, score);
      }
      const float now = hn::GetLane(hn::MaxOfLanes(Floats(), largest));
      strand_.maxima[row] = now;
      rescales_[row] = old - now;
    }
  }

  HWY_INLINE void weigh(Index rows) {
    for (Index row = 0; row < rows; row += kLanes) {
      store(weight_of(load(rescales_ + row)), rescales_ + row);
    }
    for (Index row = 0; row < rows; ++row) {
      float* scores = scores_ + row * kTile;
      const Vec largest = splat(strand_.maxima[row]);
      Vec sum = zero();
#pragma GCC unroll 4
      for (int c = 0; c < kVectors; ++c) {
        const Vec score = load(scores + c * kLanes);
        const Vec weight = weight_of(score - largest);
        sum += weight;
        // The scale of a hidden value may be NaN.
        const auto is_hidden = score == splat(-__builtin_inff());
        store(hn::IfThenZeroElse(is_hidden, weight * value_scales_[c]), scores + c * kLanes);
      }
      float* total = strand_.totals + row * kPanel;
      store(hn::MulAdd(splat(rescales_[row]), load(total), sum), total);
    }
  }

 private:
  static constexpr int kVectors = kTile / kLanes;

  Strand strand_;
  float* scores_;
  float* rescales_;
  Vec key_scales_[kVectors];  ///< Times that of the scores.
  Vec value_scales_[kVectors];
};

}  // namespace retain::cpu::RETAIN_ISA
