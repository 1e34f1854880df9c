#include "check/checks.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.hpp"
#include "base/names.hpp"
#include "base/strings/counts.hpp"
#include "check/error_measures.hpp"
#include "check/report/format.hpp"

namespace retain::detail {
namespace {

/// A tolerance from which an answer with no right digit might pass.
constexpr double kUselessTolerance = 0.5;
/// What the reference and the runs hold at once, in float32 results.
constexpr Index kResultCopies = 8;
/// Past this many tokens, the checks that repeat a run take only the first kRepeatedTokens.
constexpr Index kMostRepeatedTokens = 4096;
constexpr Index kRepeatedTokens = 1024;

/// Above 1 for a failure, and below 0 for a skip.
double nearness_to_failing(const Check& check) {
  if (check.status == Verdict::skip) return -1;
  if (std::isnan(check.error)) return std::numeric_limits<double>::infinity();
  return check.error == 0 ? 0 : check.error / check.tolerance;
}

void require_checkable(const Case& inputs, const CheckOptions& options) {
  require(options.feed >= 0, "feed must be at least 0, not ", options.feed);
  require(inputs.q.size() > 0, inputs.q.label, " is empty, so there is nothing to check");
  inputs.require_finite();
  require_memory(inputs.spec.shape, inputs.streams(), inputs.tokens(), kResultCopies);
}

void check_repeatedly(const Case& inputs, const Truth& truth, const Runners& runners,
                      const CheckOptions& options, Report& report) {
  check_streaming({*runners.main, inputs, truth, options, report});
  for (const auto& other : runners.others) {
    check_accuracy_briefly({*other, inputs, truth, options, report});
  }
  report.checks.insert(report.checks.end(), runners.absent.begin(), runners.absent.end());
}

/// With no result to judge, it is our own checks that must have had something to go by.
void doubt_our_own(const Trial& trial) {
  const Case& inputs = trial.inputs;
  const auto is_zero = [](const Tensor& tensor) { return peak(tensor.floats()) == 0; };
  const auto is_unjudged = [](const Check& check) {
    return check.name.ends_with(".output") && check.status == Verdict::skip;
  };
  const char* reason = peak(trial.truth.output()) <= kLeastSize ? "The output is all zeros"
                       : inputs.attention && (is_zero(inputs.q) || is_zero(inputs.k))
                           ? "Every score is 0"
                       : std::ranges::any_of(trial.report.checks, is_unjudged)
                           ? "Rounding could account for any output"
                           : nullptr;
  if (reason == nullptr) return;
  doubt(trial.report, concat(reason, ", so the checks prove nothing. ", inputs.better_input()));
}

}  // namespace

void doubt(Report& report, std::string reason) {
  if (!report.diagnosis) report.diagnosis = Diagnosis{.explanation = std::move(reason)};
}

Check judged(std::string name, std::string against, double error, double tolerance) {
  if (tolerance >= kUselessTolerance && error <= tolerance) {
    return skipped(std::move(name), "rounding could account for any result on these inputs");
  }
  return {std::move(name), std::move(against), error <= tolerance ? Verdict::pass : Verdict::fail,
          error, tolerance};
}

Check skipped(std::string name, std::string reason) {
  return {std::move(name), std::move(reason), Verdict::skip, std::nan(""), std::nan("")};
}

void keep_worst(std::vector<Check>& checks, Check check) {
  const auto earlier = std::ranges::find(checks, check.name, &Check::name);
  if (earlier == checks.end()) {
    checks.push_back(std::move(check));
  } else if (nearness_to_failing(check) > nearness_to_failing(*earlier)) {
    *earlier = std::move(check);
  }
}

std::vector<Way> ways_to_run(const Case& inputs, const CheckOptions& options) {
  std::vector<Way> ways;
  if (inputs.attention) ways.push_back({"attention", Form::chunkwise});
  for (const auto& [name, form] : kForms) {
    if (inputs.attention || options.form.value_or(form) != form) continue;
    ways.push_back({std::string(name), form});
  }
  require(!ways.empty(), "form must be parallel, chunkwise or recurrent");
  return ways;
}

Runners::Runners(const CheckOptions& options) : main(make_runner(options)) {
  if (options.backend == Backend::cuda) return;
  for (const CodePath& path : code_paths()) {
    const std::string name(path.name);
    if (!path.supported) {
      absent.push_back(skipped(name, "this processor lacks it"));
    } else if (name != main->name()) {
      others.push_back(make_cpu_runner({options.threads, name}));
    }
  }
  if (options.backend) return;
  try {
    others.push_back(make_cuda_runner());
  } catch (const Error& missing) {
    absent.push_back(skipped("cuda", missing.what()));
  }
}

Report check_case(const Case& inputs, const Runners& runners, const CheckOptions& options) {
  require_checkable(inputs, options);
  Report report = {.subject = concat(inputs.describe(), "; ", runners.main->describe())};
  report.spec = inputs.spec;
  const Truth truth(inputs);
  const Trial trial = {*runners.main, inputs, truth, options, report};

  check_expected(trial);
  if (const auto& reason = truth.runaway()) {
    report.checks.push_back(skipped("forms", "the state runs away on these inputs"));
    if (report.failed()) report.notes.push_back(*reason);
    doubt(report, *reason);
    return report;
  }
  check_accuracy(trial);
  if (inputs.tokens() <= kMostRepeatedTokens && !truth.is_sampled()) {
    check_repeatedly(inputs, truth, runners, options, report);
  } else {
    const Case start =
        inputs.excerpt(0, std::min(kRepeatedTokens, inputs.tokens()), inputs.streams());
    check_repeatedly(start, Truth(start), runners, options, report);
    report.notes.push_back(concat("Splits, causality and the other code paths ran on the first ",
                                  count_of(start.tokens(), "token"), "."));
  }
  check_identities(*runners.main, inputs, options.form.value_or(Form::chunkwise), report);
  if (!inputs.expected && !inputs.expected_state) doubt_our_own(trial);
  blame_ourselves(report);
  return report;
}

void blame_ourselves(Report& report) {
  const auto failure = std::ranges::find(report.checks, Verdict::fail, &Check::status);
  if (failure == report.checks.end() || is_users(*failure)) return;
  report.diagnosis = Diagnosis{
      .explanation =
          "The failure is in retain's own arithmetic. If the products here stay inside float32's "
          "range, 1e-38 to 3e38, that is a fault in retain: please report it with these inputs."};
}

}  // namespace retain::detail
