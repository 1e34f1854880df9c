// Finds where somebody else's result goes wrong, and a mistake that would give just that result.
#pragma once

#include <optional>
#include <string>

#include "check/diagnosis/mismatch.hpp"

namespace retain::detail {

// For results that differ by more than the tolerance.
Diagnosis diagnose_output(const Mismatch& output);
Diagnosis diagnose_state(const Mismatch& state);

/// How many times better than the right operator a mistake must fit to be believed.
constexpr double kClearlyBetter = 4;

struct Fit {
  Diagnosis diagnosis;
  double gain;  ///< The right operator's error over the mistake's.
};
/// For an output within a loose tolerance: a mistake, other than rounding, that hides in it.
std::optional<Fit> find_hidden_mistake(const Mismatch& output);

/// What overflowed, if that accounts for all the rows of an output that are not finite.
std::optional<std::string> explain_overflow(const Mismatch& output);

}  // namespace retain::detail
