// Accounts for an output that is not finite.
#include <algorithm>
#include <cmath>
#include <limits>

#include "check/decay_parts.hpp"
#include "check/diagnosis/diagnosis.hpp"
#include "check/diagnosis/imitation.hpp"
#include "core/fail.hpp"

namespace retain::detail {
namespace {

/// Shortly before one factor overflows, its partner is subnormal and has few digits left.
constexpr double kErrorBeforeOverflow = 0.05;

double log_of_largest(DType type) {
  return std::log(type == DType::f16 ? 65504 : std::numeric_limits<float>::max());
}

bool finite_values_are_right(const Mismatch& output, Index tokens) {
  std::vector<double> theirs;
  std::vector<double> ours;
  const Index channels = output.inputs.spec.shape.value_dim;
  for (Index i = 0; i < std::ssize(output.ours); ++i) {
    if (i / channels % output.inputs.tokens() >= tokens) continue;
    theirs.push_back(output.theirs[i]);
    ours.push_back(output.ours[i]);
  }
  return relative_error(theirs, ours, output.floor) <= kErrorBeforeOverflow;
}

/// The textbook formula multiplies q by λ^p and k by λ^(−p), where p counts from 0 or from the
/// middle. A mask that multiplies spreads the NaN to every row; one that selects does not.
std::optional<std::string> explain_by_growing_factor(const Mismatch& output, const Place& first) {
  const Case& inputs = output.inputs;
  const Index pairs = inputs.spec.shape.key_dim / 2;
  const auto steepest = [&](const std::vector<double>& table) {
    return -*std::min_element(&table[first.head * pairs], &table[first.head * pairs] + pairs);
  };
  double largest_key = 1;
  for (const float value : inputs.k.floats())
    largest_key = std::max<double>(largest_key, std::abs(value));
  const auto tokens = static_cast<double>(inputs.tokens());
  const auto token = static_cast<double>(first.token);

  for (const DType type : {DType::f32, DType::f16}) {
    for (const auto& [symbol, rate] : {std::pair("ζ", steepest(DecayParts(inputs.spec).log_zeta)),
                                       std::pair("λ", steepest(inputs.spec.log_decay))}) {
      for (const double origin : {-static_cast<double>(inputs.position), tokens / 2}) {
        // A product with the factor may overflow from `earliest`, and the factor does at `latest`.
        const double latest = origin + log_of_largest(type) / rate;
        const double earliest = latest - std::log(2 * largest_key) / rate;
        const bool is_there = token + 1 >= earliest && token <= std::max(0.0, latest) + 1;
        if (!(rate > 0 && earliest < tokens && (is_there || first.token == 0))) continue;
        return concat("It multiplies k by ", symbol, "^(−n), which overflows ", name_of(type),
                      " near token ", static_cast<Index>(std::max(0.0, latest)),
                      ". Take decay relative to a chunk, so that no exponent grows with position.");
      }
    }
  }
  return std::nullopt;
}

std::optional<std::string> explain_by_softmax(const Mismatch& output, const Place& first) {
  if (!output.inputs.attention) return std::nullopt;
  const Variant right = {.spec = output.inputs.spec, .attention = output.inputs.attention};
  const double score =
      Imitation(output.inputs, right, first.stream, first.head).largest_score(first.token);
  for (const DType type : {DType::f32, DType::f16}) {
    if (score + std::log(first.token + 1) < log_of_largest(type)) continue;
    return concat("A score there is ", score, ", and its exponential overflows ", name_of(type),
                  ". Subtract each row's largest score before the softmax.");
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> explain_overflow(const Mismatch& output, const Place& first) {
  if (!finite_values_are_right(output, first.token)) return std::nullopt;
  if (auto found = explain_by_growing_factor(output, first)) return found;
  if (auto found = explain_by_softmax(output, first)) return found;
  const bool has_infinity =
      std::ranges::any_of(output.theirs, [](double x) { return std::isinf(x); });
  if (!has_infinity || first.token == 0) return std::nullopt;
  return concat("Its output is right up to token ", first.token,
                " and then holds infinities, which finite inputs give only by overflowing.");
}

}  // namespace retain::detail
