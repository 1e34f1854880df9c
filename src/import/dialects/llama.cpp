// Llama, and Mistral, Qwen2 and Qwen3, which vary it, as transformers 4 and 5 save them.
//
// With a linear, yarn or proportional rope_type, the trained length is at least `factor` times
// original_max_position_embeddings. θ is rounded to float32 as transformers does it, and a saved
// rotary_emb.inv_freq is ignored. Refused are rope_interleaved, is_causal false, per_layer_config,
// and a partial_rotary_factor outside proportional. A null turns off a switch, a sliding_window, or
// a begin or end token.
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/names.hpp"
#include "import/decoder.hpp"
#include "import/dialect.hpp"
#include "import/rope.hpp"
#include "import/settings.hpp"
#include "import/translation.hpp"
#include "model/footprint.hpp"
#include "ops/attention/prepared_attention.hpp"

namespace retain::detail {
namespace {

enum class Kin { llama, mistral, qwen2, qwen3 };

/// A class of configuration, and what it takes for a missing key.
struct Family {
  Kin kin;
  std::string_view model_type;
  Index vocabulary;
  Index ffn_width;
  Index positions;
  std::optional<Index> kv_heads = {};
  std::optional<Index> head_dim = {};

  bool is_qwen() const { return kin == Kin::qwen2 || kin == Kin::qwen3; }
};

constexpr std::array kFamilies = {Family{Kin::llama, "llama", 32000, 11008, 2048},
                                  Family{Kin::mistral, "mistral", 32000, 14336, 131072, 8},
                                  Family{Kin::qwen2, "qwen2", 151936, 22016, 32768, 32},
                                  Family{Kin::qwen3, "qwen3", 151936, 22016, 32768, 32, 128}};

/// By whether the layer has a window.
constexpr auto kLayerTypes = std::to_array<Named<bool>>(
    {{"full_attention", false}, {"attention", false}, {"sliding_attention", true}});

/// Null if there is none.
const Family* find_family(const Json& config) {
  std::string type = config["model_type"].string("");
  if (type == "ministral") type = "mistral";  // As transformers saves one that has layer_types.
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return &family;
  }
  return nullptr;
}

MixerOptions read_attention_of(const Family& family, const Json& config, Index width) {
  const AttentionDefaults defaults = {.kv_heads = family.kv_heads, .head_dim = family.head_dim};
  MixerOptions mixer = family.kin == Kin::llama || family.kin == Kin::qwen3
                           ? read_biased_attention(config, width, defaults)
                           : read_self_attention(config, width, defaults);
  if (family.kin == Kin::qwen2) mixer.has_qkv_bias = true;
  if (family.kin == Kin::qwen3) mixer.qk_norm = NormKind::rms;
  return mixer;
}

/// The mask of each layer.
std::vector<Softmax> read_windows(const Json& config, const Family& family, Index layers) {
  std::vector<Softmax> masks(layers);
  if (family.kin == Kin::llama) return masks;
  const bool may_slide = !family.is_qwen() || config["use_sliding_window"].boolean(false);
  const Index window =
      may_slide ? read_nullable(config, "sliding_window", kMostCachedTokens, 4096).value_or(0) : 0;
  const Softmax sliding = {Mask::window, window};

  const Json types = config["layer_types"];
  if (types.is_null()) {
    if (window == 0) return masks;
    const Index first =
        family.is_qwen() ? config["max_window_layers"].integer(0, kMostWidth, 28) : 0;
    for (Index layer = first; layer < layers; ++layer) masks[layer] = sliding;
    return masks;
  }
  const std::vector<Json> names = types.elements();
  if (std::ssize(names) != layers) types.reject(concat("but there are ", layers, " layers"));
  for (Index layer = 0; layer < layers; ++layer) {
    if (!read_name(names[layer], kLayerTypes)) continue;
    if (window == 0) {
      names[layer].reject(may_slide ? "but sliding_window is null"
                                    : "but use_sliding_window is not true");
    }
    masks[layer] = sliding;
  }
  return masks;
}

/// All but RoPE and the windows.
Architecture read_transformer(const Json& config, const Family& family) {
  DecoderDefaults defaults = {.vocabulary = family.vocabulary};
  if (!family.is_qwen()) {
    defaults.begin_token = 1;
    defaults.end_token = 2;
  }
  Architecture model = read_decoder_basics(config, family.model_type, defaults);
  static_cast<MixerOptions&>(model) = read_attention_of(family, config, model.info.width);
  model.ffn_width = read_size(config["intermediate_size"], family.ffn_width);
  model.has_ffn_bias = family.kin == Kin::llama && config["mlp_bias"].boolean(false);
  require_modest_footprint(model, config.file());
  return model;
}

std::pair<Architecture, Rope> read_decoder(const Json& config) {
  const Family& family = *find_family(config);
  refuse_other_arithmetic(config, {"Llama", "LLaMA", "Mistral", "Ministral", "Qwen2", "Qwen3"});
  Architecture model = read_transformer(config, family);
  const Rope rope =
      read_rope(config, model.heads.key_dim,
                config["max_position_embeddings"].integer(1, kMostTrainedLength, family.positions));
  model.scale = rope.scale();
  model.info.trained_length = rope.length;
  const std::vector<Softmax> masks = read_windows(config, family, model.info.layers);
  model.softmax = masks.front();
  for (Index layer = 0; layer < model.info.layers; ++layer) {
    if (masks[layer] == masks.front()) continue;
    model.other_mixers.emplace(layer, model.usual_mixer()).first->second.softmax = masks[layer];
  }
  return {model, rope};
}

void move_decoder_layer(const Translation& layer, const Architecture& model) {
  layer.move("input_layernorm", "mixer_norm");
  move_self_attention(layer, model);
  layer.move("post_attention_layernorm", "ffn_norm");
  move_gated_ffn(layer, "mlp", model.has_ffn_bias);
}

/// Early versions saved this buffer, often rounded or unscaled. transformers does not read it.
void drop_saved_frequencies(Checkpoint& theirs) {
  const std::string name = "rotary_emb.inv_freq";
  for (const std::string& prefix : theirs.prefixes_of(name)) theirs.take(prefix + name);
}

Architecture translate_llama(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  const auto [model, rope] = read_decoder(config);
  const Tables tables = rope.tables(model.heads);
  const Translation top(theirs, ours);
  top.move_embedding_and_head("model.embed_tokens", "lm_head", model.ties_head);
  top.move("model.norm", "final_norm");
  for (Index index = 0; index < model.info.layers; ++index) {
    const Translation layer = top.of_layer("model.layers.", index);
    move_decoder_layer(layer, model);
    layer.put_tables(tables);
  }
  drop_saved_frequencies(theirs);
  return model;
}

}  // namespace

Dialect llama_dialect() {
  return {.model_types = {"llama", "mistral", "ministral", "qwen2", "qwen3"},
          .require_supported = [](const Json& config) { read_decoder(config); },
          .translate = translate_llama,
          .body = "model.",
          .embedding = "embed_tokens.weight",
          .head = "lm_head.weight"};
}

}  // namespace retain::detail
