// The norms and activations between a model's matrix products.
#include "cpu/pointwise/pointwise.hpp"

#include "cpu/common/simd.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

float mean(const float* x, Index count) {
  Vec sums = zero();
  for (Index i = 0; i < count; i += kLanes) sums = sums + load_first(x + i, count - i);
  return sum_lanes(sums) / static_cast<float>(count);
}

float sum_of_squares(const float* x, Vec center, Index count) {
  Vec squares = zero();
  for (Index i = 0; i < count; i += kLanes) {
    Vec value = load_first(x + i, count - i) - center;
    if (count - i < kLanes) value = hn::IfThenElseZero(hn::FirstN(Floats(), count - i), value);
    squares = hn::MulAdd(value, value, squares);
  }
  return sum_lanes(squares);
}

void normalize(const RowNorm& norm, const float* x, Index count, float* y) {
  const Vec center = splat(norm.centers ? mean(x, count) : 0);
  const float size = sum_of_squares(x, center, count) / static_cast<float>(norm.sums ? 1 : count);
  const Vec gain = splat(1) / hn::Sqrt(splat(size + norm.epsilon));
  for (Index i = 0; i < count; i += kLanes) {
    Vec value = (load_first(x + i, count - i) - center) * gain;
    if (norm.weight != nullptr) value = value * load_first(norm.weight + i, count - i);
    if (norm.bias != nullptr) value = value + load_first(norm.bias + i, count - i);
    store_first(value, y + i, count - i);
  }
}

/// Through e^−|x|, which cannot overflow.
HWY_INLINE Vec sigmoid(Vec x) {
  const Vec e = exp_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < zero(), e, splat(1)) / (splat(1) + e);
}

HWY_INLINE Vec hyperbolic_tangent(Vec x) {
  const Vec e = expm1_negative(splat(-2) * hn::Abs(x));
  return hn::CopySign(e / (splat(2) + e), x);
}

/// Φ, from the Chebyshev fit erfc(z) = t · exp(p(t) − z²) with t = 1 / (1 + z/2), whose relative
/// error is below 1.2e-7 for every z ≥ 0 (Numerical Recipes, section 6.2).
HWY_INLINE Vec normal_distribution(Vec x) {
  constexpr float kFit[] = {0.17087277F,  -0.82215223F, 1.48851587F, -1.13520398F, 0.27886807F,
                            -0.18628806F, 0.09678418F,  0.37409196F, 1.00002368F,  -1.26551223F};
  const Vec t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.35355339F), splat(1));
  Vec p = zero();
  RETAIN_UNROLL
  for (const float coefficient : kFit) p = hn::MulAdd(p, t, splat(coefficient));
  const Vec tail = splat(0.5F) * t * exp_negative(hn::NegMulAdd(splat(0.5F) * x, x, p));
  return hn::IfThenElse(x < zero(), tail, splat(1) - tail);
}

/// ½ (1 + tanh(√(2/π) · (x + 0.044715 x³)))
HWY_INLINE Vec roughly_normal_distribution(Vec x) {
  return sigmoid(splat(1.59576912F) * hn::MulAdd(splat(0.044715F) * x * x, x, x));
}

HWY_INLINE Vec relu(Vec x) { return hn::IfThenZeroElse(x < zero(), x); }

/// The clamp on an exponent loses a NaN.
HWY_INLINE Vec unless_nan(Vec x, Vec result) { return hn::IfThenElse(hn::IsNaN(x), x, result); }

template <Activation f>
HWY_INLINE Vec activation(Vec x) {
  if constexpr (f == Activation::silu) return x * sigmoid(x);
  if constexpr (f == Activation::gelu) return x * normal_distribution(x);
  if constexpr (f == Activation::gelu_tanh) return x * roughly_normal_distribution(x);
  if constexpr (f == Activation::relu) return relu(x);
  if constexpr (f == Activation::relu_squared) return relu(x) * relu(x);
  if constexpr (f == Activation::sigmoid) return unless_nan(x, sigmoid(x));
  if constexpr (f == Activation::tanh) return unless_nan(x, hyperbolic_tangent(x));
  return x;
}

template <Activation f>
void activate_with(const float* x, const float* factors, Index count, float* y) {
  for (Index i = 0; i < count; i += kLanes) {
    Vec value = activation<f>(load_first(x + i, count - i));
    if (factors != nullptr) value = value * load_first(factors + i, count - i);
    store_first(value, y + i, count - i);
  }
}

void activate(Activation f, const float* x, const float* factors, Index count, float* y) {
  switch (f) {
    case Activation::identity:
      return activate_with<Activation::identity>(x, factors, count, y);
    case Activation::silu:
      return activate_with<Activation::silu>(x, factors, count, y);
    case Activation::gelu:
      return activate_with<Activation::gelu>(x, factors, count, y);
    case Activation::gelu_tanh:
      return activate_with<Activation::gelu_tanh>(x, factors, count, y);
    case Activation::relu:
      return activate_with<Activation::relu>(x, factors, count, y);
    case Activation::relu_squared:
      return activate_with<Activation::relu_squared>(x, factors, count, y);
    case Activation::sigmoid:
      return activate_with<Activation::sigmoid>(x, factors, count, y);
    case Activation::tanh:
      return activate_with<Activation::tanh>(x, factors, count, y);
  }
}

void scale(float factor, const float* x, Index count, float* y) {
  for (Index i = 0; i < count; i += kLanes) {
    store_first(load_first(x + i, count - i) * splat(factor), y + i, count - i);
  }
}

void add(const float* x, const float* factors, Index count, float* y) {
  for (Index i = 0; i < count; i += kLanes) {
    const Vec factor = factors != nullptr ? load_first(factors + i, count - i) : splat(1);
    const Vec sum = hn::MulAdd(load_first(x + i, count - i), factor, load_first(y + i, count - i));
    store_first(sum, y + i, count - i);
  }
}

void combine(const float* bias, const float* const* weights, const float* const* inputs,
             Index terms, Index count, float* y) {
  for (Index i = 0; i < count; i += kLanes) {
    Vec sum = bias != nullptr ? load_first(bias + i, count - i) : zero();
    for (Index j = 0; j < terms; ++j) {
      sum = hn::MulAdd(load_first(inputs[j] + i, count - i), load_first(weights[j] + i, count - i),
                       sum);
    }
    store_first(sum, y + i, count - i);
  }
}

void softplus(const float* x, Index count, float* y) {
  for (Index i = 0; i < count; i += kLanes) {
    const Vec value = load_first(x + i, count - i);
    const Vec rest = hn::Log1p(Floats(), exp_negative(hn::Neg(hn::Abs(value))));
    store_first(relu(value) + rest, y + i, count - i);
  }
}

}  // namespace

extern constinit const PointwiseKernels kPointwiseKernels = {.normalize = normalize,
                                                             .activate = activate,
                                                             .scale = scale,
                                                             .add = add,
                                                             .combine = combine,
                                                             .softplus = softplus};

}  // namespace retain::cpu::RETAIN_ISA
