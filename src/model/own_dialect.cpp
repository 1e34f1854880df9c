#include "model/own_dialect.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/spec.hpp"
#include "model/settings.hpp"

namespace retain::detail {
namespace {

constexpr Index kFormatVersion = 1;
constexpr double kMostScale = 1e30;
constexpr auto kNormNames = std::to_array<std::string_view>({"none", "rms", "layer"});
constexpr auto kLayoutNames = std::to_array<std::string_view>({"interleaved", "half"});

/// Calls `visit(key, member)` for each option that has a default, which is that of Architecture.
template <class Visit>
void for_each_option(const Visit& visit) {
  visit("tie_word_embeddings", &Architecture::ties_head);
  visit("embedding_scale", &Architecture::embedding_scale);
  visit("embedding_norm", &Architecture::embedding_norm);
  visit("block_norm", &Architecture::block_norm);
  visit("final_norm", &Architecture::final_norm);
  visit("norm_eps", &Architecture::norm_epsilon);
  visit("post_norm", &Architecture::is_post_norm);
  visit("residual_scale", &Architecture::residual_scale);
  visit("qkv_bias", &Architecture::has_qkv_bias);
  visit("convolution_taps", &Architecture::convolution_taps);
  visit("convolution_bias", &Architecture::has_convolution_bias);
  visit("feature_map", &Architecture::feature_map);
  visit("pair_layout", &Architecture::layout);
  visit("scale", &Architecture::scale);
  visit("divide_by_decay_sum", &Architecture::divides_by_decay_sum);
  visit("head_norm", &Architecture::head_norm);
  visit("head_norm_weight", &Architecture::has_head_norm_weight);
  visit("output_gate", &Architecture::has_output_gate);
  visit("gate_activation", &Architecture::gate_activation);
  visit("output_bias", &Architecture::has_output_bias);
  visit("ffn_activation", &Architecture::ffn_activation);
  visit("ffn_gate", &Architecture::has_ffn_gate);
  visit("ffn_bias", &Architecture::has_ffn_bias);
  visit("ffn_inner_norm", &Architecture::ffn_inner_norm);
}

template <class Enum>
Enum read_name(const Json& value, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, value.string());
  value.require_supported(found != names.end());
  return static_cast<Enum>(found - names.begin());
}

void read(const Json& value, bool& to) { to = value.boolean(); }
void read(const Json& value, Index& to) { to = value.integer(0, kMostTaps); }
void read(const Json& value, Activation& to) { to = read_activation(value, to); }
void read(const Json& value, NormKind& to) { to = read_name<NormKind>(value, kNormNames); }
void read(const Json& value, PairLayout& to) { to = read_name<PairLayout>(value, kLayoutNames); }
void read(const Json& value, double& to) {
  to = value.number();
  if (std::abs(to) > kMostScale) value.reject("which is too large for float32");
}
void read(const Json& value, std::optional<double>& to) { read(value, to.emplace()); }

template <class Plain>
Plain written(Plain value) {
  return value;
}
double written(std::optional<double> value) { return *value; }
std::string_view written(Activation value) { return name_of(value); }
std::string_view written(NormKind value) { return kNormNames[static_cast<int>(value)]; }
std::string_view written(PairLayout value) { return kLayoutNames[static_cast<int>(value)]; }

/// Other dialects have defaults that may lie outside the vocabulary. Ours has none.
void require_known_markers(const Json& config, Index vocabulary) {
  for (const Json& value : {config["bos_token_id"], config["eos_token_id"]}) {
    for (const Json& id : value.is_array() ? value.elements() : std::vector{value}) {
      id.optional_integer(0, vocabulary - 1);
    }
  }
}

}  // namespace

Architecture read_own_config(const Json& config) {
  if (read_size(config["format_version"]) > kFormatVersion) {
    config["format_version"].reject(concat("but this release reads up to ", kFormatVersion));
  }
  Architecture model;
  model.info.dialect = "retain";
  model.info.vocabulary = read_size(config["vocab_size"]);
  model.info.width = read_size(config["hidden_size"]);
  model.info.layers = read_layers(config["num_hidden_layers"]);
  require_known_markers(config, model.info.vocabulary);
  read_markers(config, model.info);
  model.heads = resolve_heads({.heads = read_size(config["num_heads"]),
                               .key_dim = read_size(config["key_dim"]),
                               .value_dim = read_size(config["value_dim"]),
                               .kv_heads = config["num_kv_heads"].optional_integer(1, kMostWidth),
                               .rotary_dim = config["rotary_dim"].optional_integer(0, kMostWidth)},
                              config);
  model.ffn_width = read_size(config["intermediate_size"]);
  for_each_option([&](const char* key, auto member) {
    if (!config[key].is_null()) read(config[key], model.*member);
  });
  model.norm_epsilon = read_epsilon(config["norm_eps"]);
  return model;
}

std::string own_config(const Architecture& architecture) {
  const ModelInfo& info = architecture.info;
  const Shape shape = resolve(architecture.heads);
  nlohmann::json config;
  config["model_type"] = "retain";
  config["format_version"] = kFormatVersion;
  config["vocab_size"] = info.vocabulary;
  config["hidden_size"] = info.width;
  config["num_hidden_layers"] = info.layers;
  config["num_heads"] = shape.heads;
  config["key_dim"] = shape.key_dim;
  config["value_dim"] = shape.value_dim;
  config["intermediate_size"] = architecture.ffn_width;
  if (shape.kv_heads != shape.heads) config["num_kv_heads"] = *shape.kv_heads;
  if (shape.rotary_dim != shape.key_dim) config["rotary_dim"] = *shape.rotary_dim;
  if (info.begin_token) config["bos_token_id"] = *info.begin_token;
  if (!info.end_tokens.empty()) config["eos_token_id"] = info.end_tokens;
  const Architecture defaults = {};
  for_each_option([&](const char* key, auto member) {
    if (architecture.*member != defaults.*member) config[key] = written(architecture.*member);
  });
  return config.dump();
}

}  // namespace retain::detail
