#include "check/diagnosis/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "base/strings/counts.hpp"
#include "check/diagnosis/catalogue.hpp"
#include "check/error_measures.hpp"

namespace retain::detail {
namespace {

/// Float32 phases leave this much in many implementations, on top of a gross mistake.
constexpr double kLooseTolerance = 2e-4;
/// A mistake is gross if it explains all but this much of the difference.
constexpr double kLeftByGrossMistake = 1.0 / 25;
/// A state that runs away multiplies its roundings too, and after so many rows 16 bits are no
/// guide.
constexpr Index kRowsBeforeChaos = 12;

/// How far float32's product of a position and θ may be off by the end of the case.
double phase_error(const Case& inputs) {
  if (!inputs.turns()) return 0;
  return (static_cast<double>(inputs.position) + real(inputs.tokens())) * 2 * kFloat32Rounding;
}

/// The first row that fails by itself, or else the first that helps its head to fail.
Place first_wrong(const Mismatch& output) {
  const auto strays = [&](Index lane, Index token) {
    return !(output.departure(lane, token).excess() <= 1);
  };
  if (const std::optional<Place> first = output.first_place(strays)) return *first;
  std::vector<bool> fails(output.lanes());
  for (Index lane = 0; lane < output.lanes(); ++lane) fails[lane] = !output.gauge(lane).passes();
  const auto is_above = [&](Index lane, Index token) {
    return fails[lane] && output.departure(lane, token).mean_square > 1;
  };
  return output.first_place(is_above).value_or(Place{});
}

/// Whether their row is ours times some factor.
bool is_multiple(const Mismatch& output, Index lane, Index token) {
  const std::span<const double> theirs = output.row_of(output.theirs, lane, token);
  const std::span<const double> ours = output.row_of(output.ours, lane, token);
  const double product = std::inner_product(ours.begin(), ours.end(), theirs.begin(), 0.0);
  if (product == 0) return mean_square(theirs) == 0;
  const double factor = mean_square(theirs) * real(std::ssize(theirs)) / product;
  std::vector<double> undone(theirs.begin(), theirs.end());
  for (double& value : undone) value /= factor;
  return Departure(undone, ours, output.row_of(output.allowed, lane, token)).excess() <= 1;
}

/// What can still be said when no mistake fits.
std::string describe_pattern(const Mismatch& output) {
  const Case& inputs = output.inputs;
  const Index rows = output.lanes() * inputs.tokens();
  Index wrong_rows = 0;
  Index wrong_lanes = 0;
  bool are_multiples = inputs.spec.shape.value_dim > 1;
  for (Index lane = 0; lane < output.lanes(); ++lane) {
    if (output.gauge(lane).passes()) continue;
    ++wrong_lanes;
    Index straying = 0;
    Index above = 0;
    for (Index token = 0; token < inputs.tokens(); ++token) {
      are_multiples = are_multiples && is_multiple(output, lane, token);
      const Departure row = output.departure(lane, token);
      straying += row.excess() > 1 ? 1 : 0;
      above += row.mean_square > 1 ? 1 : 0;
    }
    wrong_rows += straying > 0 ? straying : above;
  }

  std::string text =
      concat("No usual mistake reproduces its output. It is wrong in ", format_count(wrong_rows),
             " of ", count_of(rows, "row"), ", and in ", format_count(wrong_lanes),
             " of the streams' ", count_of(output.lanes(), "head"), ".");
  if (are_multiples && 2 * wrong_rows > rows) {
    text +=
        " Each row is the right one times a factor of its own, as after a normaliser; a per-head "
        "norm would hide that.";
  }
  if (output.plain_gauge().error <= std::min(phase_error(inputs), kWidestTolerance)) {
    text += " Computing position × θ in float32 can put it this far off at these positions.";
  }
  if (inputs.spec.shape.heads > inputs.tokens()) {
    text += " There are more heads than tokens: are the tensors [B, T, H, D]?";
  }
  return text;
}

std::string describe_lost_rows(const Case& inputs) {
  return concat(
      "Its output is not finite everywhere, and no usual overflow gives that pattern. Try fewer "
      "tokens, for which it may stay finite.",
      inputs.beta ? " A delta rule overflows if k does not have unit length." : "",
      inputs.g ? " A port that takes g for a factor gets NaN from its logarithm." : "");
}

/// A port's sums of gates may round in any order, so this goes by where and how large the errors
/// are.
std::optional<Diagnosis> find_cancelling_gates(const Mismatch& output, const Truth& truth,
                                               const Place& first) {
  const Case& inputs = output.inputs;
  if (!inputs.g || !output.ends.empty()) return std::nullopt;
  const std::vector<float> gates = inputs.g->floats();
  const Index channels = inputs.spec.gate_dim();
  // What float32 loses of the steepest gate up to a token.
  const auto lost = [&](Index lane, Index token) {
    const auto row = std::span(gates).subspan(lane * inputs.tokens() * channels);
    return 2 * kFloat32Rounding * peak(row.first((token + 1) * channels));
  };
  double most = 0;
  for (Index lane = 0; lane < output.lanes(); ++lane) {
    if (output.gauge(lane).passes()) continue;
    Index token = 0;
    while (token + 1 < inputs.tokens() && output.departure(lane, token).excess() <= 1) ++token;
    if (lost(lane, token) <= output.precision.unit(token)) return std::nullopt;
    most = std::max(most, lost(lane, inputs.tokens() - 1));
  }
  if (most == 0 || most > kWidestTolerance) return std::nullopt;
  Mismatch loose = output;
  loose.precision = output.precision.loosened_to(2 * most);
  loose.allowed = output_allowance(inputs, truth, output.ours, loose.precision);
  if (!loose.gauge().passes()) return std::nullopt;
  return Diagnosis{first, "gate_sum",
                   concat("It goes wrong only after steep gates, and by as much as running sums of "
                          "those cancel in float32. ",
                          kSumGatesApart)};
}

/// For an output that has lost no rows, or is cut off before them.
Diagnosis diagnose_finite(const Mismatch& output, const Truth& truth, const ShowShare& show) {
  // Results that were computed in 16 bits are often saved in 32.
  Mismatch lenient = output;
  const DType narrow = hidden_type(output.theirs).value_or(DType::f32);
  const bool was_widened = narrow != DType::f32 && !output.precision.is_narrow();
  if (was_widened) {
    lenient.precision = Precision(output.inputs, narrow);
    lenient.allowed = output_allowance(output.inputs, truth, output.ours, lenient.precision);
    if (!output.ends.empty()) lenient.cut_off();
  }
  const bool is_only_narrow = lenient.gauge().passes();
  const Place first = first_wrong(is_only_narrow ? output : lenient);
  if (peak(output.theirs) == 0) return {first, "unknown", "Its output is all zeros."};

  const double error = output.plain_gauge().error;
  lenient.precision = lenient.precision.loosened_to(
      std::min(std::max(kLooseTolerance, phase_error(output.inputs)), error * kLeftByGrossMistake));
  if (const auto found = find_one_mistake(lenient, first, show)) return *found;
  if (was_widened && is_only_narrow && error <= kWidestTolerance) {
    return {first, "rounding",
            concat("Every value in its output is a ", name_of(narrow),
                   " number, and they are right to ", format_number(error, 'e', 1),
                   ", which is usual for that type. Save it in that type to have it judged so.")};
  }
  Diagnosis found = find_several_mistakes(lenient, first, show);
  if (!found.causes.empty()) return found;
  if (const auto cancelling = find_cancelling_gates(output, truth, first)) return *cancelling;
  found.explanation.insert(0, describe_pattern(is_only_narrow ? output : lenient));
  found.explanation += ask_for_gates(output.inputs);
  return found;
}

}  // namespace

std::string ask_for_gates(const Case& inputs) {
  if (inputs.attention) return "";
  return concat(inputs.g ? "" : " If the port has a gate, save that as g.",
                inputs.beta ? "" : " If the port has the delta rule, save its β as beta.");
}

Diagnosis diagnose_output(const Mismatch& output, const Truth& truth, const ShowShare& show) {
  const bool has_lost_rows = !is_finite(output.theirs);
  const auto overflow = has_lost_rows ? explain_overflow(output) : std::nullopt;
  // The textbook's overflow spoils the rows before it, so those show no other mistake.
  if (overflow && !output.inputs.g) return {first_wrong(output), "overflow", *overflow};
  Mismatch kept = output.without_lost_rows();
  if (kept.ends.empty()) return diagnose_finite(output, truth, show);

  // A mistake that makes the state grow shows in the rows before it overflows.
  const auto is_huge = [most = runaway_size(output.inputs)](double x) {
    return std::isfinite(x) && std::abs(x) > most;
  };
  const bool runs_away = std::ranges::any_of(output.theirs, is_huge);
  if (runs_away && output.precision.is_narrow()) {
    const Index most = first_wrong(kept).token + kRowsBeforeChaos;
    for (Index& end : kept.ends) end = std::min(end, most);
    kept.cut_off();
  }
  Diagnosis found = kept.gauge().passes() ? Diagnosis{} : diagnose_finite(kept, truth, show);
  if (found.causes.empty() && overflow) return {first_wrong(output), "overflow", *overflow};
  if (found.causes.empty()) {
    return {first_wrong(output), "unknown",
            (has_lost_rows ? describe_lost_rows(output.inputs) : describe_pattern(output)) +
                ask_for_gates(output.inputs)};
  }
  found.explanation += " That is on the rows before an output runs away or stops being finite.";
  if (!has_lost_rows || runs_away) return found;
  if (const auto pattern = explain_lost_rows(output)) {
    found.causes.emplace_back("overflow");
    found.explanation += " " + *pattern;
  }
  return found;
}

}  // namespace retain::detail
