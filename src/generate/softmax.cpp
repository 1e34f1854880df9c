#include "generate/softmax.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <functional>

#include "base/fail.hpp"

namespace retain::detail {
namespace {

/// Keeps a weight from being subnormal, which is slow.
constexpr float kLeastExponent = -80;

Index block_length(std::span<const float> logits) {
  constexpr Index kLanes = 16;
  return (std::ssize(logits) + SoftmaxSums::kMostBlocks * kLanes - 1) /
         (SoftmaxSums::kMostBlocks * kLanes) * kLanes;
}

/// Calls `visit(index, block)`, and returns how many there are.
template <class Visit>
Index for_each_block(std::span<const float> logits, const Visit& visit) {
  const Index length = block_length(logits);
  Index index = 0;
  for (Index first = 0; first < std::ssize(logits); first += length) {
    const Index count = std::min(length, std::ssize(logits) - first);
    visit(index++, Eigen::Map<const Eigen::ArrayXf>(&logits[first], count));
  }
  return index;
}

}  // namespace

void require_a_choice(float highest) {
  require(highest < INFINITY, "the logits hold NaN or infinity");
  require(highest > -INFINITY, "the logits leave no token to choose");
}

float highest_logit(std::span<const float> logits) {
  float highest = -INFINITY;
  int faults = 0;
  for (const float logit : logits) faults |= static_cast<int>(!(logit < INFINITY));
  for_each_block(logits,
                 [&](Index, const auto& block) { highest = std::max(highest, block.maxCoeff()); });
  require_a_choice(faults == 0 ? highest : INFINITY);
  return highest;
}

float bound_below_highest(std::span<const float> logits, Index count) {
  std::array<float, SoftmaxSums::kMostBlocks> peaks = {};
  const Index blocks =
      for_each_block(logits, [&](Index i, const auto& block) { peaks[i] = block.maxCoeff(); });
  if (count > blocks) return -INFINITY;
  std::nth_element(peaks.begin(), peaks.begin() + count - 1, peaks.begin() + blocks,
                   std::greater());
  return peaks[count - 1];
}

SoftmaxSums::SoftmaxSums(std::span<const float> logits, float highest, double temperature)
    : logits_(logits), highest_(highest), temperature_(temperature) {
  const auto scale = static_cast<float>(1 / temperature);
  for_each_block(logits, [&](Index i, const auto& block) {
    sums_[i] = ((block - highest) * scale).max(kLeastExponent).exp().sum();
    total_ += sums_[i];
  });
}

Token SoftmaxSums::token_at(double share) const {
  double remaining = share * total_;
  Index block = 0;
  for (; block < kMostBlocks && remaining >= sums_[block]; ++block) remaining -= sums_[block];
  const Index length = block_length(logits_);
  const Index end = std::min<Index>((block + 1) * length, std::ssize(logits_));
  // Rounding may leave a little over at the end of a block, or of them all.
  Index last = -1;
  for (Index token = block * length; token < end && remaining >= 0; ++token) {
    const double weight = std::exp((static_cast<double>(logits_[token]) - highest_) / temperature_);
    remaining -= weight;
    if (weight > 0) last = token;
  }
  if (last < 0) last = std::ranges::find(logits_, highest_) - logits_.begin();
  return static_cast<Token>(last);
}

}  // namespace retain::detail
