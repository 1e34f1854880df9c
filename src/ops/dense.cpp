#include "ops/dense.hpp"

#include <algorithm>

namespace retain::detail {
namespace {

/// Several tasks for each thread, so that one that starts late does not hold up the rest.
constexpr Index kTasksPerThread = 4;
/// What a pointwise kernel spends on one number, in multiply-adds of a matrix product.
constexpr double kPointwiseWork = 8;

/// Calls `task(first, last)` on ranges that cover [0, count) and start at multiples of `step`.
template <class Task>
void for_each_range(Engine& engine, Index count, Index step, double work, const Task& task) {
  const Index tasks = engine.shares(work) ? engine.threads() * kTasksPerThread : 1;
  const Index share = round_up(divide_up(count, tasks), step);
  engine.for_each(divide_up(count, share), work, [&](Index index, int) {
    task(index * share, std::min(count, (index + 1) * share));
  });
}

template <class Task>
void for_each_row(Engine& engine, const Activations& x, const Task& task) {
  const double work = kPointwiseWork * static_cast<double>(x.count * x.width);
  for_each_range(engine, x.count, 1, work, [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) task(row);
  });
}

void multiply(Engine& engine, const cpu::Product& product) {
  const Weights& weights = product.weights;
  const auto work = static_cast<double>(product.rows * weights.outputs * weights.inputs);
  // Whole cache lines of y, so that no two threads write to one.
  for_each_range(engine, weights.outputs, cpu::kPanel, work,
                 [&](Index first, Index last) { engine.kernels().multiply(product, first, last); });
}

template <class T>
void widen_row(const Weights& weights, Index row, float* to) {
  const T* from = static_cast<const T*>(weights.data) + row * weights.inputs;
  std::transform(from, from + weights.inputs, to, [](T x) { return static_cast<float>(x); });
}

}  // namespace

void project(Engine& engine, const Activations& x, const Weights& weights, const Activations& y) {
  multiply(engine,
           {.x = x.data, .weights = weights, .y = y.data, .rows = x.count, .accumulate = false});
}

void add_projection(Engine& engine, const Activations& x, const Weights& weights,
                    const Activations& y) {
  multiply(engine,
           {.x = x.data, .weights = weights, .y = y.data, .rows = x.count, .accumulate = true});
}

void normalize(Engine& engine, const Activations& x, const RmsNorm& norm, const Activations& y) {
  const float* weight = norm.weight.empty() ? nullptr : norm.weight.data();
  for_each_row(engine, x, [&](Index row) {
    engine.kernels().rms_norm(x.row(row), weight, norm.epsilon, x.width, y.row(row));
  });
}

void silu_gate(Engine& engine, const Activations& gate, const Activations& x) {
  for_each_row(engine, x,
               [&](Index row) { engine.kernels().silu_gate(gate.row(row), x.width, x.row(row)); });
}

void copy_row(const Weights& weights, Index row, float* to) {
  switch (weights.dtype) {
    case DType::f32:
      return widen_row<float>(weights, row, to);
    case DType::bf16:
      return widen_row<BFloat16>(weights, row, to);
    case DType::f16:
      return widen_row<Float16>(weights, row, to);
  }
}

}  // namespace retain::detail
