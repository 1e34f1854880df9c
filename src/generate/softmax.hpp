// Passes over a whole row of logits, which vector instructions make cheap.
#pragma once

#include <array>
#include <span>

#include "retain/types.hpp"

namespace retain::detail {

/// Throws Error unless the highest logit of a row is finite.
void require_a_choice(float highest);
/// Throws Error if any is NaN or +∞, or if all are −∞.
float highest_logit(std::span<const float> logits);

/// A number that at least `count` of the logits reach, and seldom many more. It may be −∞.
float bound_below_highest(std::span<const float> logits, Index count);

/// The weights exp((logit − highest) / temperature), summed in blocks.
class SoftmaxSums {
 public:
  static constexpr Index kMostBlocks = 256;

  /// Whether float32 is wide enough for this temperature.
  static bool suits(double temperature) { return temperature >= 1e-3 && temperature <= 1e3; }

  /// `logits` must outlive this.
  SoftmaxSums(std::span<const float> logits, float highest, double temperature = 1);

  double total() const { return total_; }
  /// The token at which the running sum of the weights passes this share of their total.
  Token token_at(double share) const;

 private:
  std::span<const float> logits_;
  float highest_;
  double temperature_;
  std::array<float, kMostBlocks> sums_ = {};
  double total_ = 0;
};

}  // namespace retain::detail
