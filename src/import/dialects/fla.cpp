// fla-org/flash-linear-attention, with today's layout and with the fused one before February 2025.
//
// It reads expand_k, expand_v, num_kv_heads, hidden_ratio (4 if null), feature_map,
// use_output_gate, elementwise_affine, tie_word_embeddings, and norm_eps or rms_norm_eps. Only the
// fused layout may have a hidden_act other than swish. Convolutions go by the tensors, so
// use_short_conv and qk_norm change nothing, as in FLA. The layers that `attn` names are softmax
// attention. It refuses attnres_block_size, attn.q_norm, attn.k_norm, and a rotary.inv_freq that is
// not FLA's own.
#include <cmath>

#include "base/fail.hpp"
#include "import/dialect.hpp"
#include "import/settings.hpp"
#include "import/translation.hpp"
#include "model/footprint.hpp"
#include "ops/attention/prepared_attention.hpp"

namespace retain::detail {
namespace {

/// ⌊width · ratio · times / over⌋, in the order that FLA computes it.
Index scaled_width(Index width, const Json& ratio, double fallback, double times = 1,
                   double over = 1) {
  const double scaled =
      std::floor(static_cast<double>(width) * ratio.number(fallback) * times / over);
  if (scaled < 1 || scaled > kMostWidth) ratio.reject(concat("which makes a width of ", scaled));
  return static_cast<Index>(scaled);
}

Shape read_heads(const Json& config, Index width) {
  const Json key = config["num_heads"];
  const Index heads = read_size(key, 8);
  return resolve_heads(
      {.heads = heads,
       .key_dim = per_head(scaled_width(width, config["expand_k"], 1), "key", heads, key),
       .value_dim = per_head(scaled_width(width, config["expand_v"], 2), "value", heads, key),
       .kv_heads = config["num_kv_heads"].optional_integer(1, kMostWidth)},
      config);
}

Index read_ffn_width(const Json& config, Index width) {
  if (!config["intermediate_size"].is_null()) return read_size(config["intermediate_size"]);
  // FLA's configuration defaults to 2, but its FFN turns a null into 4.
  const double fallback = config.has("hidden_ratio") ? 4 : 2;
  return round_up(scaled_width(width, config["hidden_ratio"], fallback, 2, 3), 256);
}

/// The objects of `attn` that name a layer.
std::vector<Json> attention_groups(const Json& config) {
  const Json attn = config["attn"];
  if (attn.is_null()) return {};
  std::vector<Json> groups = attn.is_array() ? attn.elements() : std::vector{attn};
  std::erase_if(groups, [](const Json& group) {
    return group["layers"].is_array() && group["layers"].elements().empty();
  });
  return groups;
}

MixerOptions read_attention(const Json& group, Index width) {
  const Json key = group["num_heads"];
  const Index heads = read_size(key);
  const Index channels = per_head(width, "attention", heads, key);
  const Index window = group["window_size"].integer(1, kMostCachedTokens, 0);
  return {
      .heads = resolve_heads({.heads = heads,
                              .key_dim = channels,
                              .value_dim = channels,
                              .kv_heads = group["num_kv_heads"].optional_integer(1, kMostWidth)},
                             group),
      .has_qkv_bias = group["qkv_bias"].boolean(false),
      .layout = PairLayout::half,
      .softmax = Softmax{window > 0 ? Mask::window : Mask::causal, window},
      .head_norm = NormKind::none,
      .has_output_gate = false};
}

Spec rope(const Shape& shape, const Json& rope_theta) {
  const double base = rope_theta.number(10000);
  if (base < 1) rope_theta.reject("but must be at least 1");
  const Index pairs = shape.key_dim / 2;
  Spec spec = Spec::rope(shape);
  for (Index i = 0; i < std::ssize(spec.theta); ++i) {
    const double fraction = static_cast<double>(i % pairs) / static_cast<double>(pairs);
    spec.theta[i] = Angle::from_radians(std::pow(base, -fraction));
  }
  return spec;
}

Architecture read_config(const Json& config) {
  config["attnres_block_size"].require_supported(config["attnres_block_size"].is_null());

  Architecture model;
  model.info.dialect = "fla";
  model.info.vocabulary = read_size(config["vocab_size"], 32000);
  model.info.width = read_size(config["hidden_size"], 2048);
  model.info.layers = read_layers(config["num_hidden_layers"], 24);
  model.info.begin_token = 1;
  model.info.end_tokens = {2};
  read_markers(config, model.info);
  model.heads = read_heads(config, model.info.width);
  model.ffn_width = read_ffn_width(config, model.info.width);
  model.ties_head = config["tie_word_embeddings"].boolean(false);
  model.norm_epsilon =
      read_epsilon(config[config["norm_eps"].is_null() ? "rms_norm_eps" : "norm_eps"]);
  model.layout = PairLayout::half;
  model.feature_map = read_activation(config["feature_map"], Activation::identity);
  model.has_head_norm_weight = is_on(config, "elementwise_affine");
  model.has_output_gate = is_on(config, "use_output_gate");
  // It never reaches the FFN, which is always SwiGLU.
  model.gate_activation = read_activation(config["hidden_act"], Activation::silu);
  for (const Json& group : attention_groups(config)) {
    assign_layers(group["layers"], read_attention(group, model.info.width), model);
  }
  require_modest_footprint(model, config.file());
  return model;
}

/// The model class does not hand `use_short_conv` to its layers, so only the tensors can tell.
void find_convolutions(const Checkpoint& theirs, Architecture& model) {
  Index layer = 0;
  while (model.mixer(layer).softmax) ++layer;
  for (const char* input : {"q", "k", "v"}) {
    const std::string part = concat("model.layers.", layer, ".attn.", input, "_conv1d");
    if (!theirs.has(part + ".weight")) continue;
    const Tensor& weight = theirs.at(part + ".weight");
    require(weight.dims.size() == 3 && weight.dims[2] >= 1 && weight.dims[2] <= kMostTaps,
            weight.label, " is ", to_string(weight.dims),
            ", but must be [channels, 1, taps], with from 1 to ", kMostTaps, " taps");
    model.convolution_taps = weight.dims[2];
    model.has_convolution_bias = theirs.has(part + ".bias");
    return;
  }
}

void move_mixer(const Translation& layer, const MixerOptions& mixer) {
  layer.move("attn_norm", "mixer_norm");
  layer.move("attn.q_proj", "mixer.query", mixer.has_qkv_bias);
  layer.move("attn.k_proj", "mixer.key", mixer.has_qkv_bias);
  layer.move("attn.v_proj", "mixer.value", mixer.has_qkv_bias);
  layer.move("attn.o_proj", "mixer.output");
  if (mixer.has_output_gate) layer.move("attn.g_proj", "mixer.gate");
  if (mixer.convolution_taps > 0) {
    layer.move("attn.q_conv1d", "mixer.query_convolution", mixer.has_convolution_bias);
    layer.move("attn.k_conv1d", "mixer.key_convolution", mixer.has_convolution_bias);
    layer.move("attn.v_conv1d", "mixer.value_convolution", mixer.has_convolution_bias);
  }
}

/// Some checkpoints keep this buffer. It may only repeat the angles that FLA computes.
void take_frequencies(const Translation& layer, const Spec& spec) {
  const std::string name = "attn.rotary.inv_freq";
  if (!layer.has(name)) return;
  const Tensor saved = layer.take(name, {spec.shape.key_dim / 2});
  // FLA computes them in float32, which costs some units in the last place.
  const double rounding = saved.type == "BF16" ? 0x1p-8 : saved.type == "F16" ? 0x1p-11 : 0;
  const double tolerance = rounding + 0x1p-19;
  const std::vector<double> values = saved.doubles();
  for (std::size_t pair = 0; pair < values.size(); ++pair) {
    const double theta = spec.theta[pair].radians();
    require(std::abs(values[pair] - theta) <= tolerance * theta, saved.label, " holds ",
            values[pair], " at [", pair, "], but FLA's RetNet turns that pair by ", theta);
  }
}

/// Which module holds it has changed with FLA's options and versions.
void move_head_norm(const Translation& layer, bool expects_fused) {
  const std::string fused = "attn.g_norm_swish_gate";
  const std::string plain = "attn.g_norm";
  const bool is_fused =
      expects_fused ? !layer.has(plain + ".weight") : layer.has(fused + ".weight");
  layer.move(is_fused ? fused : plain, "mixer.head_norm");
}

void move_ffn(const Translation& layer, const Architecture& model, bool is_fused) {
  layer.move("mlp_norm", "ffn_norm");
  layer.move("mlp.down_proj", "ffn.down");
  if (is_fused) {
    layer.split("mlp.gate_proj", {{"ffn.gate", model.ffn_width}, {"ffn.up", model.ffn_width}},
                {model.info.width});
  } else {
    layer.move("mlp.gate_proj", "ffn.gate");
    layer.move("mlp.up_proj", "ffn.up");
  }
}

bool ffn_is_fused(const Checkpoint& theirs, const Architecture& model) {
  const Dims unfused = {model.ffn_width, model.info.width};
  return !theirs.has("model.layers.0.mlp.up_proj.weight") &&
         theirs.at("model.layers.0.mlp.gate_proj.weight").dims != unfused;
}

Architecture translate_fla(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  Architecture model = read_config(config);
  find_convolutions(theirs, model);
  const bool is_old = ffn_is_fused(theirs, model);
  // Today's FLA refuses any other, so nobody can say what such a checkpoint means.
  config["hidden_act"].require_supported(is_old || model.gate_activation == Activation::silu);
  const bool fuses_norm = model.has_output_gate && is_on(config, "fuse_norm");

  const Spec spec = Spec::retnet(model.heads);
  const Tables tables(spec);
  const Translation top(theirs, ours);
  top.move_embedding_and_head("model.embeddings", "lm_head", model.ties_head);
  top.move("model.norm", "final_norm");
  for (Index index = 0; index < model.info.layers; ++index) {
    const Translation layer = top.of_layer("model.layers.", index);
    move_mixer(layer, model.mixer(index));
    move_ffn(layer, model, is_old);
    if (model.mixer(index).softmax) continue;
    take_frequencies(layer, spec);
    layer.put_tables(tables);
    if (model.has_head_norm_weight) move_head_norm(layer, fuses_norm);
  }
  for (const Json& group : attention_groups(config)) {
    const Spec turns = rope(read_attention(group, model.info.width).heads, group["rope_theta"]);
    const Tables own_tables(turns);
    for (const Json& index : group["layers"].elements()) {
      const Translation layer = top.of_layer("model.layers.", index.integer(0, kMostLayers));
      take_frequencies(layer, turns);
      layer.put_tables(own_tables);
    }
  }
  return model;
}

}  // namespace

Dialect fla_dialect() {
  return {.model_types = {"retnet"},
          .translate = translate_fla,
          .body = "model.",
          .embedding = "embeddings.weight",
          .head = "lm_head.weight"};
}

}  // namespace retain::detail
