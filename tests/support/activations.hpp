// Norms and activations as they are defined, in float64.
#pragma once

#include <cmath>
#include <numbers>
#include <vector>

#include "ops/rows/pointwise.hpp"

namespace retain::test {

using detail::Activation;

inline double plain_activation(Activation f, double x) {
  switch (f) {
    case Activation::identity:
      break;
    case Activation::silu:
      return x / (1 + std::exp(-x));
    case Activation::gelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:  // (1 + tanh u) / 2 = 1 / (1 + e^−2u), which does not cancel.
      return x / (1 + std::exp(-2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::relu:
      return x > 0 ? x : 0;
    case Activation::relu_squared:
      return x > 0 ? x * x : 0;
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-x));
    case Activation::tanh:
      return std::tanh(x);
  }
  return x;
}

inline std::vector<double> plain_norm(std::vector<double> x, const detail::Norm& norm) {
  if (norm.kind == detail::NormKind::none) return x;
  const auto count = static_cast<double>(x.size());
  double mean = 0;
  double mean_square = 0;
  for (const double value : x) mean += norm.kind == detail::NormKind::layer ? value / count : 0;
  for (const double value : x) mean_square += (value - mean) * (value - mean) / count;
  if (norm.kind == detail::NormKind::l2) mean_square *= count;
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = (x[i] - mean) / std::sqrt(mean_square + norm.epsilon);
    if (!norm.weight.empty()) x[i] *= norm.weight[i];
    if (!norm.bias.empty()) x[i] += norm.bias[i];
  }
  return x;
}

}  // namespace retain::test
