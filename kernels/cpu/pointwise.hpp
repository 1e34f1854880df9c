// The seam for what a model does to each row between its matrix products.
#pragma once

#include "cpu/kernels.hpp"

namespace retain::cpu {

struct PointwiseKernels {
  /// y = x / √(mean(x²) + epsilon) · weight. `weight` may be null, and y may be x.
  void (*rms_norm)(const float* x, const float* weight, float epsilon, Index count, float* y);
  /// x *= gate · sigmoid(gate)
  void (*silu_gate)(const float* gate, Index count, float* x);
};

}  // namespace retain::cpu
