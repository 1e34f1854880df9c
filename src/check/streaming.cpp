// Checks that it does not matter how a stream is cut, and that the future cannot touch the past.
#include <algorithm>
#include <array>
#include <cmath>

#include "check/checks.hpp"
#include "check/error_measures.hpp"

namespace retain::detail {
namespace {

/// Lengths of calls that fall on no grid: empty, single, short, and longer than any tile.
constexpr std::array<Index, 9> kRaggedCalls = {1, 0, 2, 13, 1, 16, 5, 67, 31};
/// A kernel may treat steep gates in another way, which must not reach back to earlier tokens.
constexpr float kSteeperGate = 1e4F;
/// Each form follows each other.
constexpr std::array kRelay = {Form::parallel,  Form::chunkwise, Form::recurrent, Form::parallel,
                               Form::recurrent, Form::chunkwise, Form::parallel};

Outcome run_ragged(const Trial& trial, Form form) {
  const auto run = trial.runner.start(trial.inputs);
  for (Index first = 0, call = 0; first < trial.inputs.tokens(); ++call) {
    const Index count =
        std::min(kRaggedCalls[call % kRaggedCalls.size()], trial.inputs.tokens() - first);
    run->advance(first, count, form);
    first += count;
  }
  return {run->output(), run->final_state()};
}

void hold_to_reference(const Trial& trial, const std::string& name, const Outcome& outcome,
                       double tolerance) {
  for (const double error :
       {trial.truth.output_error(outcome.output), trial.truth.state_error(outcome.state)}) {
    keep_worst(trial.report.checks, judged(name, kReference, error, tolerance));
  }
}

void check_splits(const Trial& trial, const Way& way, const Outcome& whole) {
  const std::string name = way.name + ".any_split";
  if (way.form != Form::chunkwise || trial.runner.rounds_operands(trial.inputs)) {
    hold_to_reference(trial, name, run_ragged(trial, way.form),
                      trial.truth.tolerance(trial.runner, way.form, 1));
    return;
  }
  for (const Outcome& cut :
       {run_ragged(trial, way.form), run_case(trial.runner, trial.inputs, way.form, 1)}) {
    for (const double error :
         {peak_error(cut.output, whole.output), peak_error(cut.state, whole.state)}) {
      keep_worst(trial.report.checks, judged(name, "itself in one call, to the bit", error, 0));
    }
  }
}

void check_handover(const Trial& trial) {
  const Index tokens = trial.inputs.tokens();
  const Index legs = std::ssize(kRelay);
  if (tokens < legs) {
    trial.report.checks.push_back(skipped("forms.handover", "there are too few tokens"));
    return;
  }
  const auto run = trial.runner.start(trial.inputs);
  for (Index leg = 0; leg < legs; ++leg) {
    const Index first = leg * tokens / legs;
    run->advance(first, (leg + 1) * tokens / legs - first, kRelay[leg]);
  }
  hold_to_reference(trial, "forms.handover", {run->output(), run->final_state()},
                    trial.truth.tolerance(trial.runner, Form::recurrent));
}

void check_causality(const Trial& trial, const Way& way, const Outcome& whole) {
  const std::string name = way.name + ".causality";
  const Index tokens = trial.inputs.tokens();
  if (tokens < 2) {
    trial.report.checks.push_back(skipped(name, "one token has no future"));
    return;
  }
  // Odd, so that the change starts inside a chunk.
  const Index present = std::min(tokens - 1, (2 * tokens / 3) | 1);
  const bool takes_nan = !trial.runner.rounds_operands(trial.inputs);
  Case changed = trial.inputs;
  for (Tensor* input : {&changed.q, &changed.k, &changed.v}) {
    *input = change_tokens(*input, present, tokens, takes_nan ? NAN : -0.5F);
  }
  if (changed.g) changed.g = change_tokens(*changed.g, present, tokens, kSteeperGate);
  if (changed.beta) changed.beta = change_tokens(*changed.beta, present, tokens, 0.5F);
  const Dims dims = changed.output_dims();
  const std::vector<float> output = run_case(trial.runner, changed, way.form).output;
  trial.report.checks.push_back(judged(
      name, takes_nan ? "itself, with a future of NaN" : "itself, with another future",
      peak_error(tokens_of(output, dims, 0, present), tokens_of(whole.output, dims, 0, present)),
      0));
}

}  // namespace

void check_streaming(const Trial& trial) {
  for (const Way& way : ways_to_run(trial.inputs, trial.options)) {
    const Outcome whole = run_case(trial.runner, trial.inputs, way.form);
    check_splits(trial, way, whole);
    check_causality(trial, way, whole);
  }
  if (!trial.inputs.attention && !trial.options.form) check_handover(trial);
}

}  // namespace retain::detail
