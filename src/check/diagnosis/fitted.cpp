#include "check/diagnosis/fitted.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "check/decay_parts.hpp"

namespace retain::detail {
namespace {

constexpr int kMostSteps = 12;
constexpr int kMostHalvings = 4;
/// A step that leaves more than this of the squares is the last.
constexpr double kStalled = 0.97;
/// A fit that leaves more than this of the squares has found nothing.
constexpr double kLeftByFit = 0.6;
constexpr double kDerivativeStep = 1e-7;
constexpr Index kMostNamedHeads = 8;

/// Finds by Gauss and Newton's method the x for which `variant_at(x)` is nearest to their output,
/// starting from 0. Nothing if that is hardly nearer, or moves no row by `least_effect`.
template <class VariantAt>
std::optional<double> fit_one(const Mismatch& output, std::span<const Sample::Lane> lanes,
                              std::span<const Index> tokens, double least_effect,
                              const VariantAt& variant_at) {
  const auto left_by = [&](double x) {
    const Variant variant = variant_at(x);
    std::vector<double> left;
    for (const Sample::Lane& lane : lanes) {
      Imitation imitation(output.inputs, variant, lane.index);
      for (std::size_t i = 0; i < tokens.size(); ++i) {
        const std::span<const double> theirs = output.row_of(output.theirs, lane.index, tokens[i]);
        const std::vector<double> row = imitation.output(tokens[i]);
        const double unit = std::sqrt(mean_square(lane.rows[i].allowed));
        for (std::size_t c = 0; c < row.size(); ++c) left.push_back((theirs[c] - row[c]) / unit);
      }
    }
    return left;
  };
  if (lanes.empty()) return std::nullopt;
  const std::vector<double> start = left_by(0);
  std::vector<double> left = start;
  double x = 0;
  for (int steps = 0; steps < kMostSteps; ++steps) {
    std::vector<double> slope = left_by(x + kDerivativeStep);
    for (std::size_t i = 0; i < slope.size(); ++i)
      slope[i] = (left[i] - slope[i]) / kDerivativeStep;
    const double along =
        std::inner_product(slope.begin(), slope.end(), left.begin(), 0.0) / real(std::ssize(slope));
    const double before = mean_square(left);
    double step = along / mean_square(slope);
    if (!(step * along > (1 - kStalled) * before)) break;
    for (int halvings = 0; halvings < kMostHalvings; ++halvings, step /= 2) {
      std::vector<double> next = left_by(x + step);
      if (!(mean_square(next) < before)) continue;
      left = std::move(next);
      x += step;
      break;
    }
    if (!(mean_square(left) < kStalled * before)) break;
  }
  const auto channels = static_cast<std::size_t>(output.inputs.spec.shape.value_dim);
  double effect = 0;
  for (std::size_t i = 0; i < left.size(); i += channels) {
    effect = std::max(effect, mean_square_distance(std::span(left).subspan(i, channels),
                                                   std::span(start).subspan(i, channels)));
  }
  const bool has_found =
      mean_square(left) < kLeftByFit * mean_square(start) && std::sqrt(effect) >= least_effect;
  return has_found ? std::optional(x) : std::nullopt;
}

std::optional<Mistake> fit_gammas(const Mismatch& output, const Sample& sample) {
  const Case& inputs = output.inputs;
  const Index pairs = inputs.spec.shape.key_dim / 2;
  const auto shifted = [&](Variant variant, Index head, double shift) {
    for (Index pair = 0; pair < pairs; ++pair) variant.spec.log_decay[head * pairs + pair] += shift;
    return variant;
  };
  Mistake mistake = {"gamma", "", Variant::right(inputs)};
  std::string heads;
  std::string example;
  for (Index head = 0, found = 0; head < inputs.spec.shape.heads; ++head) {
    const std::optional<double> shift =
        fit_one(output, sample.lanes_of(head), sample.tokens(), kSharedRounding,
                [&](double x) { return shifted(mistake.variant, head, x); });
    if (!shift) continue;
    mistake.variant = shifted(mistake.variant, head, *shift);
    if (++found <= kMostNamedHeads) heads += concat(found == 1 ? "" : ", ", head);
    if (found == kMostNamedHeads + 1) heads += " and more";
    if (found > 1) continue;
    const double own = DecayParts(inputs.spec).log_gamma[head];
    example = concat("In head ", head, " it is ", format_number(std::exp(own + *shift), 'f', 6),
                     ", where the case has ", format_number(std::exp(own), 'f', 6), ".");
  }
  if (heads.empty()) return std::nullopt;
  mistake.description = concat("Its γ differs at least in these heads: ", heads, ". ", example);
  return mistake;
}

}  // namespace

std::optional<Mistake> fit_scale(const Mismatch& output, std::span<const Sample::Lane> lanes,
                                 std::span<const Index> tokens, const Variant& base) {
  const double own = *base.spec.scale;
  const auto scaled = [&](double x) {
    Variant variant = base;
    variant.spec.scale = own * (1 + x);
    return variant;
  };
  const std::optional<double> change = fit_one(output, lanes, tokens, 0, scaled);
  // Its root may be rounded once for q and once for k.
  if (!change || std::abs(*change) <= 2 * rounding_of(output.precision.type())) return std::nullopt;
  return Mistake{"scale",
                 concat("Its scale is ", own * (1 + *change), ", where the case has ", own, "."),
                 scaled(*change)};
}

std::vector<Mistake> fitted_mistakes(const Mismatch& output, const Sample& sample) {
  std::vector<Mistake> mistakes;
  const Variant right = Variant::right(output.inputs);
  if (auto found = fit_scale(output, sample.lanes(), sample.tokens(), right)) {
    mistakes.push_back(std::move(*found));
  }
  if (output.inputs.attention) return mistakes;
  if (auto found = fit_gammas(output, sample)) mistakes.push_back(std::move(*found));
  return mistakes;
}

}  // namespace retain::detail
