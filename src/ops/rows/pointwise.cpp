#include "ops/rows/pointwise.hpp"

#include <cmath>

#include "ops/rows/model_kernels.hpp"

namespace retain::detail {
namespace {

/// What a pointwise kernel spends on one number, in multiply-adds of a matrix product.
constexpr double kPointwiseWork = 8;

template <class Task>
void for_each_row(Workers& workers, const Activations& x, const Task& task) {
  const double work = kPointwiseWork * static_cast<double>(x.count * x.width);
  for_each_range(workers, x.count, 1, work, [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) task(model_kernels(workers).pointwise, row);
  });
}

const float* or_null(const std::vector<float>& values) {
  return values.empty() ? nullptr : values.data();
}

/// 1 + γ + … + γ^(terms − 1)
double geometric_sum(double log_gamma, double terms) {
  const double step = std::expm1(log_gamma);
  return step == 0 ? terms : std::expm1(terms * log_gamma) / step;
}

}  // namespace

void normalize(Workers& workers, const Activations& x, const Norm& norm, const Activations& y) {
  if (norm.kind == NormKind::none) {
    if (y.data != x.data) std::copy_n(x.data, x.count * x.width, y.data);
    return;
  }
  const cpu::RowNorm row_norm = {.centers = norm.kind == NormKind::layer,
                                 .epsilon = norm.epsilon,
                                 .weight = or_null(norm.weight),
                                 .bias = or_null(norm.bias)};
  for_each_row(workers, x, [&](const cpu::PointwiseKernels& kernels, Index row) {
    kernels.normalize(row_norm, x.row(row), x.width, y.row(row));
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
    kernels.scale(factor, x.width, x.row(row));
  });
}

void add_bias(Workers& workers, std::span<const float> bias, const Activations& x) {
  if (bias.empty()) return;
  for_each_row(workers, x, [&](const cpu::PointwiseKernels& kernels, Index row) {
    kernels.add(bias.data(), nullptr, x.width, x.row(row));
  });
}

void divide_by_decay_sums(Workers& workers, std::span<const double> log_gammas,
                          std::uint64_t position, const Activations& x) {
  const Index heads = std::ssize(log_gammas);
  const Activations y = x.per_head(heads);
  for_each_row(workers, y, [&](const cpu::PointwiseKernels& kernels, Index row) {
    const std::uint64_t token = position + row / heads;
    const double sum = geometric_sum(log_gammas[row % heads], static_cast<double>(token) + 1);
    kernels.scale(static_cast<float>(1 / std::sqrt(sum)), y.width, y.row(row));
  });
}

}  // namespace retain::detail
