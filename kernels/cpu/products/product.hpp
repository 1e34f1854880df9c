// The seam for a model's matrix products.
#pragma once

#include "cpu/kernels.hpp"

namespace retain::cpu {

/// A dense matrix is as checkpoints store it, and quant.hpp describes the others.
enum class Packing { dense, q8, q4 };

/// An [outputs, inputs] matrix.
struct Weights {
  const void* data;
  DType dtype;  ///< Of a dense matrix.
  Index outputs;
  Index inputs;
  Packing packing = Packing::dense;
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
