// The operations of a model other than retention, on dense float32 rows. A row's result does not
// depend on the other rows or on the number of threads. The model has checked the sizes.
#pragma once

#include <vector>

#include "core/engine.hpp"

namespace retain::detail {

using Weights = cpu::Weights;

/// [count, width]
struct Activations {
  float* data;
  Index count;
  Index width;

  float* row(Index index) const { return data + index * width; }
  Activations last_row() const { return {row(count - 1), 1, width}; }
  /// The same numbers with each row cut into `heads` rows.
  Activations per_head(Index heads) const { return {data, count * heads, width / heads}; }
};

struct RmsNorm {
  std::vector<float> weight;  ///< [width], or empty for none
  float epsilon = 0;
};

/// y = x·Wᵀ
void project(Engine& engine, const Activations& x, const Weights& weights, const Activations& y);
/// y += x·Wᵀ
void add_projection(Engine& engine, const Activations& x, const Weights& weights,
                    const Activations& y);
/// y = x / √(mean(x²) + ε) · weight, for each row. y may be x.
void normalize(Engine& engine, const Activations& x, const RmsNorm& norm, const Activations& y);
/// x *= SiLU(gate)
void silu_gate(Engine& engine, const Activations& gate, const Activations& x);
/// One row of W, as float32.
void copy_row(const Weights& weights, Index row, float* to);

}  // namespace retain::detail
