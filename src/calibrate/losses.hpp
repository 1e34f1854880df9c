// What rounding costs, and which matrices are worth twice the bits.
#pragma once

#include <span>
#include <vector>

#include "model/model_data.hpp"

namespace retain::detail {

/// The mean over rows of |rounded − exact|² / |exact|², leaving out any that is not finite.
double disturbance(std::span<const float> exact, std::span<const float> rounded, Index width);

/// The disturbance of a layer's output when only this matrix is at q4.
struct MatrixLoss {
  const NamedMatrix* matrix;
  double disturbance;
};

/// Those that lose several times more for each weight than the average, and the worst first. They
/// hold a small share of all the weights.
std::vector<const NamedMatrix*> worth_sparing(std::vector<MatrixLoss> losses);

/// What a model predicts from: its head, and hidden states of [tokens, width].
struct Predictor {
  Weights head;
  std::span<float> hidden;
};

/// The mean Kullback–Leibler divergence of the rounded predictions from the exact ones, in nats.
double divergence(Workers& workers, const Predictor& exact, const Predictor& rounded,
                  double logit_scale);

}  // namespace retain::detail
