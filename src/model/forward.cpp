// RetNet (Sun et al., 2023):
//
//     x ← x + MultiScaleRetention(norm(x))
//     x ← x + FeedForward(norm(x))
//
// Any layer may have softmax attention in the place of retention, or several mixers side by side.
// With gates, retention is also Mamba-2 (Dao and Gu, 2024) and Gated DeltaNet (Yang et al., 2025).
// A norm, bias, activation or scale that a model does without is an identity, and costs nothing.
#include "model/forward.hpp"

namespace retain::detail {

Activations ForwardPass::run_layers() {
  const Activations x = embed();
  for (const Layer& layer : model_.layers) {
    add_residual(layer.mixer_norm, x, [&](const Activations& h) {
      for (const Mixer& mixer : layer.mixers) add_mixer(mixer, h, x);
    });
    if (!layer.ffn) continue;
    add_residual(layer.ffn_norm, x,
                 [&](const Activations& h) { add_feed_forward(*layer.ffn, h, x); });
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

void ForwardPass::add_mixer(const Mixer& mixer, const Activations& h, const Activations& x) {
  MixerInputs inputs = project_inputs(mixer, h);
  const Activations v = inputs.v;
  device_.normalize(inputs.q, mixer.query_norm, inputs.q);
  device_.normalize(inputs.k, mixer.key_norm, inputs.k);
  choose_gates(mixer, inputs);
  const Activations y = mix(mixer, inputs);
  device_.add_weighted(mixer.skip, v, y);
  if (mixer.is_gate_before_norm) apply_output_gate(mixer, inputs, y);
  device_.normalize(y, mixer.head_norm, y);
  if (!mixer.is_gate_before_norm) apply_output_gate(mixer, inputs, y);
  add_linear(y, mixer.output, x);
}

void ForwardPass::add_feed_forward(const FeedForward& ffn, const Activations& h,
                                   const Activations& x) {
  const Projected up = into(kUp, h, ffn.up);
  if (ffn.gate) {
    device_.project_gated(h, ffn.activation, into(kGate, h, *ffn.gate), up);
  } else {
    device_.project(h, {&up, 1});
    device_.activate(ffn.activation, up.y);
  }
  device_.normalize(up.y, ffn.inner_norm, up.y);
  add_linear(up.y, ffn.down, x);
}

}  // namespace retain::detail
