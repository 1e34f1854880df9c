// The kernels between a model's products. What is null is left out of a formula.
#pragma once

#include <cstdint>

#include "cpu/pointwise/pointwise.hpp"
#include "cuda/kernels.hpp"

namespace retain::gpu {

/// With u = scale · f(x) + bias, y = u, or y *= u, or y += weights ⊙ u. A thread for each element.
struct MapCall {
  const float* x;
  Index x_stride;
  Index x_width;  ///< Past this, x is 0.
  float* y;
  Index width;
  Index elements;
  cpu::Activation f = cpu::Activation::identity;
  float scale = 1;
  const float* bias = nullptr;
  bool multiplies = false;
  const float* weights = nullptr;
};
constexpr int kMapThreads = 256;

Entry map_entry();

/// [rows, width], which stands for itself repeated.
struct Repeated {
  const float* data;
  Index rows;
};

/// y = (c / √(Σc² / divisor + epsilon) · weight + bias) ⊙ f(gate), where c is x less its mean if it
/// `centers`. A block for each row, whose size must follow from the width alone.
struct NormCall {
  const float* x;
  float* y;
  Index rows;
  int width;
  bool centers;
  float divisor;
  float epsilon;
  Repeated weight, bias;
  const float* gate = nullptr;
  cpu::Activation f = cpu::Activation::identity;
};
constexpr int kNormThreads = 1024;
/// Elements that a thread loads at a time.
constexpr int kNormBatch = 4;

Entry norm_entry();

/// As ops/rows/gates.hpp: decays if there are rates, and else betas. A warp for each head of v.
struct GateCall {
  const float* rates = nullptr;
  float least_step = 0;
  float most_step = 0;
  const float* unstepped = nullptr;  ///< v = Δ · unstepped
  float* x = nullptr;
  float* v = nullptr;
  int heads = 0;
  int group = 0;  ///< Heads for each of v.
  int value_dim = 0;
};

Entry gate_entry();

/// x /= √(1 + γ + … + γ^position), for x [rows, heads, width]. A block for each head of each row.
struct DecaySumCall {
  float* x;
  const float* log_gammas;
  const std::uint64_t* positions;
  int heads;
  int width;
};

Entry decay_sum_entry();

struct ConvolvedStream {
  float* tail;  ///< A ring of `capacity` rows.
  float* x;
  int count;
  int capacity;
  int next;   ///< The ring's row for the first of x.
  int known;  ///< How many of the taps − 1 rows before that exist.
};

/// As ops/rows/convolution.hpp. The grid is [streams, channels / 32], with any number of warps up
/// to the most.
struct ConvolutionCall {
  const ConvolvedStream* streams;
  const float* weight;
  const float* bias;
  Index tail_width;
  int width;
  int taps;
  cpu::Activation f;
};
constexpr int kMostTaps = 64;
constexpr int kConvolvingWarps = 16;

Entry convolution_entry();

}  // namespace retain::gpu
