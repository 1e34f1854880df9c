// The tolerances. Rounding builds up over M tokens, which is min(T, 1/(1 − λ)) for retention's
// slowest pair, or the keys in sight for attention.
//
// - A form, on zero-mean input: 1e-5 · √max(1, M/4096), as roundings of 2⁻²⁴ add as a random walk.
// - On a case file: at least 2⁻²⁴ for each update of the state in M tokens, since on input of one
//   sign they add up.
// - Attention: the first times max(1, σ·√Dk/32), where σ is the root-sum-square of a score's terms,
//   since an error in a score is a relative error in its weight.
// - CUDA's 16-bit operands: 1e-2, for attention times max(1, σ/2). Four roundings to bfloat16 give
//   about 3e-3. With gates or qk_heads, each operand comes in two parts, which leaves 1e-4.
// - A model's logits: 1e-4 of the largest, which is ten layers' worth. With q8 or q4, CUDA may
//   differ from the CPU by 0.1, since a last bit can become a whole 8-bit step.
//
// Rounding goes by the terms of a sum, which may cancel. So for a case file the divisor is at least
// their root-sum-square. A check whose tolerance reaches ½ proves nothing, and is skipped.
#include "check/truth.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/memory.hpp"
#include "check/error_measures.hpp"
#include "check/gated_case.hpp"
#include "cpu/attention/attention.hpp"
#include "ops/spec.hpp"
#include "reference/attention.hpp"

