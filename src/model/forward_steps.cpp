// The steps that forward.cpp is written in: buffers, projections, and each stream's share of rows.
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "model/forward.hpp"

namespace retain::detail {

ForwardPass::ForwardPass(const ModelData& model, Device& device, Index most_rows, Form form)
    : model_(model),
      device_(device),
      form_(form),
      buffer_floats_(round_up(most_rows * model.plan.widest, cpu::kPanel)),
      workspace_(device.reserve_rows(
          (model.plan.has_gated_buffers ? kGatedBuffers : kPlainBuffers) * buffer_floats_,
          most_rows, model.plan.widest)) {
  require(device.backend() == model.placement->backend(),
          "this works only with a model on the CPU, and the model is on a GPU");
  for (const Index layer : model.plan.unlike_layers) {
    for (const Mixer& mixer : model.layers[layer].mixers) mixer.op->reserve(device);
  }
}

Activations ForwardPass::run(std::span<const Segment> segments, const Observer& observer) {
  const Activations hidden = start(segments, observer);
  finish();
  return hidden;
}

Activations ForwardPass::start(std::span<const Segment> segments, const Observer& observer) {
  segments_ = {segments, model_.input_width()};
  observer_ = &observer;
  device_.expect(model_.plan.products);
  return run_layers();
}

void ForwardPass::finish() {
  device_.finish();
  std::exchange(segments_, {}).for_each([](const Segment& segment, Index, Index count) {
    segment.memory->advance(count);
  });
}

void ForwardPass::predict(const Activations& hidden, float* logits) {
  const Projected output = {&model_.head, {logits, hidden.count, model_.output_width()}};
  device_.project(hidden, {&output, 1});
}

Activations ForwardPass::embed() {
  const Activations x = hidden_rows(segments_.rows());
  if (model_.takes_frames()) {
    embed_frames(x);
  } else {
    device_.look_up(model_.embedding, segments_, x);
  }
  device_.scale(static_cast<float>(model_.architecture.embedding_scale), x);
  device_.normalize(x, model_.embedding_norm, x);
  return x;
}

/// x = input((frame − mean) / spread). The mean is not folded into the bias, where a sensor's large
/// offset would cancel.
void ForwardPass::embed_frames(const Activations& x) {
  const ModelInfo& info = model_.info();
  const Activations frames = activations(kFrames, x.count, info.input_dim);
  device_.standardize(segments_, info.input_mean, info.input_spread, frames);
  const Projected input = {&model_.input, x};
  device_.project(frames, {&input, 1});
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
    device_.convolve(*way.convolution, segments_, StreamMemory::first_part(model_, mixer) + 1, y);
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
  const Activations y = activations(kHeads, inputs.q.count, mixer.output.weights.inputs);
  const MixerRows rows = {inputs.q, inputs.k, inputs.v, y, inputs.g, inputs.beta};
  if (*observer_) {
    segments_.for_each([&](const Segment&, Index first, Index count) {
      (*observer_)(mixer, rows.item(mixer.op->spec().shape, first, count));
    });
  }
  mixer.op->run(device_, segments_, StreamMemory::first_part(model_, mixer.place), rows, form_);
  if (!mixer.log_gammas.empty()) device_.divide_by_decay_sums(mixer.log_gammas, segments_, y);
  return y;
}

Activations ForwardPass::hidden_rows(Index count) const {
  return activations(kResidual, count, model_.info().width);
}

Activations ForwardPass::activations(Buffer buffer, Index count, Index width) const {
  return {workspace_ + buffer * buffer_floats_, count, width};
}

}  // namespace retain::detail
