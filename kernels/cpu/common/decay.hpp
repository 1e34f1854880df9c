// Applies a decay per pair to rows of q and k, and to the matrix.
#pragma once

#include "cpu/common/simd.hpp"

namespace retain::cpu::RETAIN_ISA {

/// compact = planar · factor, with one factor for each pair. The two may be the same row.
HWY_INLINE void decay_row(const HeadShape& shape, const float* planar, const float* factor,
                          float* compact) {
  const Index pairs = shape.pairs;
  const Index width = shape.padded_pairs;
  // In this order, so that the b's overwrite whatever padding the a's brought along.
  for (Index i = 0; i < pairs; i += kLanes) store(load(planar + i) * load(factor + i), compact + i);
  for (Index i = 0; i < pairs; i += kLanes) {
    store(load(planar + width + i) * load(factor + i), compact + pairs + i);
  }
}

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
  Fade(const HeadShape& shape, Carver& scratch)
      : keep_(scratch.take(2 * shape.padded_pairs)), delta_(scratch.take(2 * shape.padded_pairs)) {}

  /// From f and f − 1 of each pair.
  void set(const HeadShape& shape, const float* factor, const float* factor_m1) {
    is_gentle_ = true;
    for (Index row = 0; row < 2 * shape.pairs; row += shape.pairs) {
      for (Index i = 0; i < shape.pairs; i += kLanes) {
        const auto is_gentle = load(factor + i) >= splat(0.5F);
        const auto is_pair = hn::FirstN(Floats(), shape.pairs - i);
        is_gentle_ &= hn::AllFalse(Floats(), hn::AndNot(is_gentle, is_pair));
        store(hn::IfThenElseZero(is_gentle, splat(1)), keep_ + row + i);
        store(hn::IfThenElse(is_gentle, load(factor_m1 + i), load(factor + i)), delta_ + row + i);
      }
    }
  }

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
  bool is_gentle_ = false;
  float* keep_;
  float* delta_;
};

}  // namespace retain::cpu::RETAIN_ISA
