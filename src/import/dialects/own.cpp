#include "import/dialects/own.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/fail.hpp"
#include "base/names.hpp"
#include "import/dialect.hpp"
#include "import/settings.hpp"
#include "import/translation.hpp"
#include "model/footprint.hpp"
#include "ops/attention/prepared_attention.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

/// Version 2 added `mixer`, with its mask, and `layer_groups`. Version 3 added `qk_norm`, `keep`,
/// `trained_length` and `sampling`.
constexpr Index kFormatVersion = 3;
constexpr double kMostScale = 1e30;
constexpr auto kNorms = std::to_array<Named<NormKind>>(
    {{"none", NormKind::none}, {"rms", NormKind::rms}, {"layer", NormKind::layer}});
/// By whether it has a softmax.
constexpr auto kMixers = std::to_array<Named<bool>>({{"retention", false}, {"attention", true}});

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
  visit("ffn_activation", &Architecture::ffn_activation);
  visit("ffn_gate", &Architecture::has_ffn_gate);
  visit("ffn_bias", &Architecture::has_ffn_bias);
  visit("ffn_inner_norm", &Architecture::ffn_inner_norm);
}

/// The same for those that a group of layers may have for itself.
template <class Visit>
void for_each_mixer_option(const Visit& visit) {
  visit("qkv_bias", &MixerOptions::has_qkv_bias);
  visit("convolution_taps", &MixerOptions::convolution_taps);
  visit("convolution_bias", &MixerOptions::has_convolution_bias);
  visit("feature_map", &MixerOptions::feature_map);
  visit("pair_layout", &MixerOptions::layout);
  visit("scale", &MixerOptions::scale);
  visit("divide_by_decay_sum", &MixerOptions::divides_by_decay_sum);
  visit("head_norm", &MixerOptions::head_norm);
  visit("head_norm_weight", &MixerOptions::has_head_norm_weight);
  visit("output_gate", &MixerOptions::has_output_gate);
  visit("gate_activation", &MixerOptions::gate_activation);
  visit("output_bias", &MixerOptions::has_output_bias);
}

void read(const Json& value, bool& to) { to = value.boolean(); }
void read(const Json& value, Index& to) { to = value.integer(0, kMostTaps); }
void read(const Json& value, Activation& to) { to = read_activation(value, to); }
void read(const Json& value, NormKind& to) { to = read_name(value, kNorms); }
void read(const Json& value, PairLayout& to) { to = read_name(value, kLayouts); }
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
std::string_view written(NormKind value) { return name_in(kNorms, value); }
std::string_view written(PairLayout value) { return name_of(value); }

/// Other dialects have defaults that may lie outside the vocabulary. Ours has none.
void require_known_markers(const Json& config, Index vocabulary) {
  for (const Json& value : {config["bos_token_id"], config["eos_token_id"]}) {
    for (const Json& id : value.is_array() ? value.elements() : std::vector{value}) {
      id.optional_integer(0, vocabulary - 1);
    }
  }
}

/// In these three, `keys` is the whole configuration or a group of layers. What a group leaves out
/// is as in the whole.
Shape read_heads(const Json& keys, const Json& config) {
  const auto at = [&](const char* key) { return keys[key].is_null() ? config[key] : keys[key]; };
  return resolve_heads({.heads = read_size(at("num_heads")),
                        .key_dim = read_size(at("key_dim")),
                        .value_dim = read_size(at("value_dim")),
                        .kv_heads = at("num_kv_heads").optional_integer(1, kMostWidth),
                        .rotary_dim = at("rotary_dim").optional_integer(0, kMostWidth)},
                       config);
}

void read_mixer(const Json& keys, const Json& config, MixerOptions& mixer) {
  mixer.heads = read_heads(keys, config);
  for_each_mixer_option([&](const char* key, auto member) {
    if (!keys[key].is_null()) read(keys[key], mixer.*member);
  });
}

void read_softmax(const Json& keys, std::optional<Softmax>& softmax) {
  if (!keys["mixer"].is_null()) {
    const bool is_attention = read_name(keys["mixer"], kMixers);
    softmax = is_attention ? std::optional(softmax.value_or(Softmax{})) : std::nullopt;
  }
  if (!softmax) {
    for (const char* key : {"mask", "block", "alibi"}) {
      if (!keys[key].is_null()) keys[key].reject("but the mixer is retention");
    }
    return;
  }
  softmax->has_alibi = keys["alibi"].boolean(softmax->has_alibi);
  if (!keys["mask"].is_null()) softmax->mask = read_name(keys["mask"], kMasks);
  if (softmax->mask == Mask::causal) {
    if (!keys["block"].is_null())
      keys["block"].reject("but the causal mask has no block or window");
    softmax->block = 0;
  } else if (softmax->block == 0 || !keys["block"].is_null()) {
    softmax->block = keys["block"].integer(1, kMostCachedTokens);
  }
}

