// microsoft/torchscale, and syncdoth/RetNet, which is its port to Hugging Face. Their three forms
// normalise differently and so disagree; we compute what their recurrent form does.
//
// Both have decoder_normalize_before, deepnorm, subln, activation_fn, no_scale_embedding,
// layernorm_embedding and layernorm_eps. torchscale adds share_decoder_input_output_embed, and
// syncdoth use_glu, use_ffn_rms_norm and use_lm_decay. Mixtures of experts, multiway and
// no_output_layer are refused. The tables are the saved retnet_rel_pos.angle and .decay.
#include <cmath>

#include "base/fail.hpp"
#include "import/dialect.hpp"
#include "import/settings.hpp"
#include "import/translation.hpp"
#include "model/footprint.hpp"

namespace retain::detail {
namespace {

Architecture read_shared_config(const Json& config, const char* dialect, Index vocabulary) {
  Architecture model;
  model.info.dialect = dialect;
  model.info.vocabulary = vocabulary;
  model.info.width = read_size(config["decoder_embed_dim"], 768);
  model.info.layers = read_layers(config["decoder_layers"], 12);
  const Json key = config["decoder_retention_heads"];
  const Index heads = read_size(key, 3);
  const Index values = read_size(config["decoder_value_embed_dim"], 1280);
  model.heads = resolve_heads({.heads = heads,
                               .key_dim = per_head(model.info.width, "key", heads, key),
                               .value_dim = per_head(values, "value", heads, key)},
                              config);
  model.ffn_width = read_size(config["decoder_ffn_embed_dim"], 1280);
  if (!is_on(config, "no_scale_embedding")) {
    model.embedding_scale = std::sqrt(static_cast<double>(model.info.width));
  }
  if (config["layernorm_embedding"].boolean(false)) model.embedding_norm = NormKind::rms;
  model.norm_epsilon = read_epsilon(config["layernorm_eps"]);
  model.is_post_norm = !is_on(config, "decoder_normalize_before");
  if (config["deepnorm"].boolean(false)) {
    model.residual_scale = std::sqrt(std::sqrt(2 * static_cast<double>(model.info.layers)));
  }
  model.divides_by_decay_sum = true;
  model.has_head_norm_weight = false;
  model.ffn_activation = read_activation(config["activation_fn"], Activation::gelu);
  require_modest_footprint(model, config.file());
  return model;
}

/// The saved values count, not the formulas: a 16-bit checkpoint was trained with them rounded.
Tables take_tables(const Translation& top, const std::string& prefix, const Shape& shape) {
  const Tensor angle = top.take(prefix + "retnet_rel_pos.angle", {shape.key_dim});
  const Tensor decay = top.take(prefix + "retnet_rel_pos.decay", {shape.heads});
  const std::vector<Angle> angles = angle.angles();
  const std::vector<double> log_gammas = decay.doubles();
  require_log_decays(decay.label, log_gammas);
  Spec spec = {.shape = shape};
  for (const double log_gamma : log_gammas) {
    for (Index channel = 0; channel < shape.key_dim; channel += 2) {
      require(angles[channel] == angles[channel + 1], angle.label, " must hold each angle twice");
      spec.theta.push_back(angles[channel]);
      spec.log_decay.push_back(log_gamma);
    }
  }
  return Tables(spec);
}

void move_layer(const Translation& layer, const Architecture& model) {
  layer.move("retention_layer_norm", "mixer_norm");
  layer.move("retention.q_proj", "mixer.query");
  layer.move("retention.k_proj", "mixer.key");
  layer.move("retention.v_proj", "mixer.value");
  layer.move("retention.g_proj", "mixer.gate");
  layer.move("retention.out_proj", "mixer.output");
  layer.move("final_layer_norm", "ffn_norm");
  layer.move("ffn.fc2", "ffn.down", model.has_ffn_bias);
  // The activation is on fc1, so what they call the gate is what we call up.
  layer.move("ffn.fc1", model.has_ffn_gate ? "ffn.gate" : "ffn.up", model.has_ffn_bias);
  if (model.has_ffn_gate) layer.move("ffn.gate", "ffn.up");
  if (model.ffn_inner_norm != NormKind::none) {
    layer.move("ffn.ffn_layernorm", "ffn.inner_norm", model.ffn_inner_norm == NormKind::layer);
  }
}

void move_tensors(const Translation& top, const std::string& prefix, const std::string& head,
                  const Architecture& model) {
  top.move_embedding_and_head(prefix + "embed_tokens", head, model.ties_head);
  if (model.embedding_norm != NormKind::none) {
    top.move(prefix + "layernorm_embedding", "embedding_norm");
  }
  if (model.final_norm != NormKind::none) top.move(prefix + "layer_norm", "final_norm");
  const Tables tables = take_tables(top, prefix, model.heads);
  for (Index index = 0; index < model.info.layers; ++index) {
    const Translation layer = top.of_layer(prefix + "layers.", index);
    move_layer(layer, model);
    layer.put_tables(tables);
  }
}

Architecture translate_torchscale(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  config["moe_freq"].require_supported(config["moe_freq"].number(0) == 0);
  for (const char* key : {"use_xmoe", "multiway", "no_output_layer"}) {
    config[key].require_supported(!config[key].boolean(false));
  }
  if (theirs.has("version")) theirs.take("version");  // fairseq's mark on its decoders.
  if (const std::string bias = "layers.0.retention.q_proj.bias"; theirs.has(bias)) {
    fail(theirs.at(bias).label,
         " marks torchscale's design before 28 September 2023, which is not supported");
  }
  // The caller of torchscale brings the embedding, and may leave vocab_size at −1.
  const Index vocabulary = config["vocab_size"].number(-1) == -1
                               ? vocabulary_of(theirs.at("embed_tokens.weight"))
                               : read_size(config["vocab_size"]);
  Architecture model = read_shared_config(config, "torchscale", vocabulary);
  read_markers(config, model.info);
  model.ties_head = config["share_decoder_input_output_embed"].boolean(false);
  if (model.is_post_norm) model.final_norm = NormKind::none;
  move_tensors({theirs, ours}, "", "output_projection", model);
  return model;
}

Architecture translate_syncdoth(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  for (const char* key : {"use_rms_norm", "groupnorm_affine", "use_bias", "parallel_residual",
                          "rotary_percentage", "retnet_stability_update"}) {
    if (config.has(key)) {
      config[key].reject("which marks the RetNet-XATL fork; it is not supported");
    }
  }
  Architecture model =
      read_shared_config(config, "syncdoth", read_size(config["vocab_size"], 50257));
  model.info.end_tokens = {0};
  read_markers(config, model.info);
  model.ties_head = config["tie_word_embeddings"].boolean(false);

  const bool is_deep = config["deepnorm"].boolean(false);
  const bool has_subln = is_on(config, "subln") && !is_deep;
  model.is_post_norm = is_deep || (model.is_post_norm && !has_subln);
  if (model.is_post_norm) model.final_norm = NormKind::none;
  model.has_ffn_gate = is_on(config, "use_glu");
  model.has_ffn_bias = !model.has_ffn_gate;
  if (has_subln && !model.has_ffn_gate) {
    model.ffn_inner_norm =
        config["use_ffn_rms_norm"].boolean(false) ? NormKind::rms : NormKind::layer;
  }
  move_tensors({theirs, ours}, "model.", "lm_head", model);
  return model;
}

bool is_torchscale_or_its_port(const Json& config, const Checkpoint& tensors) {
  return !config.has("expand_v") &&  // That is fla's.
         (config.has("decoder_embed_dim") || !tensors.prefixes_of("embed_tokens.weight").empty());
}

/// By the name of the head, or failing that by the key that ties it.
bool is_torchscale(const Json& config, const Checkpoint& tensors) {
  if (!is_torchscale_or_its_port(config, tensors)) return false;
  if (!tensors.prefixes_of("output_projection.weight").empty()) return true;
  if (!tensors.prefixes_of("lm_head.weight").empty()) return false;
  const bool shares = config["share_decoder_input_output_embed"].boolean(false);
  const bool ties = config["tie_word_embeddings"].boolean(false);
  return shares != ties ? shares : config["model_type"].is_null();
}

}  // namespace

Dialect torchscale_dialect() {
  return {.model_types = {"retnet"},
          .recognizes = is_torchscale,
          .translate = translate_torchscale,
          .body = "",
          .embedding = "embed_tokens.weight",
          .head = "output_projection.weight"};
}

Dialect syncdoth_dialect() {
  return {.model_types = {"retnet"},
          .recognizes = is_torchscale_or_its_port,
          .translate = translate_syncdoth,
          .body = "model.",
          .embedding = "embed_tokens.weight",
          .head = "lm_head.weight"};
}

}  // namespace retain::detail
