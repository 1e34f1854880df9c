// Judges somebody else's results.
#include "check/checks.hpp"
#include "check/diagnosis/diagnosis.hpp"
#include "check/error_measures.hpp"

namespace retain::detail {
namespace {

Mismatch compare_output(const Trial& trial) {
  const auto& [runner, inputs, truth, options, report] = trial;
  Mismatch result = {inputs, inputs.expected->doubles(), truth.output(), truth.output_floor(),
                     truth.foreign_tolerance(*inputs.expected)};
  if (truth.is_sampled()) {
    // A wrong row must not slip between the samples.
    const auto exact = make_cpu_runner({.threads = options.threads});
    const std::vector<float> output = run_case(*exact, inputs, Form::chunkwise).output;
    result.ours.assign(output.begin(), output.end());
  }
  return result;
}

}  // namespace

void check_expected(const Trial& trial) {
  const auto& [runner, inputs, truth, options, report] = trial;
  if (inputs.expected) {
    const Mismatch output = compare_output(trial);
    report.profiles.push_back(truth.profile("expected", inputs.expected->floats()));
    report.checks.push_back(judged("expected.output",
                                   truth.is_sampled() ? "retain's attention" : kReference,
                                   output.error(), output.tolerance));
    if (report.checks.back().status == Verdict::fail) report.diagnosis = diagnose_output(output);
  }
  if (inputs.expected_state) {
    const Mismatch state = {inputs, inputs.expected_state->doubles(), truth.state(),
                            truth.state_floor(), truth.foreign_tolerance(*inputs.expected_state)};
    report.checks.push_back(judged("expected.state", kReference, state.error(), state.tolerance));
    if (report.checks.back().status == Verdict::fail && !report.diagnosis) {
      report.diagnosis = diagnose_state(state);
    }
  }
}

}  // namespace retain::detail
