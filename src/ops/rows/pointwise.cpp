#include "ops/rows/pointwise.hpp"

#include <cmath>

#include "ops/rows/model_kernels.hpp"

namespace retain::detail {
namespace {

/// The values from `first` on, where a short list stands for itself repeated. Null if it is empty.
const float* repeated_from(const std::vector<float>& values, Index first) {
  return values.empty() ? nullptr : &values[first % values.size()];
}

/// 1 + γ + … + γ^(terms − 1)
double geometric_sum(double log_gamma, double terms) {
  const double step = std::expm1(log_gamma);
  return step == 0 ? terms : std::expm1(terms * log_gamma) / step;
}

}  // namespace

void standardize(std::span<const float> frames, std::span<const float> mean,
                 std::span<const float> spread, const Activations& x) {
  const KernelFloatMode mode;
  for (Index row = 0; row < x.count; ++row) {
    const float* frame = &frames[row * x.width];
    for (Index i = 0; i < x.width; ++i) x.row(row)[i] = (frame[i] - mean[i]) / spread[i];
  }
}

void normalize(Workers& workers, const Activations& x, const Norm& norm, const Activations& y) {
  if (norm.kind == NormKind::none) {
    if (y.data != x.data) std::copy_n(x.data, x.count * x.width, y.data);
    return;
  }
  const Activations from = x.per_head(norm.parts);
  const Activations to = y.per_head(norm.parts);
  for_each_row(workers, from, [&](const cpu::PointwiseKernels& kernels, Index row) {
    const cpu::RowNorm part = {.centers = norm.kind == NormKind::layer,
                               .epsilon = norm.epsilon,
                               .weight = repeated_from(norm.weight, row * from.width),
                               .bias = repeated_from(norm.bias, row * from.width),
                               .sums = norm.kind == NormKind::l2};
    kernels.normalize(part, from.row(row), from.width, to.row(row));
  });
}

void activate(Workers& workers, Activation f, const Activations& x) {
  if (f == Activation::identity) return;
  for_each_row(workers, x, [&](const cpu::PointwiseKernels& kernels, Index row) {
    kernels.activate(f, x.row(row), nullptr, x.width, x.row(row));
  });
}

void apply_gate(Workers& workers, Activation f, const Activations& gate, const Activations& x) {
  for_each_row(workers, x, [&](const cpu::PointwiseKernels& kernels, Index row) {
    kernels.activate(f, gate.row(row), x.row(row), x.width, x.row(row));
  });
}

void scale(Workers& workers, float factor, const Activations& x) {
  if (factor == 1) return;
  for_each_row(workers, x, [&](const cpu::PointwiseKernels& kernels, Index row) {
    kernels.scale(factor, x.row(row), x.width, x.row(row));
  });
}

void add_bias(Workers& workers, std::span<const float> bias, const Activations& x) {
  if (bias.empty()) return;
  for_each_row(workers, x, [&](const cpu::PointwiseKernels& kernels, Index row) {
    kernels.add(bias.data(), nullptr, x.width, x.row(row));
  });
}

void add_weighted(Workers& workers, std::span<const float> weights, const Activations& x,
                  const Activations& y) {
  if (weights.empty()) return;
  for_each_row(workers, x, [&](const cpu::PointwiseKernels& kernels, Index row) {
    kernels.add(x.row(row), weights.data(), x.width, y.row(row));
  });
}

void copy_channels(Workers& workers, const Activations& x, Index first, const Activations& y) {
  for_each_row(workers, y, [&](const cpu::PointwiseKernels&, Index row) {
    std::copy_n(x.row(row) + first, y.width, y.row(row));
  });
}

void divide_by_decay_sums(Workers& workers, std::span<const double> log_gammas,
                          std::uint64_t position, const Activations& x) {
  const Index heads = std::ssize(log_gammas);
  const Activations y = x.per_head(heads);
  for_each_row(workers, y, [&](const cpu::PointwiseKernels& kernels, Index row) {
    const std::uint64_t token = position + row / heads;
    const double sum = geometric_sum(log_gammas[row % heads], static_cast<double>(token) + 1);
    kernels.scale(static_cast<float>(1 / std::sqrt(sum)), y.row(row), y.width, y.row(row));
  });
}

}  // namespace retain::detail
