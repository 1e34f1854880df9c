#pragma once

#include <optional>
#include <span>
#include <vector>

#include "check/allowance.hpp"

namespace retain::detail {

// How much further than a whole head's the rounding of one row, or of one value, may stray.
constexpr double kStrayOfRow = 3;
constexpr double kStrayOfValue = 4;
/// A result that is off by more than this of its size does not pass, whatever rounding can do.
constexpr double kWidestTolerance = 0.1;

/// The differences of two rows, each in units of its own.
struct Departure {
  Departure(std::span<const double> one, std::span<const double> other,
            std::span<const double> units);

  /// Above 1 if rounding does not account for it, and NaN if a difference is.
  double excess() const;

  double mean_square = 0;
  double largest = 0;
};

/// The same for a whole lane, from its rows.
class LaneDeparture {
 public:
  void add(const Departure& row);
  double excess() const;
  /// The fewer the rows, the further their mean may stray.
  static double room(double rows);

 private:
  double squares_ = 0;
  double rows_ = 0;
  double worst_row_ = 0;
};

/// An error and its tolerance, both relative to the size of a lane.
struct Gauge {
  double error = 0;
  double tolerance = 0;

  bool passes() const { return error <= tolerance; }
};

/// Somebody else's result beside ours: two outputs, [B, H, T, Dv], or two states, [B, H, Dk, Dv].
/// A lane is one head of one stream, and a row is Dv values of it.
struct Mismatch {
  const Case& inputs;
  Precision precision;
  std::vector<double> theirs;
  std::vector<double> ours;
  /// For each row, the least size that its values count as having.
  std::vector<double> term_sizes;
  /// For each value, the root mean square that rounding may come to.
  std::vector<double> allowed = {};
  /// For each lane, the first row that is left out. Empty if none is.
  std::vector<Index> ends = {};

  /// An output, with each lane cut off where either side stops being finite or runs away. What is
  /// left out is zero on both.
  Mismatch without_lost_rows() const;
  /// Leaves out what lies past `ends`.
  void cut_off();
  bool has_row(Index lane, Index row) const { return ends.empty() || row < ends[lane]; }

  Index lanes() const { return inputs.streams() * inputs.spec.shape.heads; }
  Index rows_per_lane() const { return std::ssize(term_sizes) / lanes(); }
  std::span<const double> row_of(const std::vector<double>& values, Index lane, Index row) const;
  std::span<const double> lane_of(const std::vector<double>& values, Index lane) const;
  Place place(Index lane, Index token) const;

  /// Of theirs from ours, in units of what is allowed.
  Departure departure(Index lane, Index row) const;
  /// In one lane, or in the worst: a loud head must not excuse a quiet one.
  Gauge gauge(Index lane) const;
  Gauge gauge() const;
  /// The worst lane's error against kWidestTolerance.
  Gauge plain_gauge() const;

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

double mean_square(std::span<const double> values);
double mean_square_distance(std::span<const double> one, std::span<const double> other);
bool is_finite(std::span<const double> values);
/// The 16-bit type that every one of many values fits exactly.
std::optional<DType> hidden_type(std::span<const double> values);

}  // namespace retain::detail
