// RetNet (Sun et al., 2023):
//
//     x ← x + MultiScaleRetention(norm(x))
//     x ← x + FeedForward(norm(x))
//
// Any layer may have softmax attention in the place of retention.
// A norm, bias, activation or scale that a model does without is an identity, and costs nothing.
#include "model/forward.hpp"

namespace retain::detail {

Activations ForwardPass::run_layers() {
  const Activations x = embed();
  for (Index i = 0; i < std::ssize(model_.layers); ++i) {
    const Layer& layer = model_.layers[i];
    add_residual(layer.mixer_norm, x, [&](const Activations& h) { add_mixer(i, h, x); });
    add_residual(layer.ffn_norm, x,
                 [&](const Activations& h) { add_feed_forward(layer.ffn, h, x); });
  }
  device_.normalize(x, model_.final_norm, x);
  return x;
}

/// x ← α·x + f(norm(x)), or with the norm last x ← norm(α·x + f(x))
template <class Sublayer>
void ForwardPass::add_residual(const Norm& norm, const Activations& x,
                               const Sublayer& add_sublayer) {
  const bool is_post_norm = model_.architecture.is_post_norm;
  const Norm none;
  const Activations h = activations(kNormed, x.count, x.width);
  device_.normalize(x, is_post_norm ? none : norm, h);
  device_.scale(static_cast<float>(model_.architecture.residual_scale), x);
  add_sublayer(h);
  device_.normalize(x, is_post_norm ? norm : none, x);
}

void ForwardPass::add_mixer(Index layer, const Activations& h, const Activations& x) {
  const Mixer& mixer = model_.layers[layer].mixer;
  const Shape& shape = mixer.op->spec().shape;
  const Activations q = project_into(kQuery, h, mixer.query, layer);
  const Activations k = project_into(kKey, h, mixer.key, layer);
  const Activations v = project_into(kValue, h, mixer.value, layer);
  normalize_heads(mixer.query_norm, shape.heads, q);
  normalize_heads(mixer.key_norm, *shape.kv_heads, k);
  const Activations y = mix(layer, q, k, v);
  normalize_heads(mixer.head_norm, shape.heads, y);
  if (mixer.gate) {
    device_.apply_gate(mixer.gate_activation, project_into(kGate, h, *mixer.gate), y);
  }
  add_linear(y, mixer.output, x);
}

void ForwardPass::add_feed_forward(const FeedForward& ffn, const Activations& h,
                                   const Activations& x) {
  const Activations y = project_into(kUp, h, ffn.up);
  if (ffn.gate) {
    device_.apply_gate(ffn.activation, project_into(kGate, h, *ffn.gate), y);
  } else {
    device_.activate(ffn.activation, y);
  }
  device_.normalize(y, ffn.inner_norm, y);
  add_linear(y, ffn.down, x);
}

}  // namespace retain::detail
