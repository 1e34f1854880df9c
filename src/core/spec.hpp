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

/// For a resolved spec: how many pairs have their two channels apart.
inline Index split_pairs(const Spec& spec) {
  return spec.layout == PairLayout::half ? *spec.shape.rotary_dim / 2 : 0;
}

}  // namespace retain::detail
