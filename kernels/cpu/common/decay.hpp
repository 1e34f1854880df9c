// Applies decays and gates to rows of q and k, and to the matrix.
#pragma once

#include "cpu/common/simd.hpp"

namespace retain::cpu::RETAIN_ISA {

/// compact = planar · factor. The two may be the same row. The b's take their factors from
/// `b_offset` on, so by default there is one for each pair.
HWY_INLINE void decay_row(const HeadShape& shape, const float* planar, const float* factor,
                          float* compact, Index b_offset = 0) {
  const Index pairs = shape.pairs;
  const Index width = shape.padded_pairs;
  // In this order, so that the b's overwrite whatever padding the a's brought along.
  for (Index i = 0; i < pairs; i += kLanes) store(load(planar + i) * load(factor + i), compact + i);
  for (Index i = 0; i < pairs; i += kLanes) {
    store(load(planar + width + i) * load(factor + b_offset + i), compact + pairs + i);
  }
}

// A gate is HeadShape::gate_width floats. Gates are only ever added: a difference of two sums would
// cancel, or be −∞ + ∞.
void clear_gate(const HeadShape& shape, float* sum);
/// sum = a + b, and may be either.
void add_gates(const HeadShape& shape, const float* a, const float* b, float* sum);
/// planar = factor · e^gate, from one factor for each pair.
void apply_gate(const HeadShape& shape, const float* factor, const float* gate, float* planar);

/// WebAssembly has no mode that flushes subnormals, and a silent stream's matrix would stay among
/// them for ever.
HWY_INLINE Vec flushed(Vec x) {
  return HWY_ARCH_WASM != 0 ? hn::IfThenZeroElse(hn::Abs(x) < splat(0x1p-126F), x) : x;
}

/// S ← f·S + U, with a factor f for each row of S, computed as keep·S + (delta·S + U).
///
/// Close to 1, a rounded f is far off in 1 − f, which sets the length of the memory; there keep is
/// 1 and delta is f − 1, from expm1. Below ½ that sum would cancel; there keep is 0 and delta is f.
class Fade {
 public:
  /// With room for `count` of them, which `at` gives.
  Fade(const HeadShape& shape, Carver& scratch, Index count = 1)
      : keep_(scratch.take(count * 2 * shape.padded_pairs)),
        delta_(scratch.take(count * 2 * shape.padded_pairs)) {}

  HWY_INLINE Fade at(const HeadShape& shape, Index index) const {
    Fade other = *this;
    other.keep_ += index * 2 * shape.padded_pairs;
    other.delta_ += index * 2 * shape.padded_pairs;
    return other;
  }

  /// f = λ^steps, from the tables of powers.
  void set_from_tables(const Head& head, Index steps);
  /// f = λ^steps · e^gate, from their logarithms.
  void set(const Head& head, Index steps, const float* gate);

  /// f itself, rounded.
  HWY_INLINE float factor(Index row) const { return keep_[row] + delta_[row]; }

  /// The rule for one row, as a function of U and S.
  HWY_INLINE auto operator()(Index row) const {
    return [keep = splat(keep_[row]), delta = splat(delta_[row])](Vec update, Vec old) {
      return flushed(hn::MulAdd(keep, old, hn::MulAdd(delta, old, update)));
    };
  }

  /// Whether keep is 1 in every row. `gentle_rule` then gives the same bits with one product less.
  bool is_gentle() const { return is_gentle_; }
  HWY_INLINE auto gentle_rule() const {
    return [deltas = delta_](Index row) {
      return [delta = splat(deltas[row])](Vec update, Vec old) {
        return flushed(old + hn::MulAdd(delta, old, update));
      };
    };
  }

 private:
  template <class Factors>
  void set_rows(const HeadShape& shape, Factors factors);

  bool is_gentle_ = false;
  float* keep_;
  float* delta_;
};

}  // namespace retain::cpu::RETAIN_ISA
