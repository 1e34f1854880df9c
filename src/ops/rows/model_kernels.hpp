// The kernels that only a model uses. They have a table of their own, so that a program which runs
// only the operators does not link them.
#pragma once

#include "cpu/pointwise/pointwise.hpp"
#include "cpu/products/product.hpp"
#include "cpu/products/quant.hpp"
#include "ops/workers.hpp"

namespace retain::detail {

struct ModelKernels {
  const cpu::ProductKernels& product;
  const cpu::PointwiseKernels& pointwise;
  const cpu::QuantKernels& quant;
};

/// Those of the workers' code path.
const ModelKernels& model_kernels(const Workers& workers);

}  // namespace retain::detail
