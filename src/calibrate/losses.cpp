#include "calibrate/losses.hpp"

#include <algorithm>
#include <cmath>

namespace retain::detail {
namespace {

/// In SmolLM2, these choose 2% of the weights, and they take away a tenth of the divergence.
constexpr double kSparedAboveAverage = 4;
constexpr double kMostSparedShare = 1.0 / 16;

/// Logits are computed for so many tokens at a time.
constexpr Index kTokensPredicted = 24;

/// Turns logits into log-probabilities.
void normalize_logits(std::span<float> logits, float scale) {
  for (float& logit : logits) logit *= scale;
  const float most = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - most);
  for (float& logit : logits) logit = logit - most - static_cast<float>(std::log(total));
}

}  // namespace

double disturbance(std::span<const float> exact, std::span<const float> rounded, Index width) {
  double sum = 0;
  for (Index first = 0; first < std::ssize(exact); first += width) {
    double error = 0;
    double size = 0;
    for (Index i = first; i < first + width; ++i) {
      const double difference = double{rounded[i]} - exact[i];
      error += difference * difference;
      size += double{exact[i]} * exact[i];
    }
    if (size > 0 && std::isfinite(error / size)) sum += error / size;
  }
  return sum * static_cast<double>(width) / static_cast<double>(exact.size());
}

std::vector<const NamedMatrix*> worth_sparing(std::vector<MatrixLoss> losses) {
  const auto weights_in = [](const MatrixLoss& loss) {
    return static_cast<double>(loss.matrix->tensor.size());
  };
  const auto per_weight = [&](const MatrixLoss& loss) {
    return loss.disturbance / weights_in(loss);
  };
  double weights = 0;
  double total = 0;
  for (const MatrixLoss& loss : losses) {
    weights += weights_in(loss);
    total += loss.disturbance;
  }
  std::ranges::stable_sort(losses, std::greater(), per_weight);
  std::vector<const NamedMatrix*> spared;
  double room = kMostSparedShare * weights;
  for (const MatrixLoss& loss : losses) {
    if (per_weight(loss) <= kSparedAboveAverage * total / weights) break;
    if (weights_in(loss) > room) continue;
    room -= weights_in(loss);
    spared.push_back(loss.matrix);
  }
  return spared;
}

double divergence(Workers& workers, const Predictor& exact, const Predictor& rounded,
                  double logit_scale) {
  const Index width = exact.head.inputs;
  const Index vocabulary = exact.head.outputs;
  const Index tokens = std::ssize(exact.hidden) / width;
  double sum = 0;
  for (Index first = 0; first < tokens; first += kTokensPredicted) {
    const Index count = std::min(kTokensPredicted, tokens - first);
    const auto predict = [&](const Predictor& from) {
      std::vector<float> logits(count * vocabulary);
      project(workers, {&from.hidden[first * width], count, width}, from.head,
              {logits.data(), count, vocabulary});
      for (Index row = 0; row < count; ++row) {
        normalize_logits(std::span(logits).subspan(row * vocabulary, vocabulary),
                         static_cast<float>(logit_scale));
      }
      return logits;
    };
    const std::vector<float> p = predict(exact);
    const std::vector<float> q = predict(rounded);
    for (std::size_t i = 0; i < p.size(); ++i) sum += std::exp(p[i]) * (p[i] - q[i]);
  }
  return std::max(sum / static_cast<double>(tokens), 0.0);
}

}  // namespace retain::detail
