#include "calibrate/rounding.hpp"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/common/half.hpp"
#include "model/tensor_source.hpp"
#include "ops/rows/coded_block.hpp"

namespace retain::detail {
namespace {

constexpr Index kStep = RoundingStep::kSize;
constexpr Index kRowsAtATime = 256;
/// The share of its own energy that is added to each input, so that float32 can factor any H.
constexpr float kOwnDamping = 0.01F;

/// The inputs of a band. The loudest come first, as they leave the most others to make up for them.
/// A tile's stay together, so that its scale is chosen when its weights' turn has come.
std::vector<Index> loudest_first(const std::vector<float>& energies) {
  const auto size = std::ssize(energies);
  std::vector<float> of_tile(size / kStep);
  for (Index i = 0; i < size; ++i) of_tile[i / kStep] += energies[i];
  std::vector<Index> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](Index i) {
    return std::tuple(of_tile[i / kStep], i / kStep, energies[i], i);
  });
  return order;
}

/// Appends the steps for `size` inputs from `first` on.
void plan_band(const InputMoments& moments, Index first, Index size, float damping,
               std::vector<RoundingStep>& steps) {
  std::vector<float> energies(size);
  for (Index i = 0; i < size; ++i) energies[i] = moments.at(first + i, first + i);
  if (!std::isfinite(std::reduce(energies.begin(), energies.end()))) {
    std::ranges::fill(energies, 0.0F);
  }
  const std::vector<Index> order = loudest_first(energies);
  // A few inputs can be a million times louder than the rest, so the mean is not typical.
  std::erase(energies, 0.0F);
  std::ranges::sort(energies);

  // Cholesky's factor is in the reverse of our order.
  Eigen::MatrixXf factor = Eigen::MatrixXf::Identity(size, size);
  if (!energies.empty()) {
    const float typical = energies[energies.size() / 2];
    // Inputs seem related by chance, by 1/√rows. Were one taken to be more than √rows times as loud
    // as the rest, they would make up for its error with far larger ones.
    const auto rows = static_cast<float>(moments.rows());
    const auto input = [&](Index i) { return first + order[size - 1 - i]; };
    std::vector<float> gains(size);
    for (Index i = 0; i < size; ++i) {
      gains[i] = 1 / std::sqrt(std::max(typical, moments.at(input(i), input(i)) / rows));
    }
    for (Index j = 0; j < size; ++j) {
      for (Index i = j; i < size; ++i) {
        factor(i, j) = gains[i] * moments.at(input(i), input(j)) * gains[j];
      }
      factor(j, j) += kOwnDamping * factor(j, j) + damping;
    }
    const Eigen::LLT<Eigen::Ref<Eigen::MatrixXf>> in_place(factor);
    if (in_place.info() != Eigen::Success || !factor.allFinite()) factor.setIdentity();
  }

  const auto lower = factor.reverse();
  for (Index done = 0; done < size; done += kStep) {
    RoundingStep& step = steps.emplace_back();
    step.first_input = first + order[done] / kStep * kStep;
    step.outer.resize(kStep * done);
    for (Index i = 0; i < kStep; ++i) {
      const Index k = done + i;
      step.order[i] = order[k] % kStep;
      step.costs[i] = lower(k, k) * lower(k, k);
      for (Index j = 0; j < done; ++j) step.outer[i * done + j] = lower(j, k) / lower(k, k);
      for (Index j = 0; j < i; ++j) step.inner[i][j] = lower(done + j, k) / lower(k, k);
    }
  }
}

/// Rounds one row's share of a step at several scales side by side, and keeps the cheapest.
class StepCoder {
 public:
  StepCoder() {
    for (int place = 0; place < kPlaces; ++place) {
      codes_[place] = nearest_q4_code(place - kPlaces / 2, 2);
      levels_[place] = cpu::kQ4Levels[codes_[place]];
    }
  }

  /// `weights` are the tile's, and `carried` is what the earlier steps add to each. Writes e.
  CodedBlock code(const RoundingStep& step, const float* weights, const float* carried,
                  float* errors) const {
    Block targets;
    for (Index k = 0; k < kStep; ++k) {
      const float target = weights[step.order[k]] + carried[k];
      targets[k] = std::abs(target) <= kLargestPackedWeight ? target : weights[step.order[k]];
    }
    const float peak = peak_of(targets);
    CodedBlock coded;
    if (std::abs(peak) >= kLeastPeak) coded = cheapest(step, weights, targets, peak);
    for (Index k = 0; k < kStep; ++k) {
      const Index i = step.order[k];
      errors[k] = weights[i] - cpu::widen_bf16(coded.scale) * cpu::kQ4Levels[coded.codes[i]];
    }
    return coded;
  }

