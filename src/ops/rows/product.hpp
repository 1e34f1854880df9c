// Products with a model's weights.
#pragma once

#include "cpu/products/product.hpp"
#include "ops/rows/activations.hpp"

namespace retain::detail {

using Weights = cpu::Weights;

/// Grows the scratch, so that no product of up to [rows, inputs] activations allocates.
void reserve_products(Workers& workers, Index rows, Index inputs);

/// y = x·Wᵀ
void project(Workers& workers, const Activations& x, const Weights& weights, const Activations& y);
/// y += x·Wᵀ
void add_projection(Workers& workers, const Activations& x, const Weights& weights,
                    const Activations& y);
/// One row of W, as float32.
void copy_row(const Weights& weights, Index row, float* to);
/// The memory that W takes.
Index bytes_of(const Weights& weights);

}  // namespace retain::detail
