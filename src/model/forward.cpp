// RetNet (Sun et al., 2023):
//
//     x ← x + MultiScaleRetention(norm(x))
//     x ← x + FeedForward(norm(x))
#include "model/forward.hpp"

#include <algorithm>

namespace retain::detail {
namespace {

/// The workspace's buffers, each as large as the widest activation. A name that repeats a number
/// takes over a buffer whose content has been used up.
enum Buffer {
  kResidual,
  kNormed,
  kQuery,
  kKey,
  kValue,
  kHeads,
  kBuffers,
  kGate = kQuery,
  kUp = kKey
};

Index widest_activation(const Description& model) {
  Index widest = model.info.width;
  for (const Layer& layer : model.layers) {
    widest = std::max(
        {widest, layer.mixer.query.outputs, layer.mixer.output.inputs, layer.ffn.up.outputs});
  }
  return widest;
}

MutableView split_heads(const Activations& x, Index heads) {
  const Extents extents = {heads, x.count, x.width / heads};
  return {x.data, extents, Strides::tokens_first(extents)};
}

}  // namespace

Activations ForwardPass::run_layers(std::span<const Token> tokens, std::span<State> states) {
  const Activations x = activations(kResidual, std::ssize(tokens), model_.info.width);
  const Activations h = activations(kNormed, x.count, x.width);
  for (Index t = 0; t < x.count; ++t) copy_row(model_.embedding, tokens[t], x.row(t));

  for (std::size_t i = 0; i < model_.layers.size(); ++i) {
    const Layer& layer = model_.layers[i];
    normalize(engine_, x, layer.mixer_norm, h);
    add_retention(layer.mixer, states[i], h, x);
    normalize(engine_, x, layer.ffn_norm, h);
    add_feed_forward(layer.ffn, h, x);
  }
  return x;
}

void ForwardPass::add_retention(const Mixer& mixer, State& state, const Activations& h,
                                const Activations& x) {
  const Shape& shape = mixer.retention.spec().shape;
  const View q = split_heads(project_into(kQuery, h, mixer.query), shape.heads);
  const View k = split_heads(project_into(kKey, h, mixer.key), *shape.kv_heads);
  const View v = split_heads(project_into(kValue, h, mixer.value), *shape.kv_heads);
  const Activations y = activations(kHeads, h.count, shape.heads * shape.value_dim);

  mixer.retention.run(context_, state, q, k, v, split_heads(y, shape.heads), form_);
  normalize(engine_, y.per_head(shape.heads), mixer.head_norm, y.per_head(shape.heads));
  if (mixer.gate) silu_gate(engine_, project_into(kGate, h, *mixer.gate), y);
  add_projection(engine_, y, mixer.output, x);
}

void ForwardPass::add_feed_forward(const FeedForward& ffn, const Activations& h,
                                   const Activations& x) {
  const Activations y = project_into(kUp, h, ffn.up);
  silu_gate(engine_, project_into(kGate, h, ffn.gate), y);
  add_projection(engine_, y, ffn.down, x);
}

void ForwardPass::predict(const Activations& x, float* logits) {
  const Activations h = activations(kNormed, x.count, x.width);
  normalize(engine_, x, model_.final_norm, h);
  project(engine_, h, model_.head, {logits, x.count, model_.info.vocabulary});
}

ForwardPass::ForwardPass(const Description& model, Context& context, Index most_tokens, Form form)
    : model_(model),
      context_(context),
      engine_(Engine::of(context)),
      form_(form),
      buffer_floats_(round_up(most_tokens * widest_activation(model), cpu::kPanel)),
      workspace_(engine_.workspace(kBuffers * buffer_floats_)) {
  for (const Layer& layer : model.layers) layer.mixer.retention.reserve(context);
}

Activations ForwardPass::project_into(int buffer, const Activations& x, const Weights& weights) {
  const Activations y = activations(buffer, x.count, weights.outputs);
  project(engine_, x, weights, y);
  return y;
}

Activations ForwardPass::activations(int buffer, Index count, Index width) const {
  return {workspace_ + buffer * buffer_floats_, count, width};
}

}  // namespace retain::detail
