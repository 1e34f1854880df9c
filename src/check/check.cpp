#include "check/check.hpp"

#include <algorithm>
#include <cmath>

#include "check/case_run.hpp"
#include "check/error_measures.hpp"
#include "core/fail.hpp"
#include "cpu/kernels.hpp"
#include "reference/retention.hpp"

namespace retain::detail {
namespace {

constexpr double kFloat32Tolerance = 1e-5;
constexpr double kTokensAtThatTolerance = 4096;
constexpr double kFloat32Rounding = 0x1p-24;
constexpr double kForeignTolerance = 2e-5;
constexpr double kSixteenBitTolerance = 1e-2;
/// Sums that end up below this have lost terms to the flushing of subnormals.
constexpr double kLeastSize = 0x1p-90;
/// What the reference and the runs hold at once, in float32 results.
constexpr Index kResultCopies = 7;
constexpr const char* kReference = "float64 reference";

/// Over how many tokens rounding can build up: min(T, 1/(1 − λ)) for the slowest pair.
double memory_length(const Case& inputs) {
  const double leak = std::abs(std::expm1(std::ranges::max(inputs.op.spec().log_decay)));
  const auto tokens = static_cast<double>(inputs.tokens());
  return leak * tokens > 1 ? 1 / leak : tokens;
}

double tolerance_of(const Case& inputs, Form form, Index feed) {
  const double memory = memory_length(inputs);
  const double zero_mean =
      kFloat32Tolerance * std::sqrt(std::max(1.0, memory / kTokensAtThatTolerance));
  if (inputs.is_zero_mean) return zero_mean;
  // On input of one sign, the roundings of the state's updates add up and do not cancel.
  Index tokens_per_update = form == Form::recurrent ? 1 : cpu::kChunk;
  if (form == Form::parallel && feed > 0) tokens_per_update = std::min(feed, tokens_per_update);
  return std::max(zero_mean, memory / static_cast<double>(tokens_per_update) * kFloat32Rounding);
}

/// The size that the entries of a result would have if their terms did not cancel.
double floor_of(const Case& inputs, double energy, std::size_t count) {
  return std::max(kLeastSize,
                  inputs.is_zero_mean ? 0 : std::sqrt(energy / static_cast<double>(count)));
}

void require_finite(const std::string& label, const Dims& dims, const std::vector<float>& values) {
  const auto bad =
      std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
  if (bad == values.end()) return;
  Dims place(dims.size());
  Index rest = bad - values.begin();
  for (std::size_t axis = dims.size(); axis-- > 0; rest /= dims[axis]) {
    place[axis] = rest % dims[axis];
  }
  fail(label, " is ", *bad, " at ", to_string(place), "; only finite inputs can be checked");
}

reference::Result run_reference(const Case& inputs) {
  reference::Result all;
  for (Index stream = 0; stream < inputs.streams(); ++stream) {
    const reference::Result one = reference::retention(
        inputs.op.spec(),
        {Case::view(inputs.q, stream), Case::view(inputs.k, stream), Case::view(inputs.v, stream),
         inputs.position, inputs.initial_matrix(stream)});
    all.output.insert(all.output.end(), one.output.begin(), one.output.end());
    all.matrix.insert(all.matrix.end(), one.matrix.begin(), one.matrix.end());
    all.output_energy += one.output_energy;
    all.matrix_energy += one.matrix_energy;
  }
  return all;
}

Check judge_expected(const char* name, const Tensor& expected, const std::vector<double>& truth,
                     double floor, const Case& inputs) {
  const auto is_narrow = [](const Tensor& tensor) { return element_bytes(tensor.type) == 2; };
  const bool any_narrow =
      is_narrow(expected) || is_narrow(inputs.q) || is_narrow(inputs.k) || is_narrow(inputs.v);
  const double tolerance = std::max(any_narrow ? kSixteenBitTolerance : kForeignTolerance,
                                    tolerance_of(inputs, Form::recurrent, 0));
  return {name, kReference, peak_error(expected.doubles(), truth, floor), tolerance};
}

}  // namespace

std::vector<Check> check(Context& context, const Case& inputs, const CheckOptions& options) {
  require(inputs.q.size() > 0, inputs.q.label, " is empty, so there is nothing to check");
  for (const Tensor* input : {&inputs.q, &inputs.k, &inputs.v}) {
    require_finite(input->label, input->dims, input->floats());
  }
  require_finite("initial_state", inputs.state_dims(), inputs.initial_state);
  require_memory(inputs.op.spec().shape, inputs.streams(), inputs.tokens(), kResultCopies);
  const reference::Result truth = run_reference(inputs);
  const double output_floor = floor_of(inputs, truth.output_energy, truth.output.size());
  const double state_floor = floor_of(inputs, truth.matrix_energy, truth.matrix.size());

  struct Finished {
    std::string name;
    std::vector<float> output;
    double tolerance;
  };
  std::vector<Finished> finished;
  std::vector<Check> checks;
  std::vector<Check> agreements;
  for (const auto& [label, form] : kForms) {
    if (options.form && options.form != form) continue;
    const std::string name(label);
    const double tolerance = tolerance_of(inputs, form, options.feed);
    CaseRun run(inputs);
    run.run(context, form, options.feed);
    checks.push_back({name + ".output", kReference,
                      relative_error(run.output(), truth.output, output_floor), tolerance});
    checks.push_back({name + ".state", kReference,
                      relative_error(run.final_state(), truth.matrix, state_floor), tolerance});

    for (const Finished& other : finished) {
      agreements.push_back({name + ".vs_" + other.name, other.name + " form",
                            relative_error(run.output(), other.output, output_floor),
                            std::max(tolerance, other.tolerance)});
    }
    finished.push_back({name, run.output(), tolerance});

    if (form == Form::chunkwise) {
      CaseRun recut(inputs);
      recut.run(context, form, options.feed == 1 ? 0 : 1);
      checks.push_back({name + ".any_split",
                        options.feed == 1 ? "itself, in one call" : "itself, token by token",
                        peak_error(recut.output(), run.output()), 0});
    }
  }
  checks.insert(checks.end(), agreements.begin(), agreements.end());
  if (inputs.expected) {
    checks.push_back(
        judge_expected("expected.output", *inputs.expected, truth.output, output_floor, inputs));
  }
  if (inputs.expected_state) {
    checks.push_back(judge_expected("expected.state", *inputs.expected_state, truth.matrix,
                                    state_floor, inputs));
  }
  return checks;
}

}  // namespace retain::detail
