#pragma once

#include <optional>
#include <span>
#include <vector>

#include "check/case.hpp"

namespace retain::detail {

/// How much further than a whole head's the rounding of one row, or of one value, may stray.
constexpr double kStray = 3;

/// Somebody else's result beside ours: two outputs, [B, H, T, Dv], or two states, [B, H, Dk, Dv].
/// A lane is one head of one stream, and a row is Dv values of it.
struct Mismatch {
  const Case& inputs;
  std::vector<double> theirs;
  std::vector<double> ours;
  std::vector<double>
      term_sizes;  ///< For each row, the least size that its values count as having.
  double tolerance;
  double sixteen_bit_tolerance;

  bool is_narrow() const { return tolerance >= sixteen_bit_tolerance; }
  Index lanes() const { return inputs.streams() * inputs.spec.shape.heads; }
  Index rows_per_lane() const { return std::ssize(term_sizes) / lanes(); }
  std::span<const double> row_of(const std::vector<double>& values, Index lane, Index row) const;
  std::span<const double> lane_of(const std::vector<double>& values, Index lane) const;
  /// The largest of a lane's values and term sizes.
  double size_of(const std::vector<double>& values, Index lane) const;
  Place place(Index lane, Index token) const;

  /// The largest difference over the largest value, in one lane or in the worst: a loud head must
  /// not excuse a quiet one. In 16 bits, ‖difference‖ / ‖ours‖ or a third of that. NaN if a
  /// difference is.
  double error(Index lane) const;
  double error() const;

  /// The earliest token at which `is_wrong(lane, token)` holds.
  template <class IsWrong>
  std::optional<Place> first_place(const IsWrong& is_wrong) const {
    for (Index token = 0; token < rows_per_lane(); ++token) {
      for (Index lane = 0; lane < lanes(); ++lane) {
        if (is_wrong(lane, token)) return place(lane, token);
      }
    }
    return std::nullopt;
  }
};

bool is_finite(std::span<const double> values);
/// The 16-bit type that every one of many values fits exactly.
std::optional<DType> hidden_type(std::span<const double> values);

}  // namespace retain::detail
