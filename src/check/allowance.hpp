// How far rounding may move each value of somebody else's result.
//
// The roundings of one term may come to a relative error u. In bfloat16 and float16 that is 3·2⁻⁸
// and 3·2⁻¹¹, the sum of fifty roundings. In float32 it is 1e-5, or at token t, with a memory of M
// tokens, 2⁻²⁴·min(t, max(4096, M)) if that is more, since phases and powers drift. With gates it
// is at least 2⁻²⁴ times the sum of 256 of them, each counted up to 32. The delta rule carries its
// errors forward as it does its state.
//
// Independent errors add as squares, so a score sₙ, whose terms have the root-sum-square σₙ, may be
// off by eₙ = (u/2)·√(2σₙ² + sₙ²). With wₙ the softmax's weight, an output o is allowed
//
//     retention    a² = Σ eₙ² vₙ² + (u/2)² o², plus the rounding of its state
//     attention    a² = Σ eₙ² wₙ² (vₙ − o)² + (u/2)² (Σ wₙ² vₙ² + o²)
//
// In units of a, the root mean square of the error may be 1 + 2/√T over a head and 3 over a row,
// and one value may be off by 4. Each usual mistake is then tried on some forty rows of every head,
// and is ruled out if it leaves twice the right operator's error. To be named as a cause, it must
// agree to within rounding, and 1.5 times better than the right operator.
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
