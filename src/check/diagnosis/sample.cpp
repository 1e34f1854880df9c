#include "check/diagnosis/sample.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "check/error_measures.hpp"

namespace retain::detail {
namespace {

constexpr Index kSampledSpan = 1024;
constexpr Index kSpreadTokens = 36;
constexpr Index kEnoughLanes = 8;
/// The root mean square of a rounding, over the largest.
constexpr double kUsualRounding = 0.42;

Index first_loud_token(const Mismatch& output) {
  const auto is_loud = [&](Index lane, Index token) {
    return peak(output.row_of(output.ours, lane, token)) > kLeastSize;
  };
  return output.first_place(is_loud).value_or(Place{}).token;
}

/// The first few, and others on no grid that chunks might share.
std::vector<Index> sample_tokens(const Mismatch& output) {
  const Index first = first_loud_token(output);
  const Index span = std::min(kSampledSpan, output.inputs.tokens() - first);
  std::set<Index> offsets = {0, 1, 2, 3, 5, span - 1};
  // Steep gates forget a mistake at the start of a chunk within a few tokens.
  for (Index chunk = 4; output.inputs.g && chunk < span; chunk *= 2) offsets.insert(chunk);
  for (Index i = 1; i <= kSpreadTokens; ++i) {
    offsets.insert(static_cast<Index>(real(span) * std::fmod(real(i) * std::numbers::phi, 1)));
  }
  std::vector<Index> tokens;
  for (const Index offset : offsets) {
    if (offset < span) tokens.push_back(first + offset);
  }
  return tokens;
}

}  // namespace

Sample::Sample(const Mismatch& output) : case_(output.inputs), tokens_(sample_tokens(output)) {
  add_loud_lanes(output);
}

Sample::Sample(const Mismatch& output, Index count) : case_(output.inputs) {
  const Index first = first_loud_token(output);
  tokens_.resize(std::min(count, case_.tokens() - first));
  std::iota(tokens_.begin(), tokens_.end(), first);
  add_loud_lanes(output);
}

void Sample::add_loud_lanes(const Mismatch& output) {
  const Index heads = case_.spec.shape.heads;
  for (Index head = 0; head < heads; ++head) {
    Index wanted = std::max<Index>(1, kEnoughLanes / heads);
    for (Index lane = head; lane < output.lanes() && wanted > 0; lane += heads) {
      if (peak(output.lane_of(output.ours, lane)) <= kLeastSize) continue;
      add_lane(lane, output.precision);
      --wanted;
    }
  }
}

Sample::Sample(const Case& inputs, const Precision& precision, std::vector<Index> tokens)
    : case_(inputs), tokens_(std::move(tokens)) {
  for (Index head = 0; head < inputs.spec.shape.heads; ++head) add_lane(head, precision);
}

void Sample::add_lane(Index lane, const Precision& precision) {
  const Variant right = Variant::right(case_);
  Imitation imitation(case_, right, lane);
  lanes_.push_back({lane});
  for (const Index token : tokens_) lanes_.back().rows.push_back(imitation.row(token, precision));
}

std::vector<Sample::Lane> Sample::lanes_of(Index head) const {
  std::vector<Lane> lanes;
  for (const Lane& lane : lanes_) {
    if (lane.index % case_.spec.shape.heads == head) lanes.push_back(lane);
  }
  return lanes;
}

double one_rounding(const Imitation::Row& row, DType type, double tiny) {
  double sizes = 0;
  for (std::size_t c = 0; c < row.values.size(); ++c) {
    sizes += std::pow(std::max(tiny, std::abs(row.values[c])) / row.allowed[c], 2);
  }
  return std::pow(kUsualRounding * rounding_of(type), 2) * sizes / real(std::ssize(row.values));
}

void Contest::add(double between, double left_by_right, double left_by_mistake) {
  weights_ += between;
  weight_squares_ += between * between;
  by_right_ += between * left_by_right;
  by_mistake_ += between * left_by_mistake;
  squares_left_ += left_by_mistake;
  squares_of_right_ += left_by_right;
}

double Contest::effect() const { return weights_ > 0 ? std::sqrt(weight_squares_ / weights_) : 0; }

double Contest::gain() const {
  return by_right_ == by_mistake_ ? 1 : std::sqrt(by_right_ / by_mistake_);
}

double Contest::rows() const {
  return weight_squares_ > 0 ? weights_ * weights_ / weight_squares_ : 0;
}

}  // namespace retain::detail