/// Files of earlier versions may hold these keys too, and must go on meaning what they did.
void read_version_3(const Json& keys, MixerOptions& mixer) {
  if (!keys["qk_norm"].is_null()) read(keys["qk_norm"], mixer.qk_norm);
  if (mixer.softmax && mixer.softmax->mask == Mask::window) {
    mixer.softmax->keep = keys["keep"].integer(0, kMostCachedTokens, mixer.softmax->keep);
    return;
  }
  if (!keys["keep"].is_null()) keys["keep"].reject("but only a window keeps tokens");
  if (mixer.softmax) mixer.softmax->keep = 0;
}

void read_groups(const Json& config, Index version, Architecture& model) {
  for (const Json& group : config["layer_groups"].elements()) {
    MixerOptions mixer = model.usual_mixer();
    read_mixer(group, config, mixer);
    read_softmax(group, mixer.softmax);
    if (version >= 3) read_version_3(group, mixer);
    assign_layers(group["layers"], mixer, model);
    const auto refuse = [&](const char* key) {
      if (!group[key].is_null()) group[key].reject("but that cannot differ between layers");
    };
    for (const char* key : {"hidden_size", "intermediate_size"}) refuse(key);
    for_each_option([&](const char* key, auto) { refuse(key); });
  }
}

/// Version 1 ignores these keys, but nobody who writes them means that.
void refuse_later_keys(const Json& config) {
  const char* complaint = "which needs format_version 2";
  if (config["layer_groups"].is_array()) config["layer_groups"].reject(complaint);
  const Json mixer = config["mixer"];
  if (mixer.is_string() && mixer.string() == name_in(kMixers, true)) mixer.reject(complaint);
}

/// The heads, and the options that differ from `defaults`.
JsonMembers mixer_keys(const MixerOptions& mixer, const MixerOptions& defaults) {
  const Shape shape = resolve(mixer.heads);
  JsonMembers keys;
  keys["num_heads"] = json_text(shape.heads);
  keys["key_dim"] = json_text(shape.key_dim);
  keys["value_dim"] = json_text(shape.value_dim);
  keys["num_kv_heads"] = json_text(*shape.kv_heads);
  keys["rotary_dim"] = json_text(*shape.rotary_dim);
  for_each_mixer_option([&](const char* key, auto member) {
    if (mixer.*member != defaults.*member) keys[key] = json_text(written(mixer.*member));
  });
  if (mixer.qk_norm != defaults.qk_norm) keys["qk_norm"] = json_text(written(mixer.qk_norm));
  if (mixer.softmax.has_value() != defaults.softmax.has_value()) {
    keys["mixer"] = json_text(name_in(kMixers, mixer.softmax.has_value()));
  }
  if (!mixer.softmax) return keys;
  const auto [mask, block, has_alibi, keep] = *mixer.softmax;
  const Softmax inherited = defaults.softmax.value_or(Softmax{});
  if (mask != inherited.mask) keys["mask"] = json_text(name_of(mask));
  if (mask != Mask::causal) keys["block"] = json_text(block);
  if (mask == Mask::window && keep != inherited.keep) keys["keep"] = json_text(keep);
  if (has_alibi != inherited.has_alibi) keys["alibi"] = json_text(has_alibi);
  return keys;
}

/// One for each kind of mixer but the usual one, in the order of their first layers.
std::vector<JsonMembers> layer_groups(const Architecture& model) {
  std::vector<MixerOptions> kinds;
  std::vector<std::vector<Index>> layers;
  for (const auto& [layer, mixer] : model.other_mixers) {
    if (mixer == model.usual_mixer()) continue;
    const std::size_t kind = std::ranges::find(kinds, mixer) - kinds.begin();
    if (kind == kinds.size()) kinds.push_back(mixer);
    layers.resize(kinds.size());
    layers[kind].push_back(layer);
  }
  std::vector<JsonMembers> groups;
  for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
    groups.emplace_back(mixer_keys(kinds[kind], model))["layers"] = json_text(layers[kind]);
  }
  return groups;
}

