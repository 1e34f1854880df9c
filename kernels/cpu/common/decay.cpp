#include "cpu/common/decay.hpp"

namespace retain::cpu::RETAIN_ISA {

void clear_gate(const HeadShape& shape, float* sum) {
  __builtin_memset(sum, 0, shape.gate_width * sizeof(float));
}

void add_gates(const HeadShape& shape, const float* a, const float* b, float* sum) {
  const Index width = shape.gate_width;
  if (kLanes > 1 && width == 1) *sum = *a + *b;
  for (Index i = 0; i + kLanes <= width; i += kLanes) store(load(a + i) + load(b + i), sum + i);
}

void apply_gate(const HeadShape& shape, const float* factor, const float* gate, float* planar) {
  const Index width = shape.padded_pairs;
  const bool is_one = shape.gate_width == 1;
  const Vec common = is_one ? exp_negative(splat(*gate)) : zero();
  for (Index half = 0; half < 2 * width; half += width) {
    for (Index i = 0; i < width; i += kLanes) {
      const Vec gated = is_one ? common : exp_negative(load(gate + half + i));
      store(load(factor + i) * gated, planar + half + i);
    }
  }
}

/// `factors(half, i, f, f_m1)` gives f and f − 1 of pairs [i, i + kLanes), for their a's or b's,
/// or leaves the last ones.
template <class Factors>
HWY_INLINE void Fade::set_rows(const HeadShape& shape, Factors factors) {
  const Index pairs = shape.pairs;
  is_gentle_ = true;
  Vec f = zero();
  Vec f_m1 = zero();
  for (Index half = 0; half < 2; ++half) {
    for (Index i = 0; i < pairs; i += kLanes) {
      factors(half, i, f, f_m1);
      const auto is_gentle = f >= splat(0.5F);
      is_gentle_ &= hn::AllFalse(Floats(), hn::AndNot(is_gentle, hn::FirstN(Floats(), pairs - i)));
      store(hn::IfThenElseZero(is_gentle, splat(1)), keep_ + half * pairs + i);
      store(hn::IfThenElse(is_gentle, f_m1, f), delta_ + half * pairs + i);
    }
  }
}

void Fade::set_from_tables(const Head& head, Index steps) {
  const Index row = steps * head.shape.padded_pairs;
  set_rows(head.shape, [&](Index, Index i, Vec& f, Vec& f_m1) {
    f = load(head.tables.power + row + i);
    f_m1 = load(head.tables.power_m1 + row + i);
  });
}

void Fade::set(const Head& head, Index steps, const float* gate) {
  const HeadShape& shape = head.shape;
  const Vec times = splat(static_cast<float>(steps));
  const Vec common = splat(shape.gate_width == 1 ? *gate : 0);
  const bool is_even = shape.decays_evenly && shape.gate_width <= 1;
  set_rows(shape, [&](Index half, Index i, Vec& f, Vec& f_m1) {
    if (is_even && half + i > 0) return;
    const Vec own = shape.gate_width > 1 ? load(gate + half * shape.padded_pairs + i) : common;
    const Vec exponent = times * load(head.tables.log_decay + i) + own;
    f = exp_negative(exponent);
    f_m1 = expm1_negative(exponent);
  });
}

}  // namespace retain::cpu::RETAIN_ISA
