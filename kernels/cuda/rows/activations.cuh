#pragma once

#include "cpu/pointwise/pointwise.hpp"

namespace retain::gpu {

/// Through e^−|x|, which cannot overflow.
__device__ inline float sigmoid(float x) {
  const float e = expf(-fabsf(x));
  return __fdividef(x < 0 ? e : 1, __fadd_rn(1, e));
}

/// NaN stays NaN. No product is left where the compiler could fuse it with a sum in one kernel and
/// not in another.
__device__ inline float activation(cpu::Activation f, float x) {
  using F = cpu::Activation;
  if (f == F::identity) return x;
  if (f == F::tanh) return tanhf(x);
  if (f == F::gelu) return __fmul_rn(x, 0.5F * erfcf(-0.70710678F * x));
  if (f == F::relu || f == F::relu_squared) {
    const float positive = x < 0 ? 0 : x;
    return f == F::relu ? positive : __fmul_rn(positive, positive);
  }
  // ½ (1 + tanh z) = sigmoid(2z)
  const float gate = sigmoid(f == F::gelu_tanh ? 1.59576912F * fmaf(0.044715F * x * x, x, x) : x);
  return f == F::sigmoid ? gate : __fmul_rn(x, gate);
}

}  // namespace retain::gpu
