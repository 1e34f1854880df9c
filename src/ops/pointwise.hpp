// Norms and activations.
#pragma once

#include <vector>

#include "ops/activations.hpp"

namespace retain::detail {

struct RmsNorm {
  std::vector<float> weight;  ///< [width], or empty for none
  float epsilon = 0;
};

/// y = x / √(mean(x²) + ε) · weight, for each row. y may be x.
void normalize(Engine& engine, const Activations& x, const RmsNorm& norm, const Activations& y);
/// x *= SiLU(gate)
void silu_gate(Engine& engine, const Activations& gate, const Activations& x);

}  // namespace retain::detail
