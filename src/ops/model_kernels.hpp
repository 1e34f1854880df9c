// The kernels that only a model uses. They have a table of their own, so that a program which runs
// only the operators does not link them.
#pragma once

#include "core/engine.hpp"
#include "cpu/pointwise.hpp"
#include "cpu/product.hpp"
#include "cpu/quant.hpp"

namespace retain::detail {

struct ModelKernels {
  const cpu::ProductKernels& product;
  const cpu::PointwiseKernels& pointwise;
  const cpu::QuantKernels& quant;
};

/// Those of the engine's code path.
const ModelKernels& model_kernels(const Engine& engine);

}  // namespace retain::detail
