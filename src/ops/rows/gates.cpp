// A head has one gate for its many channels, so the standard library's functions are quick enough,
// and they keep their relative precision at both ends.
#include "ops/rows/gates.hpp"

#include <cmath>

#include "ops/rows/model_kernels.hpp"

namespace retain::detail {
namespace {

/// ln(1 + eˣ)
float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

/// Replaces each number of x by `gate(kernels, row, head, number)`, or if it is NaN passes that on.
template <class Gate>
void for_each_gate(Workers& workers, const Activations& x, Index value_dim, const Activations& v,
                   const Gate& gate) {
  const Index heads_per_value = x.width * value_dim / v.width;
  for_each_row(workers, v, [&](const cpu::PointwiseKernels& kernels, Index row) {
    for (Index head = 0; head < x.width; ++head) {
      float& number = x.row(row)[head];
      if (std::isnan(number)) {
        std::fill_n(v.row(row) + head / heads_per_value * value_dim, value_dim, number);
        number = 0;
      } else {
        number = gate(kernels, row, head, number);
      }
    }
  });
}

}  // namespace

void choose_decays(Workers& workers, const StepRule& rule, const Activations& x, Index value_dim,
                   const Activations& v, const Activations& stepped) {
  for_each_gate(workers, x, value_dim, stepped,
                [&](const cpu::PointwiseKernels& kernels, Index row, Index head, float number) {
                  const float step = std::clamp(softplus(number), rule.least_step, rule.most_step);
                  if (stepped.data != v.data) {
                    kernels.scale(step, v.row(row) + head * value_dim, value_dim,
                                  stepped.row(row) + head * value_dim);
                  }
                  return -rule.rates[head] * step;
                });
}

void choose_betas(Workers& workers, const Activations& x, Index value_dim, const Activations& v) {
  for_each_gate(workers, x, value_dim, v,
                [](const cpu::PointwiseKernels&, Index, Index, float number) {
                  return 1 / (1 + std::exp(-number));
                });
}

}  // namespace retain::detail
