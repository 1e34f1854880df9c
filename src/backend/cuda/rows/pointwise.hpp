// Records the operations of Device that lie between products, as src/ops/rows defines them. An
// identity records nothing, and an operation that the last launch can take on joins that.
#pragma once

#include <cstdint>

#include "backend/cuda/rows/products.hpp"
#include "ops/rows/gates.hpp"

namespace retain::cuda::detail {

void normalize(Recording& step, const Parameters& parameters, const Activations& x,
               const retain::detail::Norm& norm, const Activations& y);
void activate(Recording& step, Activation f, const Activations& x);
void apply_gate(Recording& step, Activation f, const Activations& gate, const Activations& x);
void scale(Recording& step, float factor, const Activations& x);
void add_bias(Recording& step, const Parameters& parameters, std::span<const float> bias,
              const Activations& x);
void add_weighted(Recording& step, const Parameters& parameters, std::span<const float> weights,
                  const Activations& x, const Activations& y);
/// Where x runs out, y gets zeros.
void copy_channels(Recording& step, const Activations& x, Index first, const Activations& y);

void choose_decays(Recording& step, const Parameters& parameters,
                   const retain::detail::StepRule& rule, const Activations& x, Index value_dim,
                   const Activations& v, const Activations& stepped);
void choose_betas(Recording& step, const Activations& x, Index value_dim, const Activations& v);

/// `positions` has one for each row of x.
void divide_by_decay_sums(Recording& step, const Parameters& parameters,
                          std::span<const double> log_gammas,
                          std::span<const std::uint64_t> positions, const Activations& x);

}  // namespace retain::cuda::detail
