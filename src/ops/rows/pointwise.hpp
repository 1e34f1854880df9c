// What a model does to each row between its matrix products.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/pointwise/pointwise.hpp"
#include "ops/rows/activations.hpp"

namespace retain::detail {

using Activation = cpu::Activation;

enum class NormKind {
  none,   ///< x
  rms,    ///< x / √(mean(x²) + ε) · weight + bias
  layer,  ///< The same, of x − mean(x)
  l2,     ///< x / √(Σx² + ε)
};

struct Norm {
  NormKind kind = NormKind::none;
  std::vector<float> weight = {};  ///< [width], or [width / parts], or empty for none
  std::vector<float> bias = {};    ///< The same
  float epsilon = 0;
  Index parts = 1;  ///< A row is cut into so many, and each is normed alone.
};

/// x = (frames − mean) / spread. Those two are [width].
void standardize(std::span<const float> frames, std::span<const float> mean,
                 std::span<const float> spread, const Activations& x);
/// y = norm(x). y may be x.
void normalize(Workers& workers, const Activations& x, const Norm& norm, const Activations& y);
/// x = f(x)
void activate(Workers& workers, Activation f, const Activations& x);
/// x *= f(gate)
void apply_gate(Workers& workers, Activation f, const Activations& gate, const Activations& x);
/// x *= factor
void scale(Workers& workers, float factor, const Activations& x);
/// x += bias, which is [width], or empty for none.
void add_bias(Workers& workers, std::span<const float> bias, const Activations& x);
/// y += weights ⊙ x. They are [width], or empty for zeros.
void add_weighted(Workers& workers, std::span<const float> weights, const Activations& x,
                  const Activations& y);
/// y = as many channels of x as it has room for, from `first` on
void copy_channels(Workers& workers, const Activations& x, Index first, const Activations& y);

/// Divides head h of the row at position t by √(1 + γ_h + … + γ_h^t). `log_gammas` is [heads], and
/// the first row of x is at `position`.
void divide_by_decay_sums(Workers& workers, std::span<const double> log_gammas,
                          std::uint64_t position, const Activations& x);

}  // namespace retain::detail
