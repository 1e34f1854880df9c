// The textbook formula for xPos, which multiplies q by ζ^(n/base) and divides k by the same, run
// beside our kernels at ever later positions.
#pragma once

#include <optional>
#include <vector>

#include "retain/types.hpp"

namespace retain::detail {

/// Relative errors against the float64 reference, of a few tokens of retention that end at each
/// position. They are not finite once the formula has overflowed.
struct OverflowTrial {
  std::vector<double> positions;
  std::vector<double> float16;
  std::vector<double> float32;
  std::vector<double> ours;
  /// The first n at which ζ^(−n/base) is infinite, if there is one below 2⁶².
  std::optional<Index> float16_limit;
  std::optional<Index> float32_limit;
};

OverflowTrial run_overflow_trial(Index key_dim, double scale_base);

}  // namespace retain::detail