 private:
  /// Halves of a level, on which every boundary between two lies.
  static constexpr int kPlaces = 128;
  using Trials = Eigen::Array<float, kQ4PeakPlaces.size(), 1>;
  using Places = Eigen::Array<int, kQ4PeakPlaces.size(), 1>;

  CodedBlock cheapest(const RoundingStep& step, const float* weights, const Block& targets,
                      float peak) const {
    Trials scales;
    for (Index trial = 0; trial < scales.size(); ++trial) {
      scales[trial] = cpu::widen_bf16(cpu::narrow_bf16(peak / kQ4PeakPlaces[trial]));
    }
    // From here on, each trial counts in its own scale.
    const Trials inverses = scales.inverse();
    std::array<Trials, kStep> errors;
    std::array<Places, kStep> places;
    Trials costs = Trials::Zero();
    for (Index k = 0; k < kStep; ++k) {
      Trials target = targets[k] * inverses;
      for (Index j = 0; j < k; ++j) target += step.inner[k][j] * errors[j];
      const Trials place = (2 * target + kPlaces / 2).max(0.0F).min(kPlaces - 1.0F);
      Trials levels;
      for (Index trial = 0; trial < levels.size(); ++trial) {
        places[k][trial] = std::isnan(place[trial]) ? 0 : static_cast<int>(place[trial]);
        levels[trial] = levels_[places[k][trial]];
      }
      errors[k] = weights[step.order[k]] * inverses - levels;
      costs += step.costs[k] * (target - levels).square();
    }
    Index best = 0;
    (costs * (scales / peak).square()).minCoeff(&best);
    CodedBlock coded = {.scale = cpu::narrow_bf16(scales[best])};
    for (Index k = 0; k < kStep; ++k) coded.codes[step.order[k]] = codes_[places[k][best]];
    return coded;
  }

  std::array<std::int8_t, kPlaces> codes_ = {};
  std::array<float, kPlaces> levels_ = {};
};

}  // namespace

Rounder::Rounder(const InputMoments& moments, Index inputs, float damping) {
  const KernelFloatMode mode;
  const Index padded = round_up(inputs, kStep);
  for (Index first = 0; first < padded; first += InputMoments::kBand) {
    plan_band(moments, first, std::min(InputMoments::kBand, padded - first), damping, steps_);
  }
}

Tensor Rounder::round(Workers& workers, const Tensor& matrix) const {
  constexpr double kWorkPerWeight = 1000;
  const StepCoder coder;
  const Weights source = weights_of(matrix);
  const auto bytes =
      std::make_shared<AlignedBytes>(packed_bytes(Packing::q4, source.outputs, source.inputs));
  const Index padded = std::ssize(steps_) * kStep;
  const Index most_rows = std::min(kRowsAtATime, source.outputs);
  AlignedFloats weights(most_rows * padded);
  AlignedFloats carried(most_rows * kStep);
  // A product takes dense rows, so each step copies the errors so far into longer ones.
  AlignedFloats errors(most_rows * std::min(padded, InputMoments::kBand));
  AlignedFloats longer(errors.size());

  for (Index top = 0; top < source.outputs; top += most_rows) {
    const Index rows = std::min(most_rows, source.outputs - top);
    for (Index row = 0; row < rows; ++row) copy_row(source, top + row, &weights[row * padded]);
    for (const RoundingStep& step : steps_) {
      const Activations so_far = {errors.data(), rows, std::ssize(step.outer) / kStep};
      if (so_far.width == 0) {
        std::ranges::fill(carried, 0.0F);
      } else {
        project(workers, so_far, {step.outer.data(), DType::f32, kStep, so_far.width},
                {carried.data(), rows, kStep});
      }
      const double work = kWorkPerWeight * static_cast<double>(rows * kStep);
      for_each_range(workers, rows, cpu::kTileOutputs, work, [&](Index first, Index last) {
        for (Index row = first; row < last; ++row) {
          float* next =
              std::copy_n(so_far.row(row), so_far.width, &longer[row * (so_far.width + kStep)]);
          const CodedBlock coded = coder.code(step, &weights[row * padded + step.first_input],
                                              &carried[row * kStep], next);
          store_block(coded, Packing::q4, source.inputs, top + row, step.first_input,
                      reinterpret_cast<std::int8_t*>(bytes->data()));
        }
      });
      errors.swap(longer);
    }
  }
  return {matrix.label,
          std::string(name_of(Packing::q4)),
          matrix.dims,
          {bytes->data(), bytes->size()},
          bytes};
}

}  // namespace retain::detail
