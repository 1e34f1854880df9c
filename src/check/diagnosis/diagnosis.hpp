// Finds where somebody else's result goes wrong, and a mistake that would give just that result.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/case.hpp"
#include "check/error_measures.hpp"

namespace retain::detail {

/// Two outputs, [B, H, T, Dv], or two states, [B, H, Dk, Dv].
struct Mismatch {
  const Case& inputs;
  std::vector<double> theirs;
  std::vector<double> ours;
  double floor;
  double tolerance;

  double error() const { return peak_error(theirs, ours, floor); }
  /// Where the output of a place starts.
  Index offset(const Place& place) const {
    const Shape& shape = inputs.spec.shape;
    return ((place.stream * shape.heads + place.head) * inputs.tokens() + place.token) *
           shape.value_dim;
  }
  /// The earliest token at which `is_wrong(index)` holds for an element of the output.
  template <class IsWrong>
  std::optional<Place> first_place(const IsWrong& is_wrong) const {
    const Shape& shape = inputs.spec.shape;
    for (Index token = 0; token < inputs.tokens(); ++token) {
      for (Index lane = 0; lane < inputs.streams() * shape.heads; ++lane) {
        const Place place = {lane / shape.heads, lane % shape.heads, token};
        for (Index c = 0; c < shape.value_dim; ++c) {
          if (is_wrong(offset(place) + c)) return place;
        }
      }
    }
    return std::nullopt;
  }
  /// The factor that brings ours nearest to theirs, over elements [first, last).
  double best_factor(Index first, Index last) const;
};

// For results that differ by more than the tolerance.
Diagnosis diagnose_output(const Mismatch& output);
Diagnosis diagnose_state(const Mismatch& state);

/// What overflowed, if that accounts for an output whose first value that is not finite is there.
std::optional<std::string> explain_overflow(const Mismatch& output, const Place& first);

}  // namespace retain::detail
