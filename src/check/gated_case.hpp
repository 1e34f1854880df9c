// What gates, the delta rule and the L2 norm add to a case.
#pragma once

#include <optional>
#include <random>
#include <string>

#include "check/case.hpp"

namespace retain::detail {

constexpr double kQkNormEpsilon = 1e-6;

/// Puts q and k through the L2 norm, and keeps what they were.
void normalise_qk(Case& inputs);

/// Adds the g and β that its spec asks for. For the delta rule, q and k get unit length.
void draw_gates(Case& inputs, std::mt19937_64& engine);

/// Throws Error, saying where, for a g that is positive or NaN, or a β that is not from 0 to 2.
void require_gates_in_range(const Case& inputs);

/// An output can pass this size only if its state multiplies from token to token.
double runaway_size(const Case& inputs);

/// If the delta rule makes the state grow on these inputs, a sentence that says why.
std::optional<std::string> explain_runaway(const Case& inputs);

}  // namespace retain::detail
