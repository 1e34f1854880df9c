// Judges somebody else's results.
#include "check/checks.hpp"
#include "check/diagnosis/diagnosis.hpp"

namespace retain::detail {
namespace {

Mismatch compare(const Trial& trial, const Tensor& expected, const std::vector<double>& ours,
                 std::vector<double> term_sizes) {
  return {trial.inputs,
          expected.doubles(),
          ours,
          std::move(term_sizes),
          trial.truth.foreign_tolerance(expected),
          trial.truth.sixteen_bit_tolerance()};
}

void check_output(const Trial& trial) {
  const auto& [runner, inputs, truth, options, report] = trial;
  Mismatch output = compare(trial, *inputs.expected, truth.output(), truth.term_sizes());
  if (truth.is_sampled()) {
    // A wrong row must not slip between the samples.
    const auto exact = make_cpu_runner({.threads = options.threads});
    const std::vector<float> all = run_case(*exact, inputs, Form::chunkwise).output;
    output.ours.assign(all.begin(), all.end());
  }
  report.profiles.push_back(truth.profile("expected", inputs.expected->floats()));
  report.checks.push_back(judged("expected.output",
                                 truth.is_sampled() ? "retain's attention" : kReference,
                                 output.error(), output.tolerance));
  if (report.checks.back().status == Verdict::fail) {
    report.diagnosis = diagnose_output(output);
  } else if (const auto fit = find_hidden_mistake(output)) {
    report.checks.push_back({"expected.best_fit", "the right operator's error over a mistake's",
                             Verdict::fail, fit->gain, kClearlyBetter});
    report.diagnosis = fit->diagnosis;
  }
}

void check_state(const Trial& trial) {
  const auto& [runner, inputs, truth, options, report] = trial;
  const Index rows = std::ssize(truth.state()) / inputs.spec.shape.value_dim;
  const Mismatch state =
      compare(trial, *inputs.expected_state, truth.state(), std::vector(rows, truth.state_floor()));
  report.checks.push_back(judged("expected.state", kReference, state.error(), state.tolerance));
  if (report.checks.back().status == Verdict::fail && !report.diagnosis) {
    report.diagnosis = diagnose_state(state);
  }
}

}  // namespace

void check_expected(const Trial& trial) {
  if (trial.inputs.expected) check_output(trial);
  if (trial.inputs.expected_state) check_state(trial);
}

}  // namespace retain::detail
