#include "cuda/common/lanes.cuh"
#include "cuda/rows/activations.cuh"
#include "cuda/rows/pointwise.hpp"

namespace retain::gpu {
namespace {

__device__ int threads() { return static_cast<int>(blockDim.x); }

__global__ void __launch_bounds__(kMapThreads) map_rows(const MapCall call) {
  const Index i = Index{blockIdx.x} * kMapThreads + thread();
  if (i >= call.elements) return;
  const Index row = i / call.width;
  const Index channel = i - row * call.width;
  const float x = channel < call.x_width ? call.x[row * call.x_stride + channel] : 0;
  float u = __fmul_rn(call.scale, activation(call.f, x));
  if (call.bias != nullptr) u += call.bias[channel];
  if (call.multiplies) u *= call.y[i];
  if (call.weights != nullptr) u = fmaf(u, call.weights[channel], call.y[i]);
  call.y[i] = u;
}

struct NormSums {
  float values[kWarp], squares[kWarp];  ///< Of each warp.
};

__device__ float sum_over_warp(float x) {
#pragma unroll
  for (int apart = kWarp / 2; apart > 0; apart /= 2) x += from_lane(apart, x);
  return x;
}

__device__ float sum_over_block(float x, float (&sums)[kWarp]) {
  x = sum_over_warp(x);
  if (threads() == kWarp) return x;
  if (lane() == 0) sums[warp()] = x;
  __syncthreads();
  return sum_over_warp(lane() < threads() / kWarp ? sums[lane()] : 0);
}

/// A thread's next elements of a row. They are `otherwise` past its end, or if there is no row.
struct NormBatch {
  __device__ NormBatch(const float* row, int first, int width, float otherwise) {
#pragma unroll
    for (int i = 0; i < kNormBatch; ++i) {
      const int channel = first + i * threads();
      of[i] = row != nullptr && channel < width ? row[channel] : otherwise;
    }
  }

  float of[kNormBatch];
};

__device__ const float* row_of(const Repeated& vector, int width) {
  const unsigned row = blockIdx.x % static_cast<unsigned>(vector.rows);
  return vector.data != nullptr ? vector.data + Index{row} * width : nullptr;
}

__global__ void __launch_bounds__(kNormThreads) normalize_rows(const NormCall call) {
  auto& sums = shared_memory<NormSums>();
  const int width = call.width;
  const int stride = kNormBatch * threads();
  const Index start = Index{blockIdx.x} * width;
  const float* x = call.x + start;

  float center = 0;
  if (call.centers) {
#pragma unroll 1
    for (int first = thread(); first < width; first += stride) {
      const NormBatch batch(x, first, width, 0);
      for (const float value : batch.of) center += value;
    }
    center = sum_over_block(center, sums.values) / static_cast<float>(width);
  }
  float squares = 0;
#pragma unroll 1
  for (int first = thread(); first < width; first += stride) {
    const NormBatch batch(x, first, width, center);
    for (const float value : batch.of) squares = fmaf(value - center, value - center, squares);
  }
  const float gain = 1 / sqrtf(sum_over_block(squares, sums.squares) / call.divisor + call.epsilon);

#pragma unroll 1
  for (int first = thread(); first < width; first += stride) {
    const NormBatch values(x, first, width, 0);
    const NormBatch weights(row_of(call.weight, width), first, width, 1);
    const NormBatch biases(row_of(call.bias, width), first, width, 0);
    const NormBatch gates(call.gate != nullptr ? call.gate + start : nullptr, first, width, 1);
#pragma unroll
    for (int i = 0; i < kNormBatch; ++i) {
      const int channel = first + i * threads();
      if (channel >= width) break;
      const float normed = fmaf((values.of[i] - center) * gain, weights.of[i], biases.of[i]);
      call.y[start + channel] = normed * activation(call.f, gates.of[i]);
    }
  }
}

/// clamp(softplus(x)), and NaN stays NaN.
__device__ float step_of(const GateCall& call, float x) {
  const float step = (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x)));
  return step < call.least_step ? call.least_step : step > call.most_step ? call.most_step : step;
}

