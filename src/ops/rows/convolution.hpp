// The short convolution that some models run over q, k and v.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/memory.hpp"
#include "cpu/pointwise/pointwise.hpp"
#include "ops/rows/activations.hpp"

namespace retain::detail {

constexpr Index kMostTaps = 64;

/// y_t = f(bias + Σ_j weight[j] ⊙ x_(t − taps + 1 + j)), with zeros before position 0.
struct Convolution {
  Index taps = 0;
  std::vector<float> weight = {};  ///< [taps, channels]
  std::vector<float> bias = {};    ///< [channels], or empty for none
  Index first_channel = 0;         ///< Where its inputs lie in a row of the tail.
  cpu::Activation activation = cpu::Activation::silu;  ///< f
};

/// A stream's latest inputs to its convolutions, in a ring that is indexed by position. Going on
/// from position p reads the `lookback` rows before p, and none from before position 0. So neither
/// a reset nor going back changes anything here.
struct ConvolutionTail {
  Index width = 0;
  Index lookback = 0;
  Index capacity = 0;         ///< With lookback + 1 + N rows, a stream can go N tokens back.
  AlignedFloats floats = {};  ///< [capacity, width]

  float* row(std::uint64_t position) { return floats.data() + position % capacity * width; }
  const float* row(std::uint64_t position) const {
    return floats.data() + position % capacity * width;
  }
  std::size_t bytes() const { return floats.size() * sizeof(float); }
};

/// Replaces one stream's rows x, the first of which is at `position`, by their convolution.
void convolve(Workers& workers, const Convolution& convolution, ConvolutionTail& tail,
              std::uint64_t position, const Activations& x);

}  // namespace retain::detail
