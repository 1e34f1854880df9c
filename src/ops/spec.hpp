#pragma once

#include "retain/spec.hpp"

namespace retain::detail {

// Far above any model, and low enough that no product of sizes overflows.
constexpr Index kMostHeads = Index{1} << 20;
constexpr Index kMostChannels = Index{1} << 16;

/// The shape with its defaults filled in. Throws Error if it is not valid.
Shape resolve(const Shape& shape);

/// The same for a spec. θ becomes 0 for the pairs that do not turn.
Spec resolve(const Spec& spec);

/// Whether each call brings g or β.
inline bool has_gates(const Spec& spec) { return spec.gate != Gate::none || spec.delta_rule; }
/// Whether a resolved spec is for the kernels that take gates.
inline bool is_gated(const Spec& spec) { return has_gates(spec) || spec.shape.qk_heads; }

/// For a resolved spec: how many pairs have their two channels apart.
inline Index split_pairs(const Spec& spec) {
  return spec.layout == PairLayout::half ? *spec.shape.rotary_dim / 2 : 0;
}

/// The channel of the first (0) or second (1) half of a pair.
constexpr Index channel_of(Index split_pairs, Index pair, Index half) {
  return pair < split_pairs ? pair + half * split_pairs : 2 * pair + half;
}

constexpr Index pair_of(Index split_pairs, Index channel) {
  if (channel >= 2 * split_pairs) return channel / 2;
  return channel < split_pairs ? channel : channel - split_pairs;
}

/// Stands in for −∞, so that 0 · ln λ is 0. Its exponential is 0 in any precision.
constexpr double kSteepestLogDecay = -1000;

/// ln λ^steps, where λ⁰ is 1 even if λ is 0.
inline double log_power(double log_decay, Index steps) {
  return steps == 0 ? 0 : log_decay * static_cast<double>(steps);
}

}  // namespace retain::detail
