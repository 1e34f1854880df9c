#include "ops/pointwise.hpp"

#include "cpu/pointwise.hpp"

namespace retain::detail {
namespace {

/// What a pointwise kernel spends on one number, in multiply-adds of a matrix product.
constexpr double kPointwiseWork = 8;

template <class Task>
void for_each_row(Engine& engine, const Activations& x, const Task& task) {
  const double work = kPointwiseWork * static_cast<double>(x.count * x.width);
  for_each_range(engine, x.count, 1, work, [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) task(row);
  });
}

}  // namespace

void normalize(Engine& engine, const Activations& x, const RmsNorm& norm, const Activations& y) {
  const float* weight = norm.weight.empty() ? nullptr : norm.weight.data();
  for_each_row(engine, x, [&](Index row) {
    engine.kernels().pointwise.rms_norm(x.row(row), weight, norm.epsilon, x.width, y.row(row));
  });
}

void silu_gate(Engine& engine, const Activations& gate, const Activations& x) {
  for_each_row(engine, x, [&](Index row) {
    engine.kernels().pointwise.silu_gate(gate.row(row), x.width, x.row(row));
  });
}

}  // namespace retain::detail
