#include "backend/cuda/rows/convolution.hpp"

#include <algorithm>
#include <vector>

#include "cuda/rows/pointwise.hpp"

namespace retain::cuda::detail {

static_assert(retain::detail::kMostTaps <= gpu::kMostTaps);

DeviceTail::DeviceTail(Index channels, Index taps, Index undo)
    : width(channels),
      lookback(taps - 1),
      capacity(taps + undo),
      floats(capacity * width * sizeof(float)) {}

DeviceTail::DeviceTail(const ConvolutionTail& host)
    : width(host.width),
      lookback(host.lookback),
      capacity(host.capacity),
      floats(Buffer::of(host.floats)) {}

ConvolutionTail DeviceTail::to_host() const {
  ConvolutionTail host = {width, lookback, capacity,
                          retain::detail::AlignedFloats(capacity * width)};
  floats.download(0, host.floats);
  return host;
}

void convolve(Recording& step, const Parameters& parameters,
              const retain::detail::Convolution& convolution, std::span<const TailShare> shares,
              const Activations& x) {
  if (shares.empty()) return;
  std::vector<gpu::ConvolvedStream> streams;
  for (const TailShare& share : shares) {
    streams.push_back(
        {.tail = share.tail->floats.as<float>() + convolution.first_channel,
         .x = x.row(share.first),
         .count = static_cast<int>(share.count),
         .capacity = static_cast<int>(share.tail->capacity),
         .next = static_cast<int>(share.position % share.tail->capacity),
         .known = static_cast<int>(std::min<std::uint64_t>(share.position, convolution.taps - 1))});
  }
  const gpu::ConvolutionCall call = {.streams = step.table(streams),
                                     .weight = parameters.of(convolution.weight),
                                     .bias = parameters.of(convolution.bias),
                                     .tail_width = shares.front().tail->width,
                                     .width = static_cast<int>(x.width),
                                     .taps = static_cast<int>(convolution.taps),
                                     .f = convolution.activation};
  // A warp takes a row at a time, and no stream has more than the others leave it.
  const Index warps = std::clamp<Index>(x.count - std::ssize(shares) + 1, 1, gpu::kConvolvingWarps);
  step.launch(gpu::convolution_entry(),
              std::ssize(shares) * retain::detail::divide_up(x.width, gpu::kWarp),
              static_cast<int>(warps) * gpu::kWarp, call);
}

}  // namespace retain::cuda::detail
