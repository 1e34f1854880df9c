// The seam for a model's matrix products.
#pragma once

#include "cpu/kernels.hpp"

namespace retain::cpu {

/// A dense [outputs, inputs] matrix, as checkpoints store it.
struct Weights {
  const void* data;
  DType dtype;
  Index outputs;
  Index inputs;
};

/// y = x·Wᵀ or y += x·Wᵀ, for x [rows, inputs] and y [rows, outputs], both dense.
struct Product {
  const float* x;
  Weights weights;
  float* y;
  Index rows;
  bool accumulate;
};

struct ProductKernels {
  /// Columns [first, last) of a product. An element's bits depend only on its own x and weights.
  void (*multiply)(const Product& product, Index first, Index last);
};

}  // namespace retain::cpu
