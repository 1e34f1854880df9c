// Mistakes whose size is not known beforehand, and is fitted to somebody's output.
#pragma once

#include <optional>

#include "check/diagnosis/least_squares.hpp"

namespace retain::detail {

/// The right operator with any other scale, and with any other decay in some heads of retention.
std::vector<Mistake> fitted_mistakes(const Mismatch& output, const Sample& sample);

/// With gates, the right operator with each other ValueRule, and the factors that fit it best.
std::vector<Mistake> fitted_value_rules(const Mismatch& output, const Sample& sample);

/// The tables by which a head of this case may decay otherwise, the likeliest first. Attention has
/// none, and gets the scale in their place.
std::vector<Table> decay_tables(const Case& inputs);

/// Fits several tables at once. The output and the sample must outlive it.
class TableFit {
 public:
  TableFit(const Mismatch& output, const Sample& sample);

  /// What another scale and `decay` leave on top of `base`, in the first rows of two heads. Nothing
  /// if that is more than rounding, which takes little time to see.
  std::optional<double> glimpse(const Variant& base, Table decay) const;

  /// The right operator with another scale and `decay`, if it needs them and then gives the first
  /// rows.
  std::optional<Variant> of_opening(Table decay) const;
  FittedRows all_rows() const { return {output_, sample_.lanes(), sample_.tokens()}; }

  struct Result {
    std::vector<Mistake> mistakes;  ///< One for each table that had to change, or none.
    double left = 1;                ///< What they leave, relative to their output.
  };
  /// The scale and `decay`, on top of `base`.
  Result of_decay(const Variant& base, Table decay) const;
  /// The same with θ.
  Result of_theta(const Variant& base, Table decay) const;

 private:
  FittedRows first_rows() const;
  bool is_rounding(double left) const { return left <= 2 * output_.precision.unit(0); }
  Result result(const Variant& base, Variant fitted) const;

  const Mismatch& output_;
  const Sample& sample_;
  Sample opening_;
};

}  // namespace retain::detail
