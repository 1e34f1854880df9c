// The kernels that only a model uses. They have a table of their own, so that a program which runs
// only the operators does not link them.
#pragma once

#include "cpu/pointwise/pointwise.hpp"
#include "cpu/products/product.hpp"
#include "cpu/products/quant.hpp"
#include "ops/rows/activations.hpp"

namespace retain::detail {

struct ModelKernels {
  const cpu::ProductKernels& product;
  const cpu::PointwiseKernels& pointwise;
  const cpu::QuantKernels& quant;
  const cpu::AttentionKernels& narrow_attention;
};

/// Those of the workers' code path.
const ModelKernels& model_kernels(const Workers& workers);

/// Calls `task(pointwise kernels, row)` on each row of x.
template <class Task>
void for_each_row(Workers& workers, const Activations& x, const Task& task) {
  for_each_range(workers, x.count, 1, pointwise_work(x), [&](Index first, Index last) {
    for (Index row = first; row < last; ++row) task(model_kernels(workers).pointwise, row);
  });
}

}  // namespace retain::detail
