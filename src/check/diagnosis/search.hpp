#pragma once

#include <functional>
#include <optional>

#include "check/diagnosis/mismatch.hpp"
#include "check/diagnosis/variant.hpp"

namespace retain::detail {

/// A later, less simple mistake must leave no more than this of the squares that the best so far
/// leaves.
constexpr double kLeftByBetterMistake = 0.64;

/// As CheckOptions::on_diagnosis. It may be empty.
using ShowShare = std::function<void(double)>;

// Both try the catalogue against a finite output that goes wrong at `first`.
std::optional<Diagnosis> find_one_mistake(const Mismatch& output, const Place& first,
                                          const ShowShare& show);
/// If none reproduce it, the cause is unknown, and the tables that come nearest may be given.
Diagnosis find_several_mistakes(const Mismatch& output, const Place& first, const ShowShare& show);

/// Where a variant first departs from the right operator, which rounding may have hidden in their
/// output, if that is not after `first`.
Place trace_back(const Mismatch& output, const Variant& variant, Place first);

}  // namespace retain::detail
