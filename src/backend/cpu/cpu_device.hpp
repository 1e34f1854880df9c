#pragma once

#include <algorithm>

#include "backend/device.hpp"

namespace retain::detail {

/// Works on a context's threads and in its memory.
class CpuDevice : public Device {
 public:
  explicit CpuDevice(Context& context) : context_(context), workers_(Workers::of(context)) {}

  float* reserve_rows(Index floats, Index rows, Index inputs) override {
    float* workspace = workers_.workspace(floats);
    reserve_products(workers_, rows, inputs);
    return workspace;
  }
  void reserve(const Retention& op) override { op.reserve(context_); }
  void reserve(const Attention& op) override { op.reserve(context_); }

  void copy_in(std::span<const float> vectors, const Activations& x) override {
    std::ranges::copy(vectors, x.data);
  }
  void standardize(std::span<const float> frames, std::span<const float> mean,
                   std::span<const float> spread, const Activations& x) override {
    detail::standardize(frames, mean, spread, x);
  }
  void look_up(const Weights& weights, std::span<const Token> tokens,
               const Activations& x) override {
    for (Index i = 0; i < std::ssize(tokens); ++i) copy_row(weights, tokens[i], x.row(i));
  }
  void expect(std::span<const Weights> matrices) override { upcoming_ = matrices; }
  void project(const Activations& x, std::span<const Projected> outputs) override {
    detail::project(workers_, x, outputs, after(outputs.size()));
  }
  void project_gated(const Activations& x, Activation f, const Projected& gate,
                     const Projected& up) override {
    detail::project_gated(workers_, x, f, gate, up, after(2));
  }
  void add_projection(const Activations& x, const Weights& weights, const Activations& y) override {
    detail::add_projection(workers_, x, weights, y, after(1));
  }
  void add_bias(std::span<const float> bias, const Activations& x) override {
    detail::add_bias(workers_, bias, x);
  }
  void add_weighted(std::span<const float> weights, const Activations& x,
                    const Activations& y) override {
    detail::add_weighted(workers_, weights, x, y);
  }
  void copy_channels(const Activations& x, Index first, const Activations& y) override {
    detail::copy_channels(workers_, x, first, y);
  }
  void scale(float factor, const Activations& x) override { detail::scale(workers_, factor, x); }
  void normalize(const Activations& x, const Norm& norm, const Activations& y) override {
    detail::normalize(workers_, x, norm, y);
  }
  void activate(Activation f, const Activations& x) override { detail::activate(workers_, f, x); }
  void apply_gate(Activation f, const Activations& gate, const Activations& x) override {
    detail::apply_gate(workers_, f, gate, x);
  }
  void choose_decays(const StepRule& rule, const Activations& x, Index value_dim,
                     const Activations& v, const Activations& stepped) override {
    detail::choose_decays(workers_, rule, x, value_dim, v, stepped);
  }
  void choose_betas(const Activations& x, Index value_dim, const Activations& v) override {
    detail::choose_betas(workers_, x, value_dim, v);
  }

  void convolve(const Convolution& convolution, ConvolutionTail& tail, std::uint64_t position,
                const Activations& x) override {
    detail::convolve(workers_, convolution, tail, position, x);
  }
  void divide_by_decay_sums(std::span<const double> log_gammas, std::uint64_t position,
                            const Activations& x) override {
    detail::divide_by_decay_sums(workers_, log_gammas, position, x);
  }

  void run(const Retention& op, std::span<const RetentionItem> batch, Form form) override {
    op.run(context_, batch, form);
  }
  void run(const Attention& op, std::span<const AttentionItem> batch) override {
    op.run(context_, batch);
  }

 private:
  /// Passes over so many of the expected matrices, and returns the rest.
  Upcoming after(std::size_t matrices) {
    return upcoming_ = upcoming_.subspan(std::min(matrices, upcoming_.size()));
  }

  Context& context_;
  Workers& workers_;
  Upcoming upcoming_;
};

}  // namespace retain::detail