__global__ void __launch_bounds__(kWarp) choose_gates(const GateCall call) {
  const Index start = Index{blockIdx.x} * call.value_dim;
  float* x = call.x + Index{blockIdx.x} * call.group;
  const auto first_head = static_cast<int>(blockIdx.x % (call.heads / call.group)) * call.group;
  float step = 0;
  bool has_nan = false;
#pragma unroll 1
  for (int i = lane(); i < call.group; i += kWarp) {
    if (call.rates != nullptr) step = step_of(call, x[i]);
    const float gate = call.rates != nullptr ? -call.rates[first_head + i] * step : sigmoid(x[i]);
    has_nan = has_nan || isnan(gate);
    x[i] = isnan(gate) ? 0 : gate;
  }
  has_nan = __any_sync(kAllLanes, has_nan) != 0;
  step = __shfl_sync(kAllLanes, step, 0);
  if (!has_nan && call.unstepped == nullptr) return;
#pragma unroll 1
  for (Index i = start + lane(); i < start + call.value_dim; i += kWarp) {
    call.v[i] = has_nan ? NAN : step * call.unstepped[i];
  }
}

__global__ void __launch_bounds__(kMapThreads) divide_by_decay_sums(const DecaySumCall call) {
  // ln γ is not positive, so an error in the exponent shrinks on its way to the sum.
  const float log_gamma = call.log_gammas[blockIdx.x % call.heads];
  const std::uint64_t position = call.positions[blockIdx.x / call.heads];
  const float terms = static_cast<float>(position) + 1;
  const float step = expm1f(log_gamma);
  const float factor = 1 / sqrtf(step == 0 ? terms : expm1f(terms * log_gamma) / step);
  float* x = call.x + Index{blockIdx.x} * call.width;
#pragma unroll 1
  for (int i = thread(); i < call.width; i += threads()) x[i] *= factor;
}

/// A ring of the latest inputs, with room for the rows in hand and for those that they read.
constexpr int kWindowRows = 2 * kMostTaps;
using Window = float[kWindowRows][kWarp];

/// A lane has a channel, and the warps take rows in turn.
__global__ void __launch_bounds__(kConvolvingWarps* kWarp) convolve(const ConvolutionCall call) {
  auto& window = shared_memory<Window>();
  const auto input = [&](int row) -> float& { return window[row & (kWindowRows - 1)][lane()]; };
  const unsigned groups = (call.width + kWarp - 1) / kWarp;
  const ConvolvedStream stream = call.streams[blockIdx.x / groups];
  const int channel = static_cast<int>(blockIdx.x % groups) * kWarp + lane();
  const bool is_inside = channel < call.width;
  const int warps = threads() / kWarp;
  const auto in_tail = [&](int row) -> float& {
    const int place = (stream.next + stream.capacity + row) % stream.capacity;
    return stream.tail[place * call.tail_width + channel];
  };
  const auto in_x = [&](int row) -> float& { return stream.x[Index{row} * call.width + channel]; };

  for (int row = 1 - call.taps + warp(); row < 0; row += warps) {
    input(row) = is_inside && row >= -stream.known ? in_tail(row) : 0;
  }
  for (int first = 0; first < stream.count; first += kMostTaps) {
    const int end = is_inside ? min(first + kMostTaps, stream.count) : 0;
    for (int row = first + warp(); row < end; row += warps) input(row) = in_x(row);
    __syncthreads();  // Also, the tail has been read before any of it is written.
#pragma unroll 1
    for (int row = first + warp(); row < end; row += warps) {
      if (row >= stream.count - stream.capacity) in_tail(row) = input(row);
      float sum = call.bias != nullptr ? call.bias[channel] : 0;
      for (int tap = 0; tap < call.taps; ++tap) {
        const float weight = call.weight[Index{tap} * call.width + channel];
        sum = fmaf(input(row + 1 - call.taps + tap), weight, sum);
      }
      in_x(row) = activation(call.f, sum);
    }
    __syncthreads();
  }
}

template <class Call>
Entry entry_with(void (*kernel)(Call), int shared_bytes = 0) {
  return {reinterpret_cast<const void*>(kernel), shared_bytes};
}

}  // namespace

Entry map_entry() { return entry_with(map_rows); }
Entry norm_entry() { return entry_with(normalize_rows, sizeof(NormSums)); }
Entry gate_entry() { return entry_with(choose_gates); }
Entry decay_sum_entry() { return entry_with(divide_by_decay_sums); }
Entry convolution_entry() { return entry_with(convolve, sizeof(Window)); }

}  // namespace retain::gpu
