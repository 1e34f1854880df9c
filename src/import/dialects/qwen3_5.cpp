// The text model of Qwen3.5, as transformers saves it alone or beside a vision tower. Each layer is
// Gated DeltaNet (Yang et al., 2025) or attention with a gate on its output.
//
// Its RoPE has three axes, for images. Text stands at one position on all three, which is plain
// RoPE.
#include "import/decoder.hpp"
#include "import/dialect.hpp"
#include "import/rope.hpp"
#include "import/settings.hpp"
#include "model/footprint.hpp"

namespace retain::detail {
namespace {

struct QwenHybrid {
  Architecture model;
  Rope rope = {};
};

Json text_config_of(const Json& config) {
  return config["text_config"].is_null() ? config : config["text_config"];
}

std::vector<bool> read_qwen_layers(const Json& text, Index layers) {
  if (!text["layer_types"].is_null()) return read_layer_kinds(text["layer_types"], layers);
  const Index interval = read_size(text["full_attention_interval"], 4);
  std::vector<bool> is_attention(layers);
  for (Index layer = interval - 1; layer < layers; layer += interval) is_attention[layer] = true;
  return is_attention;
}

MixerOptions read_gated_attention(const Json& text, QwenHybrid& qwen) {
  text["attn_output_gate"].require_supported(text["attn_output_gate"].boolean(true));
  MixerOptions mixer = read_biased_attention(text, qwen.model.info.width,
                                             {.heads = 16, .kv_heads = 4, .head_dim = 256});
  mixer.qk_norm = NormKind::rms;
  mixer.has_output_gate = mixer.is_gate_in_query = true;
  mixer.gate_activation = Activation::sigmoid;
  const Index positions = text["max_position_embeddings"].integer(1, kMostTrainedLength, 32768);
  qwen.rope = read_rope(text, mixer.heads.key_dim, positions, 0.25);
  mixer.heads.rotary_dim = 2 * std::ssize(qwen.rope.theta);
  qwen.model.info.trained_length = qwen.rope.length;
  return mixer;
}

MixerOptions read_delta_net(const Json& text) {
  // transformers ignores this key, and other runtimes do not.
  const Json gate = text["output_gate_type"];
  gate.require_supported(read_activation(gate, Activation::silu) == Activation::silu);
  const Shape shape = {.heads = read_size(text["linear_num_value_heads"], 32),
                       .key_dim = read_size(text["linear_key_head_dim"], 128),
                       .value_dim = read_size(text["linear_value_head_dim"], 128),
                       .qk_heads = read_size(text["linear_num_key_heads"], 16)};
  if (shape.key_dim % 2 != 0) text["linear_key_head_dim"].reject("but must be even");
  if (shape.heads % shape.query_heads() != 0) {
    text["linear_num_key_heads"].reject("but must divide linear_num_value_heads");
  }
  return {.heads = resolve_heads(shape, text),
          .convolution_taps = text["linear_conv_kernel_dim"].integer(1, kMostTaps, 4),
          .convolution_activation = read_activation(text["hidden_act"], Activation::silu),
          .qk_norm = NormKind::l2,
          .has_tables = false,
          .has_decay_gate = true,
          .has_delta_rule = true};
}

QwenHybrid read_qwen_hybrid(const Json& config) {
  const Json text = text_config_of(config);
  for (const Json& keys : {config, text}) refuse_other_arithmetic(keys, {"Qwen3_5", "Qwen3_5Text"});
  if (text["num_experts"].integer(0, kMostWidth, 0) > 0) {
    text["num_experts"].reject("but a mixture of experts is not supported");
  }
  QwenHybrid qwen = {read_decoder_basics(text, "qwen3_5", {.vocabulary = 248320})};
  Architecture& model = qwen.model;
  if (!config["eos_token_id"].is_null()) read_markers(config, model.info);
  model.ffn_width = read_size(text["intermediate_size"], 12288);
  const std::vector<bool> is_attention = read_qwen_layers(text, model.info.layers);
  MixerOptions attention;
  MixerOptions delta_net;
  if (has_kind(is_attention, true)) attention = read_gated_attention(text, qwen);
  if (has_kind(is_attention, false)) delta_net = read_delta_net(text);
  assign_kinds(is_attention, attention, delta_net, model);
  require_modest_footprint(model, config.file());
  return qwen;
}

/// Its norms store their weight less 1. The first `gained` channels also get `gain`.
void add_one(const Translation& part, const std::string& norm, Index gained = 0, double gain = 1) {
  part.edit(norm + ".weight", [&](Index channel, float weight) {
    return (1 + weight) * static_cast<float>(channel < gained ? gain : 1);
  });
}

void move_gated_attention(const Translation& layer, const MixerOptions& mixer, const Rope& rope) {
  move_self_attention(layer, mixer);
  // YaRN's gain is only on the channels that turn, so it cannot go into the scale.
  for (const char* norm : {"mixer.query_norm", "mixer.key_norm"}) {
    add_one(layer, norm, *mixer.heads.rotary_dim, rope.gain);
  }
  layer.put_tables(rope.tables(mixer.heads));
}

void move_delta_net(const Translation& layer, const MixerOptions& mixer, Index width) {
  const Index keys = mixer.heads.query_heads() * mixer.heads.key_dim;
  const Index values = mixer.heads.heads * mixer.heads.value_dim;
  layer.split("linear_attn.in_proj_qkv",
              {{"mixer.query", keys}, {"mixer.key", keys}, {"mixer.value", values}}, {width});
  layer.split("linear_attn.conv1d",
              {{"mixer.query_convolution", keys},
               {"mixer.key_convolution", keys},
               {"mixer.value_convolution", values}},
              {1, mixer.convolution_taps});
  layer.move("linear_attn.in_proj_a", "mixer.step");
  layer.rename("linear_attn.dt_bias", "mixer.step.bias");
  layer.rename("linear_attn.A_log", "mixer.log_rate");
  layer.move("linear_attn.in_proj_b", "mixer.beta");
  layer.move("linear_attn.norm", "mixer.head_norm");  // This one stores its weight as it is.
  layer.move("linear_attn.in_proj_z", "mixer.gate");
  layer.move("linear_attn.out_proj", "mixer.output");
}

Architecture translate_qwen_hybrid(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  auto [model, rope] = read_qwen_hybrid(config);
  // Each class of transformers reads the key at its own level. Where they differ, the file decides.
  if (config["tie_word_embeddings"].boolean(false) != model.ties_head) {
    model.ties_head = !theirs.has("lm_head.weight") || !theirs.has("model.embed_tokens.weight");
  }
  const Translation top(theirs, ours);
  top.move_embedding_and_head("model.embed_tokens", "lm_head", model.ties_head);
  top.move("model.norm", "final_norm");
  add_one(top, "final_norm");
  for (Index index = 0; index < model.info.layers; ++index) {
    const Translation layer = top.of_layer("model.layers.", index);
    const MixerOptions& mixer = model.mixer(index);
    layer.move("input_layernorm", "mixer_norm");
    if (mixer.softmax) {
      move_gated_attention(layer, mixer, rope);
    } else {
      move_delta_net(layer, mixer, model.info.width);
    }
    layer.move("post_attention_layernorm", "ffn_norm");
    move_gated_ffn(layer, "mlp", false);
    for (const char* norm : {"mixer_norm", "ffn_norm"}) add_one(layer, norm);
  }
  return model;
}

}  // namespace

Dialect qwen3_5_dialect() {
  return {.model_types = {"qwen3_5", "qwen3_5_text"},
          .require_supported = [](const Json& config) { read_qwen_hybrid(config); },
          .translate = translate_qwen_hybrid,
          .body = "model.",
          .embedding = "embed_tokens.weight",
          .head = "lm_head.weight",
          .unused_parts = {"visual", "mtp"}};
}

}  // namespace retain::detail
