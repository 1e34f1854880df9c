// What the decoders of Hugging Face's transformers have in common.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <vector>

#include "formats/json.hpp"
#include "import/translation.hpp"
#include "model/architecture.hpp"

namespace retain::detail {

/// Refuses a model with code of its own, another head or another mask. `families` are how the names
/// of its classes may start.
void refuse_other_arithmetic(const Json& config, std::initializer_list<const char*> families);

/// For a key whose null means none, and not the default.
std::optional<Index> read_nullable(const Json& config, const char* key, Index most,
                                   std::optional<Index> if_missing);

/// What a class of configuration takes for a missing key.
struct DecoderDefaults {
  Index vocabulary;
  Index layers = 32;
  std::optional<Token> begin_token = {};
  std::optional<Token> end_token = {};
  double epsilon = 1e-6;
};
/// The sizes, the markers, `tie_word_embeddings`, `rms_norm_eps`, and `hidden_act` for the FFN.
Architecture read_decoder_basics(const Json& config, std::string_view dialect,
                                 const DecoderDefaults& defaults);

struct AttentionDefaults {
  Index heads = 32;
  std::optional<Index> kv_heads = {};
  std::optional<Index> head_dim = {};
};
/// Causal attention with no gate, no norm and no bias.
MixerOptions read_self_attention(const Json& config, Index width,
                                 const AttentionDefaults& defaults);
/// The same with `attention_bias`.
MixerOptions read_biased_attention(const Json& config, Index width,
                                   const AttentionDefaults& defaults);

/// From a hybrid's `layer_types`, whether each layer is attention.
std::vector<bool> read_layer_kinds(const Json& types, Index layers);
inline bool has_kind(const std::vector<bool>& is_attention, bool kind) {
  return std::find(is_attention.begin(), is_attention.end(), kind) != is_attention.end();
}
/// Gives `attention` or `retention` to each layer.
void assign_kinds(const std::vector<bool>& is_attention, const MixerOptions& attention,
                  const MixerOptions& retention, Architecture& model);

/// From `self_attn`, but for its tables.
void move_self_attention(const Translation& layer, const MixerOptions& mixer);
/// From the `gate_proj`, `up_proj` and `down_proj` of `their_part`.
void move_gated_ffn(const Translation& layer, const std::string& their_part, bool has_bias);

}  // namespace retain::detail
