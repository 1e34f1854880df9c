// Records the operations of Device that read a matrix. Activations are on the device, and a row's
// bits do not depend on the other rows, nor on their number.
#pragma once

#include "backend/cuda/rows/parameters.hpp"
#include "backend/cuda/step/recording.hpp"
#include "backend/cuda/step/share.hpp"
#include "ops/rows/pointwise.hpp"

namespace retain::cuda::detail {

using retain::detail::Activation;
using retain::detail::Projected;

/// x = W[tokens], but a negative token leaves its row alone.
void look_up(Recording& step, const Parameters& parameters, const Weights& weights,
             std::span<const Token> tokens, const Activations& x);

// Each of these may take the step's scratch.

/// y = linear(x), for each. Matrices of one type share a launch.
void project(Recording& step, const Parameters& parameters, const Activations& x,
             std::span<const Projected> outputs);
/// up.y = f(gate(x)) ⊙ up(x). It uses gate.y up.
void project_gated(Recording& step, const Parameters& parameters, const Activations& x,
                   Activation f, const Projected& gate, const Projected& up);
/// y += x·Wᵀ
void add_projection(Recording& step, const Parameters& parameters, const Activations& x,
                    const Weights& weights, const Activations& y);

/// If the last launch is a product that makes y, has it leave f(y + bias). Returns whether it will.
/// `bias` is on the device, or null.
bool fuse_into_product(Recording& step, const Activations& y, const float* bias, Activation f);

}  // namespace retain::cuda::detail
