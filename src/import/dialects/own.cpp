#include "import/dialects/own.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/names.hpp"
#include "import/dialect.hpp"
#include "import/dialects/own_options.hpp"
#include "import/settings.hpp"
#include "import/translation.hpp"
#include "model/footprint.hpp"
#include "ops/attention/prepared_attention.hpp"

namespace retain::detail {
namespace {

void read(const Json& value, bool& to) { to = value.boolean(); }
void read(const Json& value, Index& to) { to = value.integer(0, kMostTaps); }
void read(const Json& value, Activation& to) { to = read_activation(value, to); }
void read(const Json& value, NormKind& to) { to = read_name(value, kNorms); }
void read(const Json& value, PairLayout& to) { to = read_name(value, kLayouts); }
void read(const Json& value, double& to) { to = read_scale(value); }
void read(const Json& value, std::optional<double>& to) { read(value, to.emplace()); }

/// Other dialects have defaults that may lie outside the vocabulary. Ours has none.
void require_known_markers(const Json& config, Index vocabulary) {
  for (const Json& value : {config["bos_token_id"], config["eos_token_id"]}) {
    for (const Json& id : value.is_array() ? value.elements() : std::vector{value}) {
      id.optional_integer(0, vocabulary - 1);
    }
  }
}

/// Where a mixer's keys are. What a group of layers leaves out is as in the whole configuration.
struct MixerKeys {
  Json own;
  Json inherited;

