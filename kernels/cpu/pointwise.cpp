// The norm and the activation between a model's matrix products.
#include "cpu/pointwise.hpp"

#include "cpu/entry.hpp"
#include "cpu/simd.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

void rms_norm(const float* x, const float* weight, float epsilon, Index count, float* y) {
  Vec squares = zero();
  for (Index i = 0; i < count; i += kLanes) {
    const Vec value = load_first(x + i, count - i);
    squares = hn::MulAdd(value, value, squares);
  }
  const float mean_square = sum_lanes(squares) / static_cast<float>(count);
  const Vec gain = splat(1) / hn::Sqrt(splat(mean_square + epsilon));
  for (Index i = 0; i < count; i += kLanes) {
    const Vec value = load_first(x + i, count - i) * gain;
    store_first(weight != nullptr ? value * load_first(weight + i, count - i) : value, y + i,
                count - i);
  }
}

void silu_gate(const float* gate, Index count, float* x) {
  for (Index i = 0; i < count; i += kLanes) {
    // The sigmoid through e^−|g|, which cannot overflow. A NaN in g survives in the product.
    const Vec g = load_first(gate + i, count - i);
    const Vec e = exp_negative(hn::Neg(hn::Abs(g)));
    const Vec sigmoid = hn::IfThenElse(g < zero(), e, splat(1)) / (splat(1) + e);
    store_first(load_first(x + i, count - i) * (g * sigmoid), x + i, count - i);
  }
}

}  // namespace

constinit const PointwiseKernels kPointwiseKernels = {.rms_norm = rms_norm, .silu_gate = silu_gate};

}  // namespace retain::cpu::RETAIN_ISA
