#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "backend/device.hpp"

namespace retain::detail {

/// Works on a context's threads and in its memory.
class CpuDevice : public Device {
 public:
  explicit CpuDevice(Context& context) : context_(context), workers_(Workers::of(context)) {}

  Backend backend() const override { return Backend::cpu; }

  float* reserve_rows(Index floats, Index rows, Index inputs) override {
    float* workspace = workers_.workspace(floats);
    reserve_products(workers_, rows, inputs);
    return workspace;
  }
  void reserve(const Retention& op) override { op.reserve(context_); }
  void reserve(const Attention& op) override { op.reserve(context_); }

  void look_up(const Weights& weights, const Segments& segments, const Activations& x) override {
    segments.for_each([&](const Segment& segment, Index row, Index) {
      std::ranges::copy(segment.vectors, x.row(row));
      for (const Token token : segment.tokens) detail::copy_row(weights, token, x.row(row++));
    });
  }
  void standardize(const Segments& segments, std::span<const float> mean,
                   std::span<const float> spread, const Activations& x) override {
    segments.for_each([&](const Segment& segment, Index first, Index count) {
      detail::standardize(segment.vectors, mean, spread, x.rows(first, count));
    });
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

  void divide_by_decay_sums(std::span<const double> log_gammas, const Segments& segments,
                            const Activations& x) override {
    segments.for_each([&](const Segment& segment, Index first, Index count) {
      detail::divide_by_decay_sums(workers_, log_gammas, segment.memory->position(),
                                   x.rows(first, count));
    });
  }

  void convolve(const Convolution& convolution, const Segments& segments, Index part,
                const Activations& x) override {
    segments.for_each([&](const Segment& segment, Index first, Index count) {
      detail::convolve(workers_, convolution, segment.memory->held<ConvolutionTail>(part),
                       segment.memory->position(), x.rows(first, count));
    });
  }
  void run(const Retention& op, const Segments& segments, Index part, const MixerRows& rows,
           Form form) override {
    in_groups<RetentionItem, State>(op.spec().shape, segments, part, rows,
                                    [&](auto group) { op.run(context_, group, form); });
  }
  void run(const Attention& op, const Segments& segments, Index part,
           const MixerRows& rows) override {
    in_groups<AttentionItem, Cache>(op.spec().shape, segments, part, rows,
                                    [&](auto group) { op.run(context_, group); });
  }

  void copy_row(const float* from, Index width, float* to) override {
    std::copy_n(from, width, to);
  }
  float* output(float* host, Index /*floats*/) override { return host; }

 private:
  /// Streams go to an operator so many at a time, so that their list can lie on the stack.
  static constexpr std::size_t kMostItems = 8;

  template <class Item, class Held, class Run>
  static void in_groups(const Shape& shape, const Segments& segments, Index part,
                        const MixerRows& rows, const Run& run_group) {
    if (segments.all.size() == 1) {
      in_groups_of<1, Item, Held>(shape, segments, part, rows, run_group);
    } else {
      in_groups_of<kMostItems, Item, Held>(shape, segments, part, rows, run_group);
    }
  }

  /// Not inlined, so that a lone stream needs little stack, and clears little.
  template <std::size_t kItems, class Item, class Held, class Run>
  __attribute__((noinline)) static void in_groups_of(const Shape& shape, const Segments& segments,
                                                     Index part, const MixerRows& rows,
                                                     const Run& run_group) {
    std::array<Item, kItems> group;
    std::size_t size = 0;
    segments.for_each([&](const Segment& segment, Index first, Index count) {
      const RetentionItem views = rows.item(shape, first, count);
      group[size] = {&segment.memory->held<Held>(part), views.q, views.k, views.v, views.out};
      if constexpr (std::is_same_v<Item, RetentionItem>) group[size].gates = views.gates;
      if (++size == group.size() || first + count == rows.out.count) {
        run_group(std::span<const Item>(group.data(), std::exchange(size, 0)));
      }
    });
  }

  /// Passes over so many of the expected matrices, and returns the rest.
  Upcoming after(std::size_t matrices) {
    return upcoming_ = upcoming_.subspan(std::min(matrices, upcoming_.size()));
  }

  Context& context_;
  Workers& workers_;
  Upcoming upcoming_;
};

}  // namespace retain::detail
