#include "ops/rows/convolution.hpp"

#include "ops/rows/model_kernels.hpp"

namespace retain::detail {

void convolve(Workers& workers, const Convolution& convolution, ConvolutionTail& tail,
              std::uint64_t position, const Activations& x) {
  const cpu::PointwiseKernels& kernels = model_kernels(workers).pointwise;
  // Too little work, beside the projections, to be worth sharing.
  const KernelFloatMode mode;
  for (Index row = 0; row < x.count; ++row, ++position) {
    float* y = x.row(row);
    std::copy_n(y, x.width, tail.row(position) + convolution.first_channel);
    std::fill_n(y, x.width, 0.0F);
    std::ranges::copy(convolution.bias, y);
    for (Index tap = 0; tap < convolution.taps; ++tap) {
      const auto age = static_cast<std::uint64_t>(convolution.taps - 1 - tap);
      if (age > position) continue;
      kernels.add(tail.row(position - age) + convolution.first_channel,
                  &convolution.weight[tap * x.width], x.width, y);
    }
    kernels.activate(cpu::Activation::silu, y, nullptr, x.width, y);
  }
}

}  // namespace retain::detail
