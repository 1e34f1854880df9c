#include "model/dialects.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/memory.hpp"

namespace retain::detail {
namespace {

constexpr Index kFormatVersion = 1;
constexpr Index kMostSize = Index{1} << 22;
constexpr Index kMostLayers = 4096;

Index size(const Json& value, std::optional<Index> fallback = {}) {
  return value.integer(1, kMostSize, fallback);
}

float epsilon(const Json& value) {
  const double number = value.number(1e-6);
  if (number < 0 || number > 1) value.reject("but must be from 0 to 1");
  return static_cast<float>(number);
}

/// One id, a list of them, or none.
std::vector<Token> markers(const Json& value, Index least, Index most) {
  if (value.is_null()) return {};
  std::vector<Token> tokens;
  for (const Json& id : value.is_array() ? value.elements() : std::vector{value}) {
    tokens.push_back(static_cast<Token>(id.integer(least, most)));
  }
  return tokens;
}

std::optional<Token> first_of(const std::vector<Token>& tokens) {
  return tokens.empty() ? std::nullopt : std::optional(tokens.front());
}

/// An id that the vocabulary lacks is a default that nobody changed.
std::vector<Token> fla_markers(const Json& config, const char* key, Token fallback,
                               Index vocabulary) {
  std::vector<Token> tokens =
      config.has(key) ? markers(config[key], -kMostSize, kMostSize) : std::vector{fallback};
  std::erase_if(tokens, [&](Token token) { return token < 0 || token >= vocabulary; });
  return tokens;
}

Blueprint read_own(const Json& config) {
  if (size(config["format_version"]) > kFormatVersion) {
    config["format_version"].reject(concat("but this release reads up to ", kFormatVersion));
  }
  const std::string layout = config["pair_layout"].string("interleaved");
  if (layout != "interleaved" && layout != "half") {
    config["pair_layout"].reject("but must be interleaved or half");
  }
  const Index vocabulary = size(config["vocab_size"]);
  // Not nested in the braces below, where g++ 12 would destroy it twice if a later member threw.
  const ModelInfo info = {
      .dialect = "retain",
      .vocabulary = vocabulary,
      .width = size(config["hidden_size"]),
      .layers = config["num_hidden_layers"].integer(1, kMostLayers),
      .begin_token = first_of(markers(config["bos_token_id"], 0, vocabulary - 1)),
      .end_tokens = markers(config["eos_token_id"], 0, vocabulary - 1)};
  return {
      .info = info,
      .heads = {.heads = size(config["num_heads"]),
                .key_dim = size(config["key_dim"]),
                .value_dim = size(config["value_dim"]),
                .kv_heads = config["num_kv_heads"].optional_integer(1, kMostSize),
                .rotary_dim = config["rotary_dim"].optional_integer(0, kMostSize)},
      .layout = layout == "half" ? PairLayout::half : PairLayout::interleaved,
      .scale = config["scale"].is_null() ? std::nullopt : std::optional(config["scale"].number()),
      .ffn_width = size(config["intermediate_size"]),
      .norm_epsilon = epsilon(config["norm_eps"]),
      .ties_head = config["tie_word_embeddings"].boolean(false),
      .names = {.embedding = "embedding.weight",
                .final_norm = "final_norm.weight",
                .head = "head.weight",
                .layer_prefix = "layers.",
                .mixer_norm = "mixer_norm.weight",
                .query = "mixer.query.weight",
                .key = "mixer.key.weight",
                .value = "mixer.value.weight",
                .gate = "mixer.gate.weight",
                .head_norm = "mixer.head_norm.weight",
                .output = "mixer.output.weight",
                .theta = "mixer.theta",
                .log_decay = "mixer.log_decay",
                .ffn_norm = "ffn_norm.weight",
                .ffn_gate = "ffn.gate.weight",
                .ffn_up = "ffn.up.weight",
                .ffn_down = "ffn.down.weight"},
  };
}

/// ⌊width · ratio · times / over⌋, in the order that FLA computes it.
Index scaled_width(Index width, const Json& ratio, double fallback, double times = 1,
                   double over = 1) {
  const double scaled =
      std::floor(static_cast<double>(width) * ratio.number(fallback) * times / over);
  if (scaled < 1 || scaled > kMostSize) ratio.reject(concat("which makes a width of ", scaled));
  return static_cast<Index>(scaled);
}

Shape fla_heads(const Json& config, Index width) {
  const Index heads = size(config["num_heads"], 8);
  const auto per_head = [&](const char* ratio, double fallback, const char* what) {
    const Index total = scaled_width(width, config[ratio], fallback);
    if (total % heads != 0) {
      config["num_heads"].reject(
          concat("but the ", what, " width ", total, " does not split into ", heads, " heads"));
    }
    return total / heads;
  };
  return {.heads = heads,
          .key_dim = per_head("expand_k", 1, "key"),
          .value_dim = per_head("expand_v", 2, "value"),
          .kv_heads = config["num_kv_heads"].optional_integer(1, kMostSize)};
}

TensorNames fla_names(const Json& config, const Checkpoint& checkpoint) {
  const auto name_if = [](bool is_present, const char* name) { return is_present ? name : ""; };
  // Which module holds the per-head norm has changed with FLA's options and versions.
  const bool norm_is_fused = checkpoint.has("model.layers.0.attn.g_norm_swish_gate.weight");
  return {
      .embedding = "model.embeddings.weight",
      .final_norm = "model.norm.weight",
      .head = "lm_head.weight",
      .layer_prefix = "model.layers.",
      .mixer_norm = "attn_norm.weight",
      .query = "attn.q_proj.weight",
      .key = "attn.k_proj.weight",
      .value = "attn.v_proj.weight",
      .gate = name_if(config["use_output_gate"].boolean(true), "attn.g_proj.weight"),
      .head_norm = name_if(config["elementwise_affine"].boolean(true),
                           norm_is_fused ? "attn.g_norm_swish_gate.weight" : "attn.g_norm.weight"),
      .output = "attn.o_proj.weight",
      .theta = "",
      .log_decay = "",
      .ffn_norm = "mlp_norm.weight",
      .ffn_gate = "mlp.gate_proj.weight",
      .ffn_up = name_if(checkpoint.has("model.layers.0.mlp.up_proj.weight"), "mlp.up_proj.weight"),
      .ffn_down = "mlp.down_proj.weight"};
}

Blueprint read_fla(const Json& config, const Checkpoint& checkpoint) {
  for (const char* key : {"attn", "attnres_block_size", "feature_map"}) {
    config[key].require_supported(config[key].is_null());
  }
  const std::string activation = config["hidden_act"].string("swish");
  config["hidden_act"].require_supported(activation == "swish" || activation == "silu");

  const Index width = size(config["hidden_size"], 2048);
  const Index vocabulary = size(config["vocab_size"], 32000);
  const Json ffn_width = config["intermediate_size"];
  const ModelInfo info = {
      .dialect = "fla",
      .vocabulary = vocabulary,
      .width = width,
      .layers = config["num_hidden_layers"].integer(1, kMostLayers, 24),
      .begin_token = first_of(fla_markers(config, "bos_token_id", 1, vocabulary)),
      .end_tokens = fla_markers(config, "eos_token_id", 2, vocabulary)};
  return {
      .info = info,
      .heads = fla_heads(config, width),
      .layout = PairLayout::half,
      .ffn_width = ffn_width.is_null()
                       ? round_up(scaled_width(width, config["hidden_ratio"], 2, 2, 3), 256)
                       : size(ffn_width),
      .norm_epsilon = epsilon(config[config["norm_eps"].is_null() ? "rms_norm_eps" : "norm_eps"]),
      .ties_head = config["tie_word_embeddings"].boolean(false),
      .names = fla_names(config, checkpoint),
  };
}

}  // namespace

Blueprint read_blueprint(const Json& config, const Checkpoint& checkpoint) {
  const Json type = config["model_type"];
  if (type.string("") == "retain") return read_own(config);
  // These share FLA's model_type.
  if (config.has("decoder_embed_dim")) {
    config["decoder_embed_dim"].reject(
        "which marks the torchscale and syncdoth dialects; they are not supported");
  }
  if (config.has("qk_dim")) {
    config["qk_dim"].reject("which marks the early xPos dialect; it is not supported");
  }
  if (type.string("") != "retnet") type.reject("but must be retain or retnet");
  return read_fla(config, checkpoint);
}

}  // namespace retain::detail
