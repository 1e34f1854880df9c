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
      workspace_(device.reserve_rows(
          (model.plan.has_gated_buffers ? kGatedBuffers : kPlainBuffers) * buffer_floats_,
          most_rows, model.plan.widest)) {
  for (const Index layer : model.plan.unlike_layers) {
    for (const Mixer& mixer : model.layers[layer].mixers) mixer.op->reserve(device);
  }
}

/// Calls `visit(segment, first row, rows)` on each that is not empty. Returns all their rows.
template <class Visit>
Index ForwardPass::for_each_segment(const Visit& visit) const {
  Index first = 0;
  for (const Segment& segment : segments_) {
    const Index count =
        std::ssize(segment.tokens) + std::ssize(segment.vectors) / model_.input_width();
    if (count > 0) visit(segment, first, count);
    first += count;
  }
  return first;
}

Activations ForwardPass::run(std::span<const Segment> segments, const Observer& observer) {
  segments_ = segments;
  observer_ = &observer;
  device_.expect(model_.plan.products);
  const Activations hidden = run_layers();
  for_each_segment(
      [](const Segment& segment, Index, Index count) { segment.memory->advance(count); });
  return hidden;
}

void ForwardPass::predict(const Activations& hidden, float* logits) {
  const Projected output = {&model_.head, {logits, hidden.count, model_.output_width()}};
  device_.project(hidden, {&output, 1});
}

Activations ForwardPass::embed() {
  const Activations x = model_.takes_frames() ? embed_frames() : embed_tokens();
  device_.scale(static_cast<float>(model_.architecture.embedding_scale), x);
  device_.normalize(x, model_.embedding_norm, x);
  return x;
}

Activations ForwardPass::embed_tokens() {
  Activations x = hidden_rows(0);
  x.count = for_each_segment([&](const Segment& segment, Index first, Index count) {
    device_.copy_in(segment.vectors, x.rows(first, count));
    device_.look_up(model_.embedding, segment.tokens, x.rows(first, count));
  });
  return x;
}

/// x = input((frame − mean) / spread). The mean is not folded into the bias, where a sensor's large
/// offset would cancel.
Activations ForwardPass::embed_frames() {
  const ModelInfo& info = model_.info();
  Activations frames = activations(kFrames, 0, info.input_dim);
  frames.count = for_each_segment([&](const Segment& segment, Index first, Index count) {
    device_.standardize(segment.vectors, info.input_mean, info.input_spread,
                        frames.rows(first, count));
  });
  const Projected x = into(kResidual, frames, model_.input);
  device_.project(frames, {&x, 1});
  return x.y;
}

Projected ForwardPass::into(Buffer buffer, const Activations& h, const Linear& linear) const {
  return {&linear, activations(buffer, h.count, linear.weights.outputs)};
}

/// All of a mixer's matrices that take h are multiplied together.
ForwardPass::MixerInputs ForwardPass::project_inputs(const Mixer& mixer, const Activations& h) {
  std::array<Projected, sizeof(MixerInputs) / sizeof(Activations)> outputs;
  std::size_t count = 0;
  const auto add = [&](Buffer buffer, const Linear& linear) {
    return (outputs[count++] = into(buffer, h, linear)).y;
  };
  MixerInputs inputs = {add(mixer.is_gate_in_query ? kQueryAndGate : kQuery, mixer.query.linear),
                        add(kKey, mixer.key.linear), add(kValue, mixer.value.linear)};
  if (mixer.decay) inputs.g = add(kDecays, mixer.decay->step);
  if (mixer.beta) inputs.beta = add(kBetas, *mixer.beta);
  if (mixer.gate) inputs.gate = add(kGate, *mixer.gate);
  device_.project(h, std::span(outputs).first(count));

  if (mixer.is_gate_in_query) {
    split_query(mixer, inputs);
  } else {
    shape_input(mixer.query, mixer.place, inputs.q);
  }
  shape_input(mixer.key, mixer.place, inputs.k);
  shape_input(mixer.value, mixer.place, inputs.v);
  return inputs;
}

void ForwardPass::split_query(const Mixer& mixer, MixerInputs& inputs) {
  const Shape& shape = mixer.op->spec().shape;
  const Activations both = inputs.q.per_head(shape.heads);
  inputs.q = activations(kQuery, inputs.q.count, shape.heads * shape.key_dim);
  inputs.gate = activations(kGate, inputs.q.count, shape.heads * shape.value_dim);
  device_.copy_channels(both, 0, inputs.q.per_head(shape.heads));
  device_.copy_channels(both, shape.key_dim, inputs.gate.per_head(shape.heads));
  device_.activate(mixer.query.feature_map, inputs.q);
}

/// y ← feature_map(convolution(y))
void ForwardPass::shape_input(const Projection& way, MixerPlace mixer, const Activations& y) {
  if (way.convolution) {
    for_each_segment([&](const Segment& segment, Index first, Index count) {
      StreamMemory& memory = *segment.memory;
      device_.convolve(*way.convolution, memory.tail(mixer), memory.position(),
                       y.rows(first, count));
    });
  }
  device_.activate(way.feature_map, y);
}

/// Mamba-2 also multiplies v by the step that g is made from.
void ForwardPass::choose_gates(const Mixer& mixer, MixerInputs& inputs) {
  const Index value_dim = mixer.op->spec().shape.value_dim;
  if (mixer.decay) {
    const Activations v = inputs.v;
    if (mixer.decay->scales_value) inputs.v = activations(kStepped, v.count, v.width);
    device_.choose_decays(mixer.decay->rule, inputs.g, value_dim, v, inputs.v);
  }
  if (mixer.beta) device_.choose_betas(inputs.beta, value_dim, inputs.v);
}

void ForwardPass::apply_output_gate(const Mixer& mixer, const MixerInputs& inputs,
                                    const Activations& y) {
  if (inputs.gate.data != nullptr) device_.apply_gate(mixer.gate_activation, inputs.gate, y);
}

/// This uses y up.
void ForwardPass::add_linear(const Activations& y, const Linear& linear, const Activations& x) {
  device_.scale(linear.scale, y);
  device_.add_projection(y, linear.weights, x);
  device_.add_bias(linear.bias, x);
}

Activations ForwardPass::mix(const Mixer& mixer, const MixerInputs& inputs) {
  const Shape& shape = mixer.op->spec().shape;
  const Activations y = activations(kHeads, inputs.q.count, mixer.output.weights.inputs);
  std::array<MixerItem, kMostMixerItems> group;
  std::size_t size = 0;
  for_each_segment([&](const Segment& segment, Index first, Index count) {
    const auto share = [&](const Activations& x, Index heads) {
      return x.data != nullptr ? split_heads(x.rows(first, count), heads) : MutableView();
    };
    const MixerItem& item =
        group[size++] = {&segment.memory->of_operator(mixer.place),
                         share(inputs.q, shape.query_heads()),
                         share(inputs.k, shape.key_heads()),
                         share(inputs.v, shape.value_heads()),
                         share(y, shape.heads),
                         {share(inputs.g, shape.heads), share(inputs.beta, shape.heads)}};
    if (*observer_) (*observer_)(mixer, item);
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
