#include "ops/product.hpp"

#include <algorithm>

namespace retain::detail {
namespace {

void multiply(Engine& engine, const cpu::Product& product) {
  const Weights& weights = product.weights;
  const auto work = static_cast<double>(product.rows * weights.outputs * weights.inputs);
  // Whole cache lines of y, so that no two threads write to one.
  for_each_range(engine, weights.outputs, cpu::kPanel, work, [&](Index first, Index last) {
    engine.kernels().product.multiply(product, first, last);
  });
}

template <class T>
void widen_row(const Weights& weights, Index row, float* to) {
  const T* from = static_cast<const T*>(weights.data) + row * weights.inputs;
  std::transform(from, from + weights.inputs, to, [](T x) { return static_cast<float>(x); });
}

}  // namespace

void reserve_products(Engine& engine, Index rows, Index inputs) {
  engine.reserve_scratch(divide_up(rows * inputs, engine.threads()));
}

void project(Engine& engine, const Activations& x, const Weights& weights, const Activations& y) {
  multiply(engine,
           {.x = x.data, .weights = weights, .y = y.data, .rows = x.count, .accumulate = false});
}

void add_projection(Engine& engine, const Activations& x, const Weights& weights,
                    const Activations& y) {
  multiply(engine,
           {.x = x.data, .weights = weights, .y = y.data, .rows = x.count, .accumulate = true});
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

Weights slice_rows(const Weights& weights, Index first, Index count) {
  const Index skipped = first * weights.inputs * size_of(weights.dtype);
  return {static_cast<const char*>(weights.data) + skipped, weights.dtype, count, weights.inputs};
}

Index bytes_of(const Weights& weights) {
  return weights.outputs * weights.inputs * size_of(weights.dtype);
}

}  // namespace retain::detail