/// The earliest that can say it, so that earlier releases read what they can compute.
Index version_for(const Architecture& model, bool has_groups) {
  const auto needs_3 = [](const MixerOptions& mixer) {
    return mixer.qk_norm != NormKind::none || (mixer.softmax && mixer.softmax->keep > 0);
  };
  if (model.info.trained_length || model.info.sampling != Sampling{} || needs_3(model)) return 3;
  for (const auto& [layer, mixer] : model.other_mixers) {
    if (needs_3(mixer)) return 3;
  }
  return model.softmax || has_groups ? 2 : 1;
}

JsonMembers sampling_keys(const Sampling& sampling) {
  JsonMembers keys;
  const auto put = [&](const char* key, const auto& value) {
    if (value) keys[key] = json_text(*value);
  };
  put("temperature", sampling.temperature);
  put("top_k", sampling.top_k);
  put("top_p", sampling.top_p);
  put("min_p", sampling.min_p);
  put("repetition_penalty", sampling.repetition_penalty);
  return keys;
}

Architecture translate_own(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  Architecture model = read_own_config(config);
  std::swap(theirs, ours);
  if (model.ties_head && ours.has("head.weight")) {
    require_copy(ours.take("head.weight"), ours.at("embedding.weight"));
  }
  return model;
}

}  // namespace

Dialect own_dialect() {
  return {.model_types = {"retain"},
          .translate = translate_own,
          .body = "",
          .embedding = "embedding.weight",
          .head = "head.weight"};
}

Architecture read_own_config(const Json& config) {
  const Index version = read_size(config["format_version"]);
  if (version > kFormatVersion) {
    config["format_version"].reject(concat("but this release reads up to ", kFormatVersion));
  }
  Architecture model;
  model.info.dialect = "retain";
  model.info.vocabulary = read_size(config["vocab_size"]);
  model.info.width = read_size(config["hidden_size"]);
  model.info.layers = read_layers(config["num_hidden_layers"]);
  require_known_markers(config, model.info.vocabulary);
  read_markers(config, model.info);
  if (version >= 3) {
    model.info.trained_length = config["trained_length"].optional_integer(1, kMostTrainedLength);
    read_sampling(config["sampling"], model.info.sampling);
  }
  read_mixer(config, config, model);
  model.ffn_width = read_size(config["intermediate_size"]);
  for_each_option([&](const char* key, auto member) {
    if (!config[key].is_null()) read(config[key], model.*member);
  });
  model.norm_epsilon = read_epsilon(config["norm_eps"]);
  if (version == 1) {
    refuse_later_keys(config);
  } else {
    read_softmax(config, model.softmax);
    if (version >= 3) read_version_3(config, model);
    read_groups(config, version, model);
  }
  require_modest_footprint(model, config.file());
  return model;
}

JsonMembers own_keys(const Architecture& architecture) {
  const ModelInfo& info = architecture.info;
  const Architecture defaults = {};
  JsonMembers config = mixer_keys(architecture, defaults);
  if (config["num_kv_heads"] == config["num_heads"]) config.erase("num_kv_heads");
  if (config["rotary_dim"] == config["key_dim"]) config.erase("rotary_dim");
  const std::vector<JsonMembers> groups = layer_groups(architecture);
  if (!groups.empty()) config["layer_groups"] = json_text(groups);
  config["model_type"] = json_text("retain");
  config["format_version"] = json_text(version_for(architecture, !groups.empty()));
  config["vocab_size"] = json_text(info.vocabulary);
  config["hidden_size"] = json_text(info.width);
  config["num_hidden_layers"] = json_text(info.layers);
  config["intermediate_size"] = json_text(architecture.ffn_width);
  if (info.begin_token) config["bos_token_id"] = json_text(*info.begin_token);
  if (!info.end_tokens.empty()) config["eos_token_id"] = json_text(info.end_tokens);
  if (info.trained_length) config["trained_length"] = json_text(*info.trained_length);
  const JsonMembers sampling = sampling_keys(info.sampling);
  if (!sampling.empty()) config["sampling"] = json_text(sampling);
  for_each_option([&](const char* key, auto member) {
    if (architecture.*member != defaults.*member)
      config[key] = json_text(written(architecture.*member));
  });
  return config;
}

}  // namespace retain::detail
