// How far rounding may move each value of somebody else's result. docs/check.md derives it.
#pragma once

#include <vector>

#include "check/truth.hpp"

namespace retain::detail {

/// The arithmetic that a result is taken to come from.
class Precision {
 public:
  /// The coarsest of the types of q, k and v and of `result`.
  Precision(const Case& inputs, DType result);

  DType type() const { return type_; }
  bool is_narrow() const { return type_ != DType::f32; }
  /// The relative error that all the roundings of one term may come to, at this token.
  double unit(Index token) const;
  /// Smaller numbers are rounded as coarsely as this one.
  double tiny() const { return tiny_; }
  /// The same, with a unit of at least `unit`.
  Precision loosened_to(double unit) const;

 private:
  DType type_ = DType::f32;
  double unit_;
  double tiny_ = kLeastSize;
  double first_phase_ = 0;
  double fastest_turn_ = 1;
  double memory_ = 0;
};

/// Half the distance from 1 to the next number.
double rounding_of(DType type);

/// [B, H, T, Dv], given the right output.
std::vector<double> output_allowance(const Case& inputs, const Truth& truth,
                                     const std::vector<double>& output, const Precision& precision);
/// [B, H, Dk, Dv]
std::vector<double> state_allowance(const Case& inputs, const Precision& precision);

}  // namespace retain::detail
