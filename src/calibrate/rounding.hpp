// Rounding to q4 in which later weights of a row make up for the errors of earlier ones, as in GPTQ
// (Frantar et al., 2023), here in the form of LDLQ (Chee et al., 2023).
//
// With H = (1 + F)ᵀ D (1 + F) and F strictly lower triangular, an error e = w − q costs
//
//     e·H·eᵀ = Σ D_k · (w_k + Σ_{j<k} F_kj e_j − q_k)²
//
// so each q_k is the level nearest to w_k + Σ F_kj e_j.
#pragma once

#include <array>
#include <vector>

#include "calibrate/moments.hpp"
#include "cpu/products/quant.hpp"
#include "formats/tensor.hpp"

namespace retain::detail {

/// How the weights of one tile's inputs are rounded, after those of the earlier steps.
struct RoundingStep {
  static constexpr Index kSize = cpu::kTileInputs;

  Index first_input = 0;
  std::array<Index, kSize> order = {};  ///< Within the tile. The rest is in this order.
  std::array<float, kSize> costs = {};  ///< D
  std::array<std::array<float, kSize>, kSize> inner = {};  ///< F within the step
  AlignedFloats outer = {};  ///< F from the earlier steps of its band, [kSize, their inputs]
};

/// Serves every matrix that reads the same inputs.
class Rounder {
 public:
  /// `damping` is how much of a typical input's energy is added to each as independent noise. The
  /// more there is, the closer each weight stays. Moments that are not finite count as all noise.
  Rounder(const InputMoments& moments, Index inputs, float damping);

  /// No weight may be NaN, or larger than kLargestPackedWeight.
  Tensor round(Workers& workers, const Tensor& matrix) const;

 private:
  std::vector<RoundingStep> steps_;
};

}  // namespace retain::detail