  Json at(const char* key) const { return own[key].is_null() ? inherited[key] : own[key]; }
};

Shape read_heads(const MixerKeys& keys, Index version) {
  Shape shape = {.heads = read_size(keys.at("num_heads")),
                 .key_dim = read_size(keys.at("key_dim")),
                 .value_dim = read_size(keys.at("value_dim")),
                 .kv_heads = keys.at("num_kv_heads").optional_integer(1, kMostWidth),
                 .rotary_dim = keys.at("rotary_dim").optional_integer(0, kMostWidth)};
  if (version >= 4) shape.qk_heads = keys.at("num_qk_heads").optional_integer(1, kMostWidth);
  return resolve_heads(shape, keys.own);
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

void read_version_3(const Json& keys, Index version, MixerOptions& mixer) {
  if (const Json norm = keys["qk_norm"]; !norm.is_null()) {
    const bool is_l2 = version >= 4 && norm.string() == kL2Norm;
    mixer.qk_norm = is_l2 ? NormKind::l2 : read_name(norm, kNorms);
  }
  if (mixer.softmax && mixer.softmax->mask == Mask::window) {
    mixer.softmax->keep = keys["keep"].integer(0, kMostCachedTokens, mixer.softmax->keep);
    return;
  }
  if (!keys["keep"].is_null()) keys["keep"].reject("but only a window keeps tokens");
  if (mixer.softmax) mixer.softmax->keep = 0;
}

/// Refuses options of version 4 that do not go together.
void require_coherent(const MixerKeys& keys, const MixerOptions& mixer) {
  const Shape& shape = mixer.heads;
  const auto refuse_if = [&](bool is_wrong, const char* key, const char* complaint) {
    if (is_wrong) keys.at(key).reject(complaint);
  };
  const char* is_softmax = "but the mixer is attention";
  refuse_if(mixer.softmax && shape.qk_heads, "num_qk_heads", is_softmax);
  refuse_if(mixer.softmax && mixer.has_decay_gate, "decay_gate", is_softmax);
  refuse_if(mixer.softmax && mixer.has_delta_rule, "delta_rule", is_softmax);
  refuse_if(mixer.least_step < 0, "min_step", "but must not be negative");
  refuse_if(mixer.most_step < mixer.least_step, "max_step", "but must not be below min_step");
  refuse_if(mixer.step_scales_value && !mixer.has_decay_gate, "step_scales_value",
            "but there is no decay_gate");
  const bool shares_values = shape.value_heads() < shape.heads;
  const char* are_shared = "but heads share their values";
  refuse_if(shares_values && mixer.step_scales_value, "step_scales_value", are_shared);
  refuse_if(shares_values && mixer.has_skip, "skip", are_shared);
  refuse_if(mixer.norm_groups > 0 && shape.heads * shape.value_dim % mixer.norm_groups != 0,
            "norm_groups", "which does not divide the heads' channels");
  refuse_if(mixer.is_gate_in_query &&
                (!mixer.has_output_gate || mixer.convolution_taps > 0 || shape.qk_heads),
            "gate_in_query", "which needs an output gate, and no convolution or num_qk_heads");
}

/// `mixer` holds what it inherits.
void read_mixer(const MixerKeys& keys, Index version, MixerOptions& mixer) {
  mixer.heads = read_heads(keys, version);
  for_each_mixer_option(version, [&](const char* key, auto member) {
    if (!keys.own[key].is_null()) read(keys.own[key], mixer.*member);
  });
  if (version >= 2) read_softmax(keys.own, mixer.softmax);
  if (version >= 3) read_version_3(keys.own, version, mixer);
  if (version < 4) return;
  mixer.norm_groups = keys.own["norm_groups"].integer(0, kMostWidth, mixer.norm_groups);
  require_coherent(keys, mixer);
}

void refuse_keys_of_model(const Json& keys, Index version, const char* complaint) {
  const auto refuse = [&](const char* key) {
    if (!keys[key].is_null()) keys[key].reject(complaint);
  };
  for (const char* key : {"hidden_size", "intermediate_size"}) refuse(key);
  if (version >= 4) refuse("side_mixers");
  for_each_option(version, [&](const char* key, auto) { refuse(key); });
}

void read_side_mixers(const Json& list, Index version, Architecture& model) {
  const std::vector<Json> sides = list.elements();
  if (std::ssize(sides) > kMostSideMixers)
    list.reject(concat("but the limit is ", kMostSideMixers));
  for (const Json& side : sides) {
    MixerOptions& mixer = model.side_mixers.emplace_back();
    read_mixer({side, side}, version, mixer);
    if (mixer.softmax) side["mixer"].reject("but only a layer's first mixer can be attention");
    if (!side["layers"].is_null()) side["layers"].reject("but a side mixer is in every layer");
    refuse_keys_of_model(side, version, "but that is no key of a mixer");
  }
}

void read_groups(const Json& config, Index version, Architecture& model) {
  for (const Json& group : config["layer_groups"].elements()) {
    MixerOptions mixer = model.usual_mixer();
    read_mixer({group, config}, version, mixer);
    assign_layers(group["layers"], mixer, model);
    refuse_keys_of_model(group, version, "but that cannot differ between layers");
  }
}

/// Version 1 ignores these keys, but nobody who writes them means that.
void refuse_later_keys(const Json& config) {
  const char* complaint = "which needs format_version 2";
  if (config["layer_groups"].is_array()) config["layer_groups"].reject(complaint);
  const Json mixer = config["mixer"];
  if (mixer.is_string() && mixer.string() == name_in(kMixers, true)) mixer.reject(complaint);
}

/// Reads the vocabulary, or the sizes of the frames that take its place.
void read_ends(const Json& config, Index version, ModelInfo& info) {
  const Json input = config["input_dim"];
  const Json output = config["output_dim"];
  if (version < 5 && !input.is_null() && config["vocab_size"].is_null()) {
    input.reject("which needs format_version 5");
  }
  if (version < 5 || (input.is_null() && output.is_null())) {
    info.vocabulary = read_size(config["vocab_size"]);
    return;
  }
  if (output.is_null()) input.reject("but a model that takes frames also needs output_dim");
  if (input.is_null()) output.reject("but only a model with input_dim has an output layer");
  info.input_dim = read_size(input);
  info.output_dim = read_size(output);
  const char* complaint = "but a model with input_dim has no tokens";
  for (const char* key :
       {"vocab_size", "bos_token_id", "eos_token_id", "logit_scale", "sampling"}) {
    if (!config[key].is_null()) config[key].reject(complaint);
  }
  if (config["tie_word_embeddings"].boolean(false)) config["tie_word_embeddings"].reject(complaint);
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
  if (version > kDialectVersion) {
    config["format_version"].reject(concat("but this release reads up to ", kDialectVersion));
  }
  Architecture model;
  model.info.dialect = "retain";
  read_ends(config, version, model.info);
  model.info.width = read_size(config["hidden_size"]);
  model.info.layers = read_layers(config["num_hidden_layers"]);
  require_known_markers(config, model.info.vocabulary);
  read_markers(config, model.info);
  if (version >= 3) {
    model.info.trained_length = config["trained_length"].optional_integer(1, kMostTrainedLength);
    read_sampling(config["sampling"], model.info.sampling);
  }
  read_mixer({config, config}, version, model);
  model.ffn_width = config["intermediate_size"].integer(version >= 4 ? 0 : 1, kMostWidth);
  for_each_option(version, [&](const char* key, auto member) {
    if (!config[key].is_null()) read(config[key], model.*member);
  });
  model.norm_epsilon = read_epsilon(config["norm_eps"]);
  if (version == 1) {
    refuse_later_keys(config);
  } else {
    read_groups(config, version, model);
  }
  if (version >= 4) read_side_mixers(config["side_mixers"], version, model);
  require_modest_footprint(model, config.file());
  return model;
}

}  // namespace retain::detail