namespace retain::detail {
namespace {

constexpr double kSixteenBitTolerance = 1e-2;
constexpr double kSplitTolerance = 1e-4;
/// About two seconds of float64 multiply-adds.
constexpr double kAffordableWork = 2e9;
/// Fewer rows of random input may all cancel by chance.
constexpr Index kRowsThatAverageOut = 64;
constexpr Index kSampledRuns = 6;
constexpr Index kProfilePoints = 256;

double floor_of(const Case& inputs, double energy, std::size_t count) {
  const Index rows = inputs.streams() * inputs.spec.shape.heads * inputs.tokens();
  const bool may_cancel = count > 0 && (!inputs.is_zero_mean || rows < kRowsThatAverageOut);
  return std::max(kLeastSize, may_cancel ? std::sqrt(energy / static_cast<double>(count)) : 0);
}

void append(std::vector<double>& all, const std::vector<double>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

}  // namespace

double memory_length(const Case& inputs) {
  const auto tokens = static_cast<double>(inputs.tokens());
  if (inputs.attention) {
    const auto block = real(inputs.attention->block);
    const double seen = 2 * block + real(inputs.attention->keep);
    return inputs.attention->mask == Mask::causal ? tokens : std::min(tokens, seen);
  }
  const double leak = std::abs(std::expm1(std::ranges::max(inputs.spec.log_decay)));
  return leak * tokens > 1 ? 1 / leak : tokens;
}

std::vector<Index> affordable_rows(const Case& inputs) {
  const Shape& shape = inputs.spec.shape;
  const Index tokens = inputs.tokens();
  const double row_work = static_cast<double>(inputs.streams() * shape.heads) *
                          static_cast<double>(tokens * (shape.key_dim + shape.value_dim)) / 2;
  const auto run = static_cast<Index>(std::max(2.0, kAffordableWork / row_work / kSampledRuns));
  std::vector<Index> rows(std::min(tokens, run * kSampledRuns));
  std::iota(rows.begin(), rows.end(), 0);
  const Index left_out = tokens - std::ssize(rows);
  for (Index& row : rows) row += row / run * left_out / (kSampledRuns - 1);
  return rows;
}

Truth::Truth(const Case& inputs) : case_(inputs), rows_(inputs.tokens()) {
  std::iota(rows_.begin(), rows_.end(), 0);
  if (inputs.attention) rows_ = affordable_rows(inputs);
  double state_energy = 0;
  for (Index stream = 0; stream < inputs.streams(); ++stream) {
    const reference::Inputs one = {Case::view(inputs.q, stream),  Case::view(inputs.k, stream),
                                   Case::view(inputs.v, stream),  inputs.position,
                                   inputs.initial_matrix(stream), inputs.gates(stream)};
    if (inputs.attention) {
      const auto result = reference::attention(inputs.spec, *inputs.attention, one, rows_);
      append(output_, result.output);
      append(row_energy_, result.output_energy);
      score_size_ = std::max(score_size_, result.score_size);
    } else {
      const auto result = reference::retention(inputs.spec, one);
      append(output_, result.output);
      append(state_, result.matrix);
      append(row_energy_, result.output_energy);
      state_energy += result.matrix_energy;
    }
  }
  output_floor_ =
      floor_of(inputs, std::reduce(row_energy_.begin(), row_energy_.end()), output_.size());
  state_floor_ = floor_of(inputs, state_energy, state_.size());
  if (inputs.beta && peak(output_) > runaway_size(inputs)) runaway_ = explain_runaway(inputs);
}

std::vector<float> Truth::pick_rows(const std::vector<float>& output) const {
  const Index channels = case_.spec.shape.value_dim;
  std::vector<float> picked;
  picked.reserve(output_.size());
  for (Index head = 0; head < case_.streams() * case_.spec.shape.heads; ++head) {
    for (const Index row : rows_) {
      const float* first = &output[(head * case_.tokens() + row) * channels];
      picked.insert(picked.end(), first, first + channels);
    }
  }
  return picked;
}

double Truth::output_error(const std::vector<float>& output) const {
  return relative_error(pick_rows(output), output_, output_floor_);
}

double Truth::state_error(const std::vector<float>& state) const {
  return relative_error(state, state_, state_floor_);
}

ErrorProfile Truth::profile(const std::string& name, const std::vector<float>& output) const {
  const Index rows = std::ssize(rows_);
  const Index step = divide_up(rows, kProfilePoints);
  const std::vector<float> picked = pick_rows(output);
  std::vector<double> differences(divide_up(rows, step));
  std::vector<double> sizes(differences.size());
  const Index channels = case_.spec.shape.value_dim;
  for (Index row = 0; row * channels < std::ssize(picked); ++row) {
    const Index point = row % rows / step;
    for (Index i = row * channels; i < (row + 1) * channels; ++i) {
      differences[point] += (picked[i] - output_[i]) * (picked[i] - output_[i]);
      sizes[point] += output_[i] * output_[i] + kLeastSize * kLeastSize;
    }
  }
  ErrorProfile profile = {name};
  for (Index point = 0; point < std::ssize(sizes); ++point) {
    profile.tokens.push_back(rows_[point * step]);
    profile.errors.push_back(std::sqrt(differences[point] / sizes[point]));
  }
  return profile;
}

/// An error in a score becomes a relative error in its weight, so large scores need more room.
double Truth::score_factor() const {
  return std::max(1.0, score_size_ * std::sqrt(static_cast<double>(case_.spec.shape.key_dim)) / 32);
}

double Truth::tolerance(Form form, Index feed) const {
  const double memory = memory_length(case_);
  const double zero_mean = kFloat32Tolerance * score_factor() *
                           std::sqrt(std::max(1.0, memory / kTokensAtFloat32Tolerance));
  if (case_.is_zero_mean) return zero_mean;
  // On input of one sign, the roundings of the running sum add up and do not cancel.
  Index tokens_per_update = form == Form::recurrent ? 1 : cpu::kChunk;
  if (form == Form::parallel && feed > 0) tokens_per_update = std::min(feed, tokens_per_update);
  if (case_.attention) tokens_per_update = cpu::kTile;
  return std::max(zero_mean, memory / static_cast<double>(tokens_per_update) * kFloat32Rounding);
}

double Truth::sixteen_bit_tolerance() const {
  if (is_gated(case_.spec)) return kSplitTolerance;
  return kSixteenBitTolerance * std::max(1.0, score_size_ / 2);
}

double Truth::tolerance(const Runner& runner, Form form, Index feed) const {
  return std::max(runner.rounds_operands(case_) ? sixteen_bit_tolerance() : 0,
                  tolerance(form, feed));
}

std::vector<double> Truth::term_sizes() const {
  if (is_sampled()) {
    return std::vector(case_.streams() * case_.spec.shape.heads * case_.tokens(), output_floor_);
  }
  std::vector<double> sizes;
  sizes.reserve(row_energy_.size());
  for (const double energy : row_energy_) {
    sizes.push_back(std::max(kLeastSize, std::sqrt(energy / real(case_.spec.shape.value_dim))));
  }
  return sizes;
}

}  // namespace retain::detail
