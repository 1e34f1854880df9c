#pragma once

#include <vector>

#include "check/diagnosis/imitation.hpp"
#include "check/diagnosis/mismatch.hpp"

namespace retain::detail {

/// The right operator on a few dozen rows of every head, where trying a mistake costs little.
class Sample {
 public:
  /// Rows at which somebody's output is not all zeros.
  explicit Sample(const Mismatch& output);
  /// The first `count` of such rows, one after another.
  Sample(const Mismatch& output, Index count);
  /// Those rows of every head of other inputs, which have one stream.
  Sample(const Case& inputs, const Precision& precision, std::vector<Index> tokens);

  const std::vector<Index>& tokens() const { return tokens_; }

  struct Lane {
    Index index;
    std::vector<Imitation::Row> rows = {};  ///< One for each token.
  };
  const std::vector<Lane>& lanes() const { return lanes_; }
  std::vector<Lane> lanes_of(Index head) const;

 private:
  void add_loud_lanes(const Mismatch& output);
  void add_lane(Index lane, const Precision& precision);

  const Case& case_;
  std::vector<Index> tokens_;
  std::vector<Lane> lanes_;
};

/// Weighs a mistake against the right operator, by the rows in which the two differ most.
class Contest {
 public:
  /// The mean squares, in one unit, of a row's three differences.
  void add(double between, double left_by_right, double left_by_mistake);

  /// How far the mistake moves those rows.
  double effect() const;
  /// The right operator's error over the mistake's.
  double gain() const;
  /// How many rows of equal weight would be as much evidence.
  double rows() const;
  /// What the mistake leaves, over all rows alike.
  double squares_left() const { return squares_left_; }
  /// By how much that is less than what the right operator leaves.
  double squares_explained() const { return squares_of_right_ - squares_left_; }

 private:
  double weights_ = 0;
  double weight_squares_ = 0;
  double by_right_ = 0;
  double by_mistake_ = 0;
  double squares_left_ = 0;
  double squares_of_right_ = 0;
};

/// The mean square of one rounding of a row to `type`, in units of what is allowed. Numbers below
/// `tiny` are rounded as coarsely as that.
double one_rounding(const Imitation::Row& row, DType type, double tiny);

/// How many times better than the right operator a mistake must fit to be believed.
constexpr double kBetterFit = 1.5;
/// In units of what is allowed, one rounding that all terms share can do up to this much.
constexpr double kSharedRounding = 0.4;

}  // namespace retain::detail
