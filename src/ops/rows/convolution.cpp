#include "ops/rows/convolution.hpp"

#include <array>

#include "ops/rows/model_kernels.hpp"

namespace retain::detail {

void convolve(Workers& workers, const Convolution& convolution, ConvolutionTail& tail,
              std::uint64_t position, const Activations& x) {
  const cpu::PointwiseKernels& kernels = model_kernels(workers).pointwise;
  // A row needs the ones before it, so it is the channels that are shared out.
  for_each_range(workers, x.width, cpu::kPanel, pointwise_work(x), [&](Index first, Index last) {
    const Index count = last - first;
    const Index in_tail = convolution.first_channel + first;
    const float* bias = convolution.bias.empty() ? nullptr : &convolution.bias[first];
    std::array<const float*, kMostTaps> weights = {};
    std::array<const float*, kMostTaps> inputs = {};
    for (Index row = 0; row < x.count; ++row) {
      const std::uint64_t now = position + row;
      float* y = x.row(row) + first;
      std::copy_n(y, count, tail.row(now) + in_tail);
      Index terms = 0;
      for (Index tap = 0; tap < convolution.taps; ++tap) {
        const auto age = static_cast<std::uint64_t>(convolution.taps - 1 - tap);
        if (age > now) continue;
        weights[terms] = &convolution.weight[tap * x.width + first];
        inputs[terms++] = tail.row(now - age) + in_tail;
      }
      kernels.combine(bias, weights.data(), inputs.data(), terms, count, y);
      kernels.activate(convolution.activation, y, nullptr, count, y);
    }
  });
}

}  // namespace retain::detail
