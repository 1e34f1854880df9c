// Judges somebody else's results.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.hpp"
#include "check/checks.hpp"
#include "check/diagnosis/diagnosis.hpp"
#include "check/error_measures.hpp"
#include "reference/attention.hpp"

namespace retain::detail {
namespace {

constexpr double kLargestFloat16 = 65504;

Precision precision_of(const Case& inputs, const Tensor& result) {
  return {inputs, result.dtype().value_or(DType::f32)};
}

/// Whether it is right wherever it is finite, and the right result does not fit its type.
bool is_out_of_range(Mismatch result, const Tensor& stored) {
  if (stored.dtype() != DType::f16 || is_finite(result.theirs)) return false;
  if (peak(result.ours) + kStrayOfValue * peak(result.allowed) < kLargestFloat16) return false;
  for (std::size_t i = 0; i < result.theirs.size(); ++i) {
    if (!std::isfinite(result.theirs[i])) result.theirs[i] = result.ours[i];
  }
  return result.gauge().passes();
}

bool has_idle_mask(const Case& inputs) {
  if (!inputs.attention || inputs.attention->mask == Mask::causal) return false;
  const Index last = inputs.tokens() - 1;
  const Index to_first_unkept = std::max<Index>(0, last - inputs.attention->keep);
  return std::cmp_greater_equal(reference::lookback(*inputs.attention, inputs.position + last),
                                to_first_unkept);
}

/// Why a result that has not failed proves nothing, if that shows without trying mistakes.
std::optional<std::string> find_plain_doubt(const Mismatch& result, const char* name) {
  if (has_idle_mask(result.inputs)) {
    return "In so few tokens the mask hides no key, so a port without it gives the same output. "
           "More tokens than it lets a query see would tell, or a smaller block.";
  }
  const Index heads = result.inputs.spec.shape.heads;
  for (Index head = 0; head < heads; ++head) {
    double largest = 0;
    for (Index lane = head; lane < result.lanes(); lane += heads) {
      largest = peak(result.lane_of(result.ours, lane), largest);
    }
    if (largest > kLeastSize) continue;
    return concat("The right ", name, " of head ", head, " is all zeros, as a wrong one would be. ",
                  result.inputs.better_input());
  }
  if (const Gauge plain = result.plain_gauge(); !plain.passes()) {
    return concat("Your ", name, " is off by ", format_number(plain.error, 'g', 2),
                  " of its size, but on this input rounding in ", name_of(result.precision.type()),
                  " can do as much. ", result.inputs.better_input());
  }
  return std::nullopt;
}

void add_doubt(Report& report, const std::string& name, std::string reason) {
  report.checks.push_back(skipped(name, kProvesNothing));
  doubt(report, std::move(reason));
}

/// The first failure is the one that is explained, and a failure counts before a doubt.
template <class Diagnose>
void add_failure(Report& report, Check check, const Diagnose& diagnose) {
  if (!report.failed()) report.diagnosis = diagnose();
  report.checks.push_back(std::move(check));
}

/// Adds the check unless the result is within its tolerance, and says whether it is.
template <class Diagnose>
bool is_within_tolerance(const Mismatch& result, const Tensor& stored, const std::string& name,
                         const char* against, const Diagnose& diagnose, Report& report) {
  const Gauge gauge = result.gauge();
  if (gauge.passes()) return true;
  if (is_out_of_range(result, stored)) {
    add_doubt(report, name,
              concat("The right result reaches ", format_number(peak(result.ours), 'g', 3),
                     ", which float16 cannot hold. ", result.inputs.better_input()));
  } else {
    add_failure(report, {name, against, Verdict::fail, gauge.error, gauge.tolerance},
                [&] { return diagnose(result); });
  }
  return false;
}

/// Shows the tighter of the two limits that a pass has met.
Check passing(const Mismatch& result, std::string name, const char* against) {
  const Gauge gauge = result.gauge();
  const Gauge shown = gauge.tolerance > kWidestTolerance ? result.plain_gauge() : gauge;
  return {std::move(name), against, Verdict::pass, shown.error, shown.tolerance};
}

std::vector<double> right_output(const Trial& trial) {
  if (!trial.truth.is_sampled()) return trial.truth.output();
  // A wrong row must not slip between the samples.
  const auto exact = make_cpu_runner({.threads = trial.options.threads});
  const std::vector<float> all = run_case(*exact, trial.inputs, Form::chunkwise).output;
  return {all.begin(), all.end()};
}

void check_output(const Trial& trial) {
  const auto& [runner, inputs, truth, options, report] = trial;
  const std::string name = "expected.output";
  const char* against = truth.is_sampled() ? "retain's attention" : kReference;
  const Tensor& stored = *inputs.expected;
  Mismatch output = {inputs, precision_of(inputs, stored), stored.doubles(), right_output(trial),
                     truth.term_sizes()};
  output.allowed = output_allowance(inputs, truth, output.ours, output.precision);
  report.profiles.push_back(truth.profile("expected", stored.floats()));
  const auto diagnose = [&](const Mismatch& wrong) {
    const ShowShare& show = trial.options.on_diagnosis;
    Diagnosis found = diagnose_output(wrong, trial.truth, show);
    if (show) show(1);
    return found;
  };
  if (truth.runaway()) {
    if (is_within_tolerance(output.without_lost_rows(), stored, name, against, diagnose, report)) {
      add_doubt(report, name, *truth.runaway());
    }
    return;
  }
  if (!is_within_tolerance(output, stored, name, against, diagnose, report)) return;

  const Screening found = screen(output);
  if (found.mistake) {
    report.checks.push_back(skipped(name, "it is within the tolerance, but a mistake fits better"));
    add_failure(report,
                {"expected.best_fit", "the right operator's error over a mistake's", Verdict::fail,
                 found.gain, kBetterFit},
                [&] { return *found.mistake; });
  } else if (const auto reason = find_plain_doubt(output, "output"); reason || found.doubt) {
    add_doubt(report, name, reason ? *reason : *found.doubt);
  } else {
    report.checks.push_back(passing(output, name, against));
    report.notes.insert(report.notes.end(), found.notes.begin(), found.notes.end());
    if (inputs.tokens() == 1 && inputs.initial_state.empty()) {
      report.notes.emplace_back("One token with no past shows no decay, rotation or mask.");
    }
  }
}

void check_state(const Trial& trial) {
  const auto& [runner, inputs, truth, options, report] = trial;
  const std::string name = "expected.state";
  const Tensor& stored = *inputs.expected_state;
  const Index rows = std::ssize(truth.state()) / inputs.spec.shape.value_dim;
  Mismatch state = {inputs, precision_of(inputs, stored), stored.doubles(), truth.state(),
                    std::vector(rows, truth.state_floor())};
  state.allowed = state_allowance(inputs, state.precision);
  if (!is_within_tolerance(state, stored, name, kReference, diagnose_state, report)) return;
  if (const auto reason = find_plain_doubt(state, "final state")) {
    add_doubt(report, name, *reason);
  } else {
    report.checks.push_back(passing(state, name, kReference));
  }
}

}  // namespace

void check_expected(const Trial& trial) {
  if (trial.inputs.expected) check_output(trial);
  if (trial.inputs.expected_state && !trial.truth.runaway()) check_state(trial);
  std::optional<Diagnosis>& found = trial.report.diagnosis;
  if (found && found->causes.empty() && found->cause != Diagnosis().cause) {
    found->causes = {found->cause};
  }
}

}  // namespace retain::detail
