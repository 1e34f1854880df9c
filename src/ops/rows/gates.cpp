#include "ops/rows/gates.hpp"

#include <cmath>

#include "ops/rows/model_kernels.hpp"

namespace retain::detail {
namespace {

/// Where a row of `x` is NaN, it becomes 0, and that head's values become NaN in its place.
void pass_on_nans(const Activations& x, Index row, Index value_dim, const Activations& v) {
  const Index heads_per_value = x.width * value_dim / v.width;
  for (Index head = 0; head < x.width; ++head) {
    float& number = x.row(row)[head];
    if (!std::isnan(number)) continue;
    std::fill_n(v.row(row) + head / heads_per_value * value_dim, value_dim, number);
    number = 0;
  }
}

}  // namespace

void choose_decays(Workers& workers, const StepRule& rule, const Activations& x, Index value_dim,
                   const Activations& v, const Activations& stepped) {
  for_each_row(workers, stepped, [&](const cpu::PointwiseKernels& kernels, Index row) {
    float* numbers = x.row(row);
    kernels.softplus(numbers, x.width, numbers);
    for (Index head = 0; head < x.width; ++head) {
      const float step = std::clamp(numbers[head], rule.least_step, rule.most_step);
      if (stepped.data != v.data) {
        kernels.scale(step, v.row(row) + head * value_dim, value_dim,
                      stepped.row(row) + head * value_dim);
      }
      numbers[head] = -rule.rates[head] * step;
    }
    pass_on_nans(x, row, value_dim, stepped);
  });
}

void choose_betas(Workers& workers, const Activations& x, Index value_dim, const Activations& v) {
  for_each_row(workers, v, [&](const cpu::PointwiseKernels& kernels, Index row) {
    kernels.activate(cpu::Activation::sigmoid, x.row(row), nullptr, x.width, x.row(row));
    pass_on_nans(x, row, value_dim, v);
  });
}

}  // namespace retain::detail
