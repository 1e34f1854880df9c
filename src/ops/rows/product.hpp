// Products with a model's weights.
#pragma once

#include <span>
#include <vector>

#include "cpu/pointwise/pointwise.hpp"
#include "cpu/products/product.hpp"
#include "ops/rows/activations.hpp"

namespace retain::detail {

using Weights = cpu::Weights;

/// scale · W x + b
struct Linear {
  Weights weights;
  std::vector<float> bias = {};  ///< [outputs], or empty for none
  float scale = 1;
};

/// A Linear, and the place for its result.
struct Projected {
  const Linear* linear;
  Activations y;
};

/// The matrices of later products, in their order, which waiting threads fetch. Only a hint.
using Upcoming = std::span<const Weights>;

/// Grows the scratch, so that no product of up to [rows, inputs] activations allocates.
void reserve_products(Workers& workers, Index rows, Index inputs);

// Each of these is one job for the threads, and quantises x at most once.

/// y = linear(x), for each. Their packings may differ.
void project(Workers& workers, const Activations& x, std::span<const Projected> outputs,
             Upcoming upcoming = {});
/// y = x·Wᵀ
void project(Workers& workers, const Activations& x, const Weights& weights, const Activations& y);
/// up.y = f(gate(x)) ⊙ up(x). It uses gate.y up.
void project_gated(Workers& workers, const Activations& x, cpu::Activation f, const Projected& gate,
                   const Projected& up, Upcoming upcoming = {});
/// y += x·Wᵀ
void add_projection(Workers& workers, const Activations& x, const Weights& weights,
                    const Activations& y, Upcoming upcoming = {});

/// One row of W, as float32.
void copy_row(const Weights& weights, Index row, float* to);
/// The memory that W takes.
Index bytes_of(const Weights& weights);

}  // namespace retain::detail
