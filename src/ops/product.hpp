// Products with a model's weights.
#pragma once

#include "cpu/product.hpp"
#include "ops/activations.hpp"

namespace retain::detail {

using Weights = cpu::Weights;

/// y = x·Wᵀ
void project(Engine& engine, const Activations& x, const Weights& weights, const Activations& y);
/// y += x·Wᵀ
void add_projection(Engine& engine, const Activations& x, const Weights& weights,
                    const Activations& y);
/// One row of W, as float32.
void copy_row(const Weights& weights, Index row, float* to);

}  // namespace retain::detail
