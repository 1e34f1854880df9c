// Falcon-H1, as transformers saves it: each layer has attention and Mamba-2 side by side, and a
// multiplier at nearly every matrix.
#include "base/fail.hpp"
#include "import/decoder.hpp"
#include "import/dialect.hpp"
#include "import/mamba_mixer.hpp"
#include "import/rope.hpp"
#include "import/settings.hpp"
#include "model/footprint.hpp"

namespace retain::detail {
namespace {

template <std::size_t Count>
std::array<double, Count> read_multipliers(const Json& list) {
  const std::vector<Json> given = list.elements();
  if (!list.is_null() && given.size() != Count)
    list.reject(concat("but must be ", Count, " numbers"));
  std::array<double, Count> multipliers = {};
  for (std::size_t i = 0; i < Count; ++i) multipliers[i] = given.empty() ? 1 : read_scale(given[i]);
  return multipliers;
}

struct FalconMultipliers {
  explicit FalconMultipliers(const Json& config)
      : attention_input(read_scale(config["attention_in_multiplier"], 1)),
        key(read_scale(config["key_multiplier"], 1)),
        attention_output(read_scale(config["attention_out_multiplier"], 1)),
        mamba{read_scale(config["ssm_in_multiplier"], 1),
              read_multipliers<5>(config["ssm_multipliers"])},
        mamba_output(read_scale(config["ssm_out_multiplier"], 1)),
        gate_and_down(read_multipliers<2>(config["mlp_multipliers"])) {}

  double attention_input;
  double key;
  double attention_output;
  MambaMultipliers mamba;
  double mamba_output;
  std::array<double, 2> gate_and_down;
};

struct Falcon {
  Architecture model;
  Rope rope;
  FalconMultipliers multipliers;
};

MixerOptions read_falcon_mamba(const Json& config, Index width) {
  const std::optional<Index> channels = read_nullable(config, "mamba_d_ssm", kMostWidth, 1024);
  MixerOptions mixer =
      read_mamba_mixer(config, hybrid_mamba_keys("projectors_bias"),
                       channels ? *channels : read_expanded(config["mamba_expand"], width));
  mixer.is_gate_before_norm = !is_on(config, "mamba_norm_before_gate");
  if (!config["mamba_rms_norm"].boolean(false)) {
    mixer.head_norm = NormKind::none;
    mixer.norm_groups = 0;
    mixer.is_gate_before_norm = false;
  }
  return mixer;
}

Falcon read_falcon(const Json& config) {
  refuse_other_arithmetic(config, {"FalconH1"});
  // The authors' training code has these two, and transformers gives every layer all three parts.
  config["attn_layer_indices"].require_supported(config["attn_layer_indices"].is_null());
  config["mamba_use_mlp"].require_supported(config["mamba_use_mlp"].boolean(true));
  Architecture model = read_decoder_basics(
      config, "falcon_h1",
      {.vocabulary = 128000, .begin_token = 1, .end_token = 2, .epsilon = 1e-5});
  static_cast<MixerOptions&>(model) =
      read_biased_attention(config, model.info.width, {.kv_heads = 8});
  model.side_mixers = {read_falcon_mamba(config, model.info.width)};
  model.ffn_width = read_size(config["intermediate_size"], 14336);
  model.has_ffn_bias = config["mlp_bias"].boolean(false);
  model.has_matrix_scales = true;
  model.embedding_scale = read_scale(config["embedding_multiplier"], 1);
  model.logit_scale = read_scale(config["lm_head_multiplier"], 1);
  require_modest_footprint(model, config.file());
  const Rope rope =
      read_rope(config, model.heads.key_dim,
                config["max_position_embeddings"].integer(1, kMostTrainedLength, 8192));
  model.scale = rope.scale();
  model.info.trained_length = rope.length;
  return {model, rope, FalconMultipliers(config)};
}

void move_falcon_layer(const Translation& layer, const Architecture& model,
                       const FalconMultipliers& multipliers) {
  layer.move("input_layernorm", "mixer_norm");
  move_self_attention(layer, model);
  layer.scale("mixer.query", 1, multipliers.attention_input);
  layer.scale("mixer.key", multipliers.key, multipliers.attention_input);
  layer.scale("mixer.value", 1, multipliers.attention_input);
  layer.scale("mixer.output", multipliers.attention_output);
  move_mamba_mixer(layer, "mamba.", "side.0.", model.side_mixers.front(), model.info.width,
                   multipliers.mamba);
  layer.scale("side.0.output", multipliers.mamba_output);
  layer.move("pre_ff_layernorm", "ffn_norm");
  move_gated_ffn(layer, "feed_forward", model.has_ffn_bias);
  layer.scale("ffn.gate", multipliers.gate_and_down[0]);
  layer.scale("ffn.up", 1);
  layer.scale("ffn.down", multipliers.gate_and_down[1]);
}

Architecture translate_falcon(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  const auto [model, rope, multipliers] = read_falcon(config);
  const Tables tables = rope.tables(model.heads);
  const Translation top(theirs, ours);
  top.move_embedding_and_head("model.embed_tokens", "lm_head", model.ties_head);
  top.move("model.final_layernorm", "final_norm");
  for (Index index = 0; index < model.info.layers; ++index) {
    const Translation layer = top.of_layer("model.layers.", index);
    move_falcon_layer(layer, model, multipliers);
    layer.put_tables(tables);
  }
  return model;
}

}  // namespace

Dialect falcon_h1_dialect() {
  return {.model_types = {"falcon_h1"},
          .require_supported = [](const Json& config) { read_falcon(config); },
          .translate = translate_falcon,
          .body = "model.",
          .embedding = "embed_tokens.weight",
          .head = "lm_head.weight"};
}

}  // namespace retain::detail
