// The seam between a model and the processor that it runs on.
#pragma once

#include <span>

#include "backend/question.hpp"
#include "backend/segments.hpp"
#include "ops/rows/convolution.hpp"
#include "ops/rows/gates.hpp"
#include "ops/rows/pointwise.hpp"
#include "ops/rows/product.hpp"
#include "retain/attention.hpp"
#include "retain/model.hpp"
#include "retain/retention.hpp"

namespace retain::detail {

/// Owns the activations, and runs each operation as src/ops defines it. The forward pass reads and
/// writes no activation itself.
///
/// The CPU works at once, and only in `reserve_rows` and `reserve` does it allocate or throw. A
/// device that records only notes each operation. Any may then throw, and nothing has happened
/// until `finish`.
class Device {
 public:
  virtual ~Device() = default;

  virtual Backend backend() const = 0;
  bool records() const { return backend() != Backend::cpu; }
  /// Returns once all that was asked so far is done.
  virtual void finish() {}
  /// Forgets what was recorded since then, but keeps the memory that it would need.
  virtual void discard() {}

  /// Room for so many floats, and for products of up to [rows, inputs] activations.
  virtual float* reserve_rows(Index floats, Index rows, Index inputs) = 0;
  virtual void reserve(const Retention& op) = 0;
  virtual void reserve(const Attention& op) = 0;

  /// x = W[tokens], or the segment's vectors
  virtual void look_up(const Weights& weights, const Segments& segments, const Activations& x) = 0;
  /// x = (frames − mean) / spread
  virtual void standardize(const Segments& segments, std::span<const float> mean,
                           std::span<const float> spread, const Activations& x) = 0;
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

  virtual void divide_by_decay_sums(std::span<const double> log_gammas, const Segments& segments,
                                    const Activations& x) = 0;

  // These three advance that part of each segment's memory.
  virtual void convolve(const Convolution& convolution, const Segments& segments, Index part,
                        const Activations& x) = 0;
  virtual void run(const Retention& op, const Segments& segments, Index part, const MixerRows& rows,
                   Form form) = 0;
  virtual void run(const Attention& op, const Segments& segments, Index part,
                   const MixerRows& rows) = 0;

  /// Within the device, and done by the end of the next `end_copies`. The rows in between have one
  /// width, and none is both read and written.
  virtual void copy_row(const float* from, Index width, float* to) = 0;
  virtual void end_copies() {}
  /// Where to write so many floats for them to reach `host`, or with null to stay on a device that
  /// records.
  virtual float* output(float* host, Index floats) = 0;
  /// The first row of `logits` is the questions' `first_row`. Only a device that records is asked.
  virtual void ask(const Activations& /*logits*/, Index /*first_row*/, const Questions&) {}
};

}  // namespace retain::detail
