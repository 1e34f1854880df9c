// Llama, and Mistral, Qwen2 and Qwen3, which vary it, as transformers 4 and 5 save them.
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/names.hpp"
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

/// For a key whose null means none, and not the default.
std::optional<Index> read_nullable(const Json& config, const char* key, Index most,
                                   std::optional<Index> if_missing) {
  return config.has(key) ? config[key].optional_integer(1, most) : if_missing;
}

/// It is `model_type` that chooses the class, and wrappers such as FSDP put their name before it.
bool names_language_model(std::string_view name) {
  for (const char* family : {"Llama", "LLaMA", "Mistral", "Ministral", "Qwen2", "Qwen3"}) {
    if (name.ends_with(concat(family, "ForCausalLM")) || name.ends_with(concat(family, "Model"))) {
      return true;
    }
  }
  return false;
}

void refuse_other_arithmetic(const Json& config) {
  for (const Json& name : config["architectures"].elements()) {
    if (!names_language_model(name.string())) {
      name.reject("which is not supported; it must be a causal language model, or its base");
    }
  }
  for (const auto& [automatic_class, code] : config["auto_map"].members()) {
    if (!automatic_class.starts_with("AutoModel")) continue;
    code.reject(
        "but a model's own code is never run; if it computes what transformers does, remove "
        "auto_map");
  }
  config["rope_interleaved"].require_supported(!config["rope_interleaved"].boolean(false));
  config["is_causal"].require_supported(config["is_causal"].boolean(true));
  config["per_layer_config"].require_supported(config["per_layer_config"].members().empty());
}

MixerOptions read_self_attention(const Json& config, const Family& family, Index width) {
  const Index heads = read_size(config["num_attention_heads"], 32);
  const Index channels =
      read_nullable(config, "head_dim", kMostWidth, family.head_dim).value_or(width / heads);
  const bool has_biases = (family.kin == Kin::llama || family.kin == Kin::qwen3) &&
                          config["attention_bias"].boolean(false);
  const auto kv_heads = read_nullable(config, "num_key_value_heads", kMostWidth, family.kv_heads);
  return {.heads = resolve_heads({heads, channels, channels, kv_heads}, config),
          .has_qkv_bias = has_biases || family.kin == Kin::qwen2,
          .qk_norm = family.kin == Kin::qwen3 ? NormKind::rms : NormKind::none,
          .layout = PairLayout::half,
          .softmax = Softmax{},
          .head_norm = NormKind::none,
          .has_output_gate = false,
          .has_output_bias = has_biases};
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
  Architecture model;
  model.info.dialect = family.model_type;
  model.info.vocabulary = read_size(config["vocab_size"], family.vocabulary);
  model.info.width = read_size(config["hidden_size"], 4096);
  model.info.layers = read_layers(config["num_hidden_layers"], 32);
  if (!family.is_qwen()) {
    model.info.begin_token = 1;
    model.info.end_tokens = {2};
  }
  read_markers(config, model.info);
  static_cast<MixerOptions&>(model) = read_self_attention(config, family, model.info.width);
  model.ffn_width = read_size(config["intermediate_size"], family.ffn_width);
  model.ties_head = config["tie_word_embeddings"].boolean(false);
  model.norm_epsilon = read_epsilon(config["rms_norm_eps"]);
  model.ffn_activation = read_activation(config["hidden_act"], Activation::silu);
  model.has_ffn_bias = family.kin == Kin::llama && config["mlp_bias"].boolean(false);
  require_modest_footprint(model, config.file());
  return model;
}

std::pair<Architecture, Rope> read_decoder(const Json& config) {
  const Family& family = *find_family(config);
  refuse_other_arithmetic(config);
  Architecture model = read_transformer(config, family);
  const Rope rope =
      read_rope(config, model.heads.key_dim,
                config["max_position_embeddings"].integer(1, kMostTrainedLength, family.positions));
  model.scale = rope.scale;
  model.info.trained_length = rope.length;
  const std::vector<Softmax> masks = read_windows(config, family, model.info.layers);
  model.softmax = masks.front();
  for (Index layer = 0; layer < model.info.layers; ++layer) {
    if (masks[layer] == masks.front()) continue;
    model.other_mixers.emplace(layer, model.usual_mixer()).first->second.softmax = masks[layer];
  }
  return {model, rope};
}

Tables tables_of(const Rope& rope, const Shape& shape) {
  Spec spec = {.shape = shape};
  for (Index head = 0; head < shape.heads; ++head) {
    spec.theta.insert(spec.theta.end(), rope.theta.begin(), rope.theta.end());
  }
  spec.log_decay.resize(spec.theta.size());
  return Tables(spec);
}

void move_decoder_layer(const Translation& layer, const Architecture& model) {
  layer.move("input_layernorm", "mixer_norm");
  layer.move("self_attn.q_proj", "mixer.query", model.has_qkv_bias);
  layer.move("self_attn.k_proj", "mixer.key", model.has_qkv_bias);
  layer.move("self_attn.v_proj", "mixer.value", model.has_qkv_bias);
  if (model.qk_norm != NormKind::none) {
    layer.move("self_attn.q_norm", "mixer.query_norm");
    layer.move("self_attn.k_norm", "mixer.key_norm");
  }
  layer.move("self_attn.o_proj", "mixer.output", model.has_output_bias);
  layer.move("post_attention_layernorm", "ffn_norm");
  layer.move("mlp.gate_proj", "ffn.gate", model.has_ffn_bias);
  layer.move("mlp.up_proj", "ffn.up", model.has_ffn_bias);
  layer.move("mlp.down_proj", "ffn.down", model.has_ffn_bias);
}

/// Early versions saved this buffer, often rounded or unscaled. transformers does not read it.
void drop_saved_frequencies(Checkpoint& theirs) {
  const std::string name = "rotary_emb.inv_freq";
  for (const std::string& prefix : theirs.prefixes_of(name)) theirs.take(prefix + name);
}

Architecture translate_llama(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  const auto [model, rope] = read_decoder(config);
  const Tables tables = tables_of(rope, model.heads);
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
