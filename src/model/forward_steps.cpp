// The steps that forward.cpp is written in: buffers, projections, and each stream's share of rows.
#include <array>
#include <utility>

#include "model/forward.hpp"

namespace retain::detail {
namespace {

MutableView split_heads(const Activations& x, Index heads) {
  const Extents extents = {heads, x.count, x.width / heads};
  return {x.data, extents, Strides::tokens_first(extents)};
}

}  // namespace

ForwardPass::ForwardPass(const ModelData& model, Device& device, Index most_rows, Form form)
    : model_(model),
      device_(device),
      form_(form),
      buffer_floats_(round_up(most_rows * model.plan.widest, cpu::kPanel)),
      workspace_(device.reserve_rows(kBuffers * buffer_floats_, most_rows, model.plan.widest)) {
  for (const Index layer : model.plan.unlike_layers) model.layers[layer].mixer.op->reserve(device);
}

/// Calls `visit(segment, first row, rows)` on each that is not empty. Returns all their rows.
template <class Visit>
Index ForwardPass::for_each_segment(const Visit& visit) const {
  Index first = 0;
  for (const Segment& segment : segments_) {
    const Index count =
        std::ssize(segment.tokens) + std::ssize(segment.vectors) / model_.info().width;
    if (count > 0) visit(segment, first, count);
    first += count;
  }
  return first;
}

Activations ForwardPass::run(std::span<const Segment> segments, const Observer& observer) {
  segments_ = segments;
  observer_ = &observer;
  const Activations hidden = run_layers();
  for_each_segment(
      [](const Segment& segment, Index, Index count) { segment.memory->advance(count); });
  return hidden;
}

void ForwardPass::predict(const Activations& hidden, float* logits) {
  device_.project(hidden, model_.head, {logits, hidden.count, model_.info().vocabulary});
}

Activations ForwardPass::embed() {
  Activations x = hidden_rows(0);
  x.count = for_each_segment([&](const Segment& segment, Index first, Index count) {
    device_.copy_in(segment.vectors, x.rows(first, count));
    device_.look_up(model_.embedding, segment.tokens, x.rows(first, count));
  });
  device_.scale(static_cast<float>(model_.architecture.embedding_scale), x);
  device_.normalize(x, model_.embedding_norm, x);
  return x;
}

Activations ForwardPass::project_into(Buffer buffer, const Activations& h, const Linear& linear) {
  const Activations y = activations(buffer, h.count, linear.weights.outputs);
  device_.project(h, linear.weights, y);
  device_.add_bias(linear.bias, y);
  return y;
}

Activations ForwardPass::project_into(Buffer buffer, const Activations& h, const Projection& way,
                                      Index layer) {
  const Activations y = project_into(buffer, h, way.linear);
  if (way.convolution) {
    for_each_segment([&](const Segment& segment, Index first, Index count) {
      StreamMemory& memory = *segment.memory;
      device_.convolve(*way.convolution, memory.tail(layer), memory.position(),
                       y.rows(first, count));
    });
  }
  device_.activate(way.feature_map, y);
  return y;
}

void ForwardPass::add_linear(const Activations& y, const Linear& linear, const Activations& x) {
  device_.add_projection(y, linear.weights, x);
  device_.add_bias(linear.bias, x);
}

void ForwardPass::normalize_heads(const Norm& norm, Index heads, const Activations& x) {
  device_.normalize(x.per_head(heads), norm, x.per_head(heads));
}

Activations ForwardPass::mix(Index layer, const Activations& q, const Activations& k,
                             const Activations& v) {
  const Mixer& mixer = model_.layers[layer].mixer;
  const Shape& shape = mixer.op->spec().shape;
  const Activations y = activations(kHeads, q.count, mixer.output.weights.inputs);
  std::array<MixerItem, kMostMixerItems> group;
  std::size_t size = 0;
  for_each_segment([&](const Segment& segment, Index first, Index count) {
    const MixerItem& item = group[size++] = {&segment.memory->of_operator(layer),
                                             split_heads(q.rows(first, count), shape.heads),
                                             split_heads(k.rows(first, count), *shape.kv_heads),
                                             split_heads(v.rows(first, count), *shape.kv_heads),
                                             split_heads(y.rows(first, count), shape.heads)};
    if (*observer_) (*observer_)(layer, item.q, item.k, item.v);
    if (size == group.size() || first + count == y.count) {
      mixer.op->run(device_, std::span(group).first(std::exchange(size, 0)), form_);
    }
  });

  if (mixer.log_gammas.empty()) return y;
  for_each_segment([&](const Segment& segment, Index first, Index count) {
    device_.divide_by_decay_sums(mixer.log_gammas, segment.memory->position(),
                                 y.rows(first, count));
  });
  return y;
}

Activations ForwardPass::hidden_rows(Index count) const {
  return activations(kResidual, count, model_.info().width);
}

Activations ForwardPass::activations(Buffer buffer, Index count, Index width) const {
  return {workspace_ + buffer * buffer_floats_, count, width};
}

}  // namespace retain::detail
