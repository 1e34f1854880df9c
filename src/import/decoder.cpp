#include "import/decoder.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/names.hpp"
#include "import/settings.hpp"

namespace retain::detail {
namespace {

/// By whether the layer is attention. transformers 5 renamed both.
constexpr auto kHybridLayers = std::to_array<Named<bool>>(
    {{"linear_attention", false}, {"mamba", false}, {"full_attention", true}, {"attention", true}});

/// It is `model_type` that chooses the class, and wrappers such as FSDP put their name before it.
bool names_language_model(std::string_view name, const char* family) {
  return std::ranges::any_of(
      std::array{"ForCausalLM", "ForConditionalGeneration", "Model"},
      [&](const char* kind) { return name.ends_with(concat(family, kind)); });
}

}  // namespace

void refuse_other_arithmetic(const Json& config, std::initializer_list<const char*> families) {
  for (const Json& name : config["architectures"].elements()) {
    const auto is_of = [&](const char* family) {
      return names_language_model(name.string(), family);
    };
    if (std::ranges::none_of(families, is_of)) {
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

std::optional<Index> read_nullable(const Json& config, const char* key, Index most,
                                   std::optional<Index> if_missing) {
  return config.has(key) ? config[key].optional_integer(1, most) : if_missing;
}

Architecture read_decoder_basics(const Json& config, std::string_view dialect,
                                 const DecoderDefaults& defaults) {
  Architecture model;
  model.info.dialect = dialect;
  model.info.vocabulary = read_size(config["vocab_size"], defaults.vocabulary);
  model.info.width = read_size(config["hidden_size"], 4096);
  model.info.layers = read_layers(config["num_hidden_layers"], defaults.layers);
  model.info.begin_token = defaults.begin_token;
  if (defaults.end_token) model.info.end_tokens = {*defaults.end_token};
  read_markers(config, model.info);
  model.ties_head = config["tie_word_embeddings"].boolean(false);
  model.norm_epsilon = read_epsilon(config["rms_norm_eps"], defaults.epsilon);
  model.ffn_activation = read_activation(config["hidden_act"], Activation::silu);
  return model;
}

MixerOptions read_self_attention(const Json& config, Index width,
                                 const AttentionDefaults& defaults) {
  const Index heads = read_size(config["num_attention_heads"], defaults.heads);
  const Index channels =
      read_nullable(config, "head_dim", kMostWidth, defaults.head_dim).value_or(width / heads);
  require(channels % 2 == 0, config.file(),
          ": head_dim, or hidden_size / num_attention_heads, must be even, not ", channels);
  const auto kv_heads = read_nullable(config, "num_key_value_heads", kMostWidth, defaults.kv_heads);
  return {.heads = resolve_heads({heads, channels, channels, kv_heads}, config),
          .layout = PairLayout::half,
          .softmax = Softmax{},
          .head_norm = NormKind::none,
          .has_output_gate = false};
}

MixerOptions read_biased_attention(const Json& config, Index width,
                                   const AttentionDefaults& defaults) {
  MixerOptions mixer = read_self_attention(config, width, defaults);
  mixer.has_qkv_bias = mixer.has_output_bias = config["attention_bias"].boolean(false);
  return mixer;
}

std::vector<bool> read_layer_kinds(const Json& types, Index layers) {
  const std::vector<Json> names = types.elements();
  if (std::ssize(names) != layers) types.reject(concat("but there are ", layers, " layers"));
  std::vector<bool> is_attention;
  is_attention.reserve(names.size());
  for (const Json& name : names) is_attention.push_back(read_name(name, kHybridLayers));
  return is_attention;
}

void assign_kinds(const std::vector<bool>& is_attention, const MixerOptions& attention,
                  const MixerOptions& retention, Architecture& model) {
  // Attention's scale may come from a logarithm, and a fingerprint rounds only the usual mixer's.
  const bool has_attention = has_kind(is_attention, true);
  static_cast<MixerOptions&>(model) = has_attention ? attention : retention;
  for (Index layer = 0; layer < model.info.layers; ++layer) {
    if (has_attention && !is_attention[layer]) model.other_mixers[layer] = retention;
  }
}

void move_self_attention(const Translation& layer, const MixerOptions& mixer) {
  layer.move("self_attn.q_proj", "mixer.query", mixer.has_qkv_bias);
  layer.move("self_attn.k_proj", "mixer.key", mixer.has_qkv_bias);
  layer.move("self_attn.v_proj", "mixer.value", mixer.has_qkv_bias);
  if (mixer.qk_norm != NormKind::none) {
    layer.move("self_attn.q_norm", "mixer.query_norm");
    layer.move("self_attn.k_norm", "mixer.key_norm");
  }
  layer.move("self_attn.o_proj", "mixer.output", mixer.has_output_bias);
}

void move_gated_ffn(const Translation& layer, const std::string& their_part, bool has_bias) {
  layer.move(their_part + ".gate_proj", "ffn.gate", has_bias);
  layer.move(their_part + ".up_proj", "ffn.up", has_bias);
  layer.move(their_part + ".down_proj", "ffn.down", has_bias);
}

}  // namespace retain::detail
