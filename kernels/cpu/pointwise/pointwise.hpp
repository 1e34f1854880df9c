// The seam for what a model does to each row between its matrix products.
#pragma once

#include "cpu/kernels.hpp"

namespace retain::cpu {

enum class Activation {
  identity,
  silu,       ///< x · sigmoid(x)
  gelu,       ///< x · Φ(x), exactly
  gelu_tanh,  ///< The same, with Φ approximated through tanh
  relu,
  relu_squared,
  sigmoid,
  tanh,
};

/// With c = x − mean(x) if it `centers` and x otherwise: c / √(mean(c²) + epsilon) · weight + bias
struct RowNorm {
  bool centers;
  float epsilon;
  const float* weight;  ///< May be null.
  const float* bias;    ///< May be null.
  bool sums = false;    ///< Σc² takes the place of mean(c²).
};

/// Each works on `count` numbers, and y may be any of the inputs.
struct PointwiseKernels {
  void (*normalize)(const RowNorm& norm, const float* x, Index count, float* y);
  /// y = f(x) ⊙ factors, or f(x) if `factors` is null. NaN stays NaN.
  void (*activate)(Activation f, const float* x, const float* factors, Index count, float* y);
  /// y = factor · x
  void (*scale)(float factor, const float* x, Index count, float* y);
  /// y += x ⊙ factors, or x if `factors` is null.
  void (*add)(const float* x, const float* factors, Index count, float* y);
  /// y = bias + Σ_j weights[j] ⊙ inputs[j], summed in that order. `bias` may be null.
  void (*combine)(const float* bias, const float* const* weights, const float* const* inputs,
                  Index terms, Index count, float* y);
  /// y = ln(1 + eˣ). NaN stays NaN.
  void (*softplus)(const float* x, Index count, float* y);
};

}  // namespace retain::cpu
