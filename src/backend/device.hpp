// The seam between a model and the processor that it runs on.
#pragma once

#include <span>

#include "ops/rows/convolution.hpp"
#include "ops/rows/gates.hpp"
#include "ops/rows/pointwise.hpp"
#include "ops/rows/product.hpp"
#include "retain/attention.hpp"
#include "retain/retention.hpp"

namespace retain::detail {

/// Owns the activations, and runs each operation as src/ops defines it. The forward pass reads and
/// writes no activation itself. Only the first three allocate or throw.
class Device {
 public:
  virtual ~Device() = default;

  /// Room for so many floats, and for products of up to [rows, inputs] activations.
  virtual float* reserve_rows(Index floats, Index rows, Index inputs) = 0;
  virtual void reserve(const Retention& op) = 0;
  virtual void reserve(const Attention& op) = 0;

  /// x = vectors, which are the caller's
  virtual void copy_in(std::span<const float> vectors, const Activations& x) = 0;
  /// x = (frames − mean) / spread, where the frames are the caller's
  virtual void standardize(std::span<const float> frames, std::span<const float> mean,
                           std::span<const float> spread, const Activations& x) = 0;
  /// x = W[tokens]
  virtual void look_up(const Weights& weights, std::span<const Token> tokens,
                       const Activations& x) = 0;
  /// A hint: the products from now on take these matrices, in this order. They must outlive those.
  virtual void expect(std::span<const Weights> matrices) = 0;
  /// y = linear(x), for each
  virtual void project(const Activations& x, std::span<const Projected> outputs) = 0;
  /// up.y = f(gate(x)) ⊙ up(x). It uses gate.y up.
  virtual void project_gated(const Activations& x, Activation f, const Projected& gate,
                             const Projected& up) = 0;
  /// y += x·Wᵀ
  virtual void add_projection(const Activations& x, const Weights& weights,
                              const Activations& y) = 0;
  /// x += bias
  virtual void add_bias(std::span<const float> bias, const Activations& x) = 0;
  /// y += weights ⊙ x
  virtual void add_weighted(std::span<const float> weights, const Activations& x,
                            const Activations& y) = 0;
  /// y = the channels of x from `first` on
  virtual void copy_channels(const Activations& x, Index first, const Activations& y) = 0;
  /// x *= factor
  virtual void scale(float factor, const Activations& x) = 0;
  /// y = norm(x)
  virtual void normalize(const Activations& x, const Norm& norm, const Activations& y) = 0;
  /// x = f(x)
  virtual void activate(Activation f, const Activations& x) = 0;
  /// x *= f(gate)
  virtual void apply_gate(Activation f, const Activations& gate, const Activations& x) = 0;
  /// x = g, and stepped = Δ · v
  virtual void choose_decays(const StepRule& rule, const Activations& x, Index value_dim,
                             const Activations& v, const Activations& stepped) = 0;
  /// x = β
  virtual void choose_betas(const Activations& x, Index value_dim, const Activations& v) = 0;

  // These two take the rows of one stream, the first of which is at `position`.
  virtual void convolve(const Convolution& convolution, ConvolutionTail& tail,
                        std::uint64_t position, const Activations& x) = 0;
  virtual void divide_by_decay_sums(std::span<const double> log_gammas, std::uint64_t position,
                                    const Activations& x) = 0;

  virtual void run(const Retention& op, std::span<const RetentionItem> batch, Form form) = 0;
  virtual void run(const Attention& op, std::span<const AttentionItem> batch) = 0;
};

}  // namespace retain::detail
