// Holds the operators to the float64 reference.
#include <algorithm>

#include "base/fail.hpp"
#include "base/strings/counts.hpp"
#include "check/checks.hpp"
#include "check/error_measures.hpp"

namespace retain::detail {
namespace {

/// The parallel form takes time T² in one call, so past this length it gets shorter ones.
constexpr Index kLongestParallelCall = 4096;
constexpr Index kShortParallelCall = 1024;

Index feed_for(const Trial& trial, Form form) {
  const Index feed = trial.options.feed;
  const bool is_too_long = (feed == 0 ? trial.inputs.tokens() : feed) > kLongestParallelCall &&
                           trial.inputs.tokens() > kLongestParallelCall;
  return form == Form::parallel && is_too_long ? kShortParallelCall : feed;
}

/// Computes only the outputs that the truth has.
Outcome run_rows(const Trial& trial, Form form) {
  const Index feed = feed_for(trial, form);
  if (!trial.truth.is_sampled()) return run_case(trial.runner, trial.inputs, form, feed);
  const std::vector<Index>& rows = trial.truth.rows();
  const auto run = trial.runner.start(trial.inputs);
  for (Index done = 0, next = 0; next < std::ssize(rows);) {
    const Index first = rows[next];
    Index count = 1;
    for (++next; next < std::ssize(rows) && rows[next] == first + count && count != feed; ++next) {
      ++count;
    }
    run->skip(done, first - done, form);
    run->advance(first, count, form);
    done = first + count;
  }
  return {run->output(), run->final_state()};
}

}  // namespace

void check_accuracy(const Trial& trial) {
  const auto& [runner, inputs, truth, options, report] = trial;
  struct Finished {
    std::string name;
    std::vector<float> output;
    double tolerance;
  };
  std::vector<Finished> finished;
  std::vector<Check> agreements;
  for (const auto& [name, form] : ways_to_run(inputs, options)) {
    const Index feed = feed_for(trial, form);
    const double tolerance = truth.tolerance(runner, form, feed);
    Outcome outcome = run_rows(trial, form);
    report.profiles.push_back(truth.profile(name, outcome.output));
    report.checks.push_back(
        judged(name + ".output", kReference, truth.output_error(outcome.output), tolerance));
    if (!inputs.attention) {
      report.checks.push_back(
          judged(name + ".state", kReference, truth.state_error(outcome.state), tolerance));
    }
    for (const Finished& other : finished) {
      agreements.push_back(
          judged(concat(name, ".vs_", other.name), other.name + " form",
                 relative_error(outcome.output, other.output, truth.output_floor()),
                 std::max(tolerance, other.tolerance)));
    }
    finished.push_back({name, std::move(outcome.output), tolerance});
    if (feed != options.feed) {
      report.notes.push_back(
          concat("The parallel form took ", count_of(feed, "token"), " in each call."));
    }
  }
  report.checks.insert(report.checks.end(), agreements.begin(), agreements.end());
  if (truth.is_sampled()) {
    report.notes.push_back(
        concat("The reference was computed for sampled rows: ", truth.rows().size(), " of ",
               count_of(inputs.tokens(), "token"), ", each against all its keys."));
  }
}

void check_accuracy_briefly(const Trial& trial) {
  const auto& [runner, inputs, truth, options, report] = trial;
  for (const auto& [way, form] : ways_to_run(inputs, options)) {
    const Outcome outcome = run_rows(trial, form);
    const std::string name = concat(runner.name(), ".", way);
    const std::string against = concat(kReference, inputs.attention ? "" : ", output and state");
    for (const double error :
         {truth.output_error(outcome.output), truth.state_error(outcome.state)}) {
      keep_worst(report.checks,
                 judged(name, against, error, truth.tolerance(runner, form, options.feed)));
    }
  }
}

}  // namespace retain::detail
