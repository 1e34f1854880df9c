// syncdoth/RetNet before October 2023, which applied xPos to q and k.
//
// It has use_bias_in_msr, use_bias_in_msr_out, use_bias_in_mlp and use_default_gamma. Its decays
// are the saved msr.decay and msr.xpos.scale.
#include <cmath>

#include "base/fail.hpp"
#include "import/dialect.hpp"
#include "import/settings.hpp"
#include "import/translation.hpp"
#include "model/footprint.hpp"

namespace retain::detail {
namespace {

Architecture read_config(const Json& config, const Checkpoint& theirs) {
  Architecture model;
  model.info.dialect = "early-xpos";
  model.info.vocabulary = config["vocab_size"].is_null()
                              ? vocabulary_of(theirs.at("model.embedding.weight"))
                              : read_size(config["vocab_size"]);
  model.info.width = read_size(config["hidden_size"], 2048);
  model.info.layers = read_layers(config["num_layers"], 24);
  model.info.end_tokens = {50256};
  read_markers(config, model.info);
  const Json key = config["num_heads"];
  const Index heads = read_size(key, 8);
  model.heads =
      resolve_heads({.heads = heads,
                     .key_dim = per_head(read_size(config["qk_dim"], 2048), "key", heads, key),
                     .value_dim = per_head(read_size(config["v_dim"], 4096), "value", heads, key)},
                    config);
  model.ffn_width = read_size(config["ffn_proj_size"], 4096);
  model.ties_head = is_on(config, "tie_word_embeddings");
  model.block_norm = NormKind::layer;
  model.final_norm = NormKind::none;
  model.norm_epsilon = 1e-5;
  model.has_qkv_bias = config["use_bias_in_msr"].boolean(false);
  model.head_norm = NormKind::layer;
  model.has_head_norm_weight = false;
  model.has_output_bias = config["use_bias_in_msr_out"].boolean(false);
  model.ffn_activation = Activation::gelu;
  model.has_ffn_gate = false;
  model.has_ffn_bias = is_on(config, "use_bias_in_mlp");
  require_modest_footprint(model, config.file());
  return model;
}

std::vector<double> logarithms(const Tensor& factors) {
  std::vector<double> values = factors.doubles();
  for (double& value : values) {
    require(value >= 0 && value <= 1, factors.label, " holds ", value,
            ", but a decay must be from 0 to 1");
    value = std::log(value);
  }
  return values;
}

/// θ and ζ run across the whole width, before it is split into heads. γ and ζ are saved.
Tables take_tables(const Translation& layer, const Shape& shape) {
  const Index pairs = shape.heads * shape.key_dim / 2;
  const std::vector<double> log_gammas = logarithms(layer.take("msr.decay", {shape.heads}));
  const std::vector<double> log_zetas = logarithms(layer.take("msr.xpos.scale", {pairs}));
  Spec spec = {.shape = shape};
  for (Index pair = 0; pair < pairs; ++pair) {
    const double fraction = static_cast<double>(pair) / static_cast<double>(pairs);
    spec.theta.push_back(Angle::from_radians(std::pow(10000.0, -fraction)));
    spec.log_decay.push_back(log_gammas[2 * pair / shape.key_dim] +
                             log_zetas[pair] / Spec::kScaleBase);
  }
  return Tables(spec);
}

void move_block(const Translation& layer, const Architecture& model) {
  const Index keys = model.heads.heads * model.heads.key_dim;
  const Index values = model.heads.heads * model.heads.value_dim;
  layer.move("ln1", "mixer_norm", true);
  layer.split("msr.qkv", {{"mixer.query", keys}, {"mixer.key", keys}, {"mixer.value", values}},
              {model.info.width}, model.has_qkv_bias);
  layer.move("msr.gated", "mixer.gate");
  layer.move("msr.proj", "mixer.output", model.has_output_bias);
  layer.put_tables(take_tables(layer, model.heads));
  layer.move("ln2", "ffn_norm", true);
  layer.move("ffn.0", "ffn.up", model.has_ffn_bias);
  layer.move("ffn.2", "ffn.down", model.has_ffn_bias);
}

Architecture translate_early_xpos(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  Architecture model = read_config(config, theirs);
  const Translation top(theirs, ours);
  top.move_embedding_and_head("model.embedding", "lm_head", model.ties_head);
  for (Index index = 0; index < model.info.layers; ++index) {
    move_block(top.of_layer("model.blocks.", index), model);
  }
  return model;
}

bool is_early_xpos(const Json& config, const Checkpoint& tensors) {
  return !config.has("expand_v") &&  // That is fla's.
         (config.has("qk_dim") || !tensors.prefixes_of("embedding.weight").empty());
}

}  // namespace

Dialect early_xpos_dialect() {
  return {.model_types = {"retnet"},
          .recognizes = is_early_xpos,
          .translate = translate_early_xpos,
          .body = "model.",
          .embedding = "embedding.weight",
          .head = "lm_head.weight"};
}

}  // namespace retain::detail
