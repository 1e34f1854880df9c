// Granite 4 without experts, as transformers saves it: each layer is Mamba-2 or attention.
#include <cmath>

#include "import/decoder.hpp"
#include "import/dialect.hpp"
#include "import/mamba_mixer.hpp"
#include "import/rope.hpp"
#include "import/settings.hpp"
#include "model/footprint.hpp"

namespace retain::detail {
namespace {

struct Granite {
  Architecture model;
  std::optional<Rope> rope = {};
  double residual_multiplier = 1;  ///< On all that a layer adds.
};

MixerOptions read_granite_attention(const Json& config, Granite& granite) {
  ModelInfo& info = granite.model.info;
  MixerOptions mixer = read_biased_attention(config, info.width, {});
  const Index positions = config["max_position_embeddings"].integer(1, kMostTrainedLength, 2048);
  const Json encoding = config["position_embedding_type"];
  mixer.has_tables = encoding.string("nope") == "rope";
  encoding.require_supported(mixer.has_tables || encoding.string("nope") == "nope");
  if (mixer.has_tables) granite.rope = read_rope(config, mixer.heads.key_dim, positions);
  const double gain = granite.rope ? granite.rope->gain : 1;
  // transformers hands a null to PyTorch's attention, which then takes its own default.
  const double if_null = config.has("attention_multiplier")
                             ? 1 / std::sqrt(static_cast<double>(mixer.heads.key_dim))
                             : 1;
  mixer.scale = read_scale(config["attention_multiplier"], if_null) * gain * gain;
  if (std::abs(*mixer.scale) > kMostScale) {
    config["attention_multiplier"].reject("which with RoPE's gain is too large for float32");
  }
  info.trained_length = granite.rope ? granite.rope->length : positions;
  return mixer;
}

Granite read_granite(const Json& config) {
  refuse_other_arithmetic(config, {"GraniteMoeHybrid"});
  const Json experts = config["num_local_experts"];
  if (experts.integer(0, kMostWidth, config.has("num_local_experts") ? 0 : 8) > 0) {
    experts.reject("but must be 0, since a mixture of experts is not supported");
  }
  Granite granite = {read_decoder_basics(config, "granitemoehybrid",
                                         {.vocabulary = 32000, .begin_token = 1, .end_token = 2})};
  Architecture& model = granite.model;
  model.ffn_width = read_size(config["shared_intermediate_size"], 1024);
  model.embedding_scale = read_scale(config["embedding_multiplier"], 1);
  granite.residual_multiplier = read_scale(config["residual_multiplier"], 1);
  model.has_matrix_scales = granite.residual_multiplier != 1;
  const double divisor = read_scale(config["logits_scaling"], 1);
  if (std::abs(divisor) * kMostScale < 1)
    config["logits_scaling"].reject("but the logits are divided by it");
  model.logit_scale = 1 / divisor;

  const Json types = config[config.has("layer_types") ? "layer_types" : "layers_block_type"];
  const std::vector<bool> is_attention = types.is_null()
                                             ? std::vector<bool>(model.info.layers)
                                             : read_layer_kinds(types, model.info.layers);
  // The keys of a kind of layer that the model lacks need not make sense.
  MixerOptions attention;
  MixerOptions mamba;
  if (has_kind(is_attention, true)) attention = read_granite_attention(config, granite);
  if (has_kind(is_attention, false)) {
    mamba = read_mamba_mixer(config, hybrid_mamba_keys("mamba_proj_bias"),
                             read_expanded(config["mamba_expand"], model.info.width));
  }
  assign_kinds(is_attention, attention, mamba, model);
  require_modest_footprint(model, config.file());
  return granite;
}

Architecture translate_granite(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  const auto [model, rope, residual_multiplier] = read_granite(config);
  const Index width = model.info.width;
  const Translation top(theirs, ours);
  top.move_embedding_and_head("model.embed_tokens", "lm_head", model.ties_head);
  top.move("model.norm", "final_norm");
  for (Index index = 0; index < model.info.layers; ++index) {
    const Translation layer = top.of_layer("model.layers.", index);
    const MixerOptions& mixer = model.mixer(index);
    layer.move("input_layernorm", "mixer_norm");
    if (mixer.softmax) {
      move_self_attention(layer, mixer);
      if (rope) layer.put_tables(rope->tables(mixer.heads));
    } else {
      move_mamba_mixer(layer, "mamba.", "mixer.", mixer, width);
    }
    layer.move("post_attention_layernorm", "ffn_norm");
    layer.split("shared_mlp.input_linear",
                {{"ffn.gate", model.ffn_width}, {"ffn.up", model.ffn_width}}, {width});
    layer.move("shared_mlp.output_linear", "ffn.down");
    if (!model.has_matrix_scales) continue;
    for (const char* part : {"mixer.output", "ffn.down"}) layer.scale(part, residual_multiplier);
  }
  if (model.has_matrix_scales) top.fill_in_scales();
  return model;
}

}  // namespace

Dialect granite_dialect() {
  return {.model_types = {"granitemoehybrid"},
          .require_supported = [](const Json& config) { read_granite(config); },
          .translate = translate_granite,
          .body = "model.",
          .embedding = "embed_tokens.weight",
          .head = "lm_head.weight"};
}

}  // namespace retain::detail
