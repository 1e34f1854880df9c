#pragma once

#include <optional>
#include <vector>

#include "check/diagnosis/mismatch.hpp"
#include "check/diagnosis/variant.hpp"

namespace retain::detail {

/// Makes a mistake in every stream and head, to see whether that reproduces somebody's output,
/// which goes wrong at `first`. The output must outlive it.
class Rehearsal {
 public:
  Rehearsal(const Mismatch& output, const Place& first);

  struct Residual {
    double squares;   ///< In units that all mistakes share
    double relative;  ///< To their output, in the worst lane
  };
  /// Nothing, as soon as a row does not fit or the squares pass `bound`.
  std::optional<Residual> residual(const Mistake& mistake, double bound);
  /// Those squares, whether it fits or not.
  double squares_left_by(const Variant& variant) const;
  /// What the right operator leaves.
  double unexplained() const { return unexplained_; }

  /// How many of each head are compared.
  Index rows() const { return std::ssize(rows_); }
  /// What `residual` has cost so far, in products of a query's and a key's channels.
  double work() const { return work_; }

 private:
  double left_by(std::span<const double> row, Index lane, Index token) const;

  const Mismatch& output_;
  Place first_;
  std::vector<Index> rows_;
  std::vector<double> units_;
  double unexplained_ = 0;
  double work_ = 0;
};

}  // namespace retain::detail
