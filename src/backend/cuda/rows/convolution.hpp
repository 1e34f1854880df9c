#pragma once

#include <cstdint>

#include "backend/cuda/rows/parameters.hpp"
#include "backend/cuda/step/recording.hpp"
#include "backend/cuda/step/share.hpp"
#include "ops/rows/convolution.hpp"

namespace retain::cuda::detail {

using retain::detail::ConvolutionTail;

/// A ConvolutionTail on the device. It is saved, loaded and resized by way of one on the host.
struct DeviceTail {
  /// Empty, and able to go back `undo` tokens.
  DeviceTail(Index channels, Index taps, Index undo);
  explicit DeviceTail(const ConvolutionTail& host);

  ConvolutionTail to_host() const;
  std::size_t bytes() const { return floats.bytes(); }

  Index width, lookback, capacity;
  Buffer floats;
};

/// One stream's rows of a pass, the first of which is at `position`.
struct TailShare {
  DeviceTail* tail;
  std::uint64_t position;
  Index first;
  Index count;
};

/// Replaces each stream's rows of x by their convolution. The tails have one width.
void convolve(Recording& step, const Parameters& parameters,
              const retain::detail::Convolution& convolution, std::span<const TailShare> shares,
              const Activations& x);

}  // namespace retain::cuda::detail
