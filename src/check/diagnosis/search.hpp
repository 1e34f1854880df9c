#pragma once

#include <optional>

#include "check/diagnosis/mismatch.hpp"
#include "check/diagnosis/variant.hpp"

namespace retain::detail {

/// A later, less simple mistake must leave no more than this of the squares that the best so far
/// leaves.
constexpr double kLeftByBetterMistake = 0.64;

// Both try the catalogue against a finite output that goes wrong at `first`.
std::optional<Diagnosis> find_one_mistake(const Mismatch& output, const Place& first);
std::optional<Diagnosis> find_several_mistakes(const Mismatch& output, const Place& first);

/// Where a variant first departs from the right operator, which rounding may have hidden in their
/// output, if that is not after `first`.
Place trace_back(const Mismatch& output, const Variant& variant, Place first);

}  // namespace retain::detail
