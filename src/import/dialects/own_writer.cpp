#include <algorithm>
#include <iterator>

#include "import/dialects/own.hpp"
#include "import/dialects/own_options.hpp"
#include "import/settings.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

template <class Plain>
Plain written(Plain value) {
  return value;
}
double written(std::optional<double> value) { return *value; }
std::string_view written(Activation value) { return name_of(value); }
std::string_view written(NormKind value) {
  return value == NormKind::l2 ? kL2Norm : name_in(kNorms, value);
}
std::string_view written(PairLayout value) { return name_of(value); }

/// The heads, and the options that differ from `defaults`.
JsonMembers mixer_keys(const MixerOptions& mixer, const MixerOptions& defaults) {
  const Shape shape = resolve(mixer.heads);
  JsonMembers keys;
  keys["num_heads"] = json_text(shape.heads);
  keys["key_dim"] = json_text(shape.key_dim);
  keys["value_dim"] = json_text(shape.value_dim);
  keys["num_kv_heads"] = json_text(*shape.kv_heads);
  keys["rotary_dim"] = json_text(*shape.rotary_dim);
  if (shape.qk_heads || defaults.heads.qk_heads) {
    keys["num_qk_heads"] = json_text(shape.query_heads());
  }
  if (mixer.norm_groups != defaults.norm_groups) keys["norm_groups"] = json_text(mixer.norm_groups);
  for_each_mixer_option(kDialectVersion, [&](const char* key, auto member) {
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

/// Of a mixer that inherits nothing.
JsonMembers whole_mixer_keys(const MixerOptions& mixer) {
  JsonMembers keys = mixer_keys(mixer, {});
  if (keys["num_kv_heads"] == keys["num_heads"]) keys.erase("num_kv_heads");
  if (keys["rotary_dim"] == keys["key_dim"]) keys.erase("rotary_dim");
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

/// Whether an option that version 4 added is off its default. `for_each` lists the options.
template <class Options, class ForEach>
bool sets_option_of_version_4(const Options& options, const ForEach& for_each) {
  const Options defaults = {};
  const auto count = [&](Index version) {
    int changed = 0;
    for_each(version,
             [&](const char*, auto member) { changed += options.*member != defaults.*member; });
    return changed;
  };
  return count(4) > count(3);
}

Index version_for(const MixerOptions& mixer) {
  const auto for_each = [](Index version, const auto& visit) {
    for_each_mixer_option(version, visit);
  };
  if (mixer.heads.qk_heads || mixer.qk_norm == NormKind::l2 || mixer.norm_groups > 0 ||
      sets_option_of_version_4(mixer, for_each)) {
    return 4;
  }
  if (mixer.qk_norm != NormKind::none || (mixer.softmax && mixer.softmax->keep > 0)) return 3;
  return mixer.softmax ? 2 : 1;
}

/// The earliest that can say it, so that earlier releases read what they can compute.
Index version_for(const Architecture& model, bool has_groups) {
  if (model.info.input_dim > 0) return 5;
  const auto for_each = [](Index version, const auto& visit) { for_each_option(version, visit); };
  if (model.ffn_width == 0 || !model.side_mixers.empty() ||
      sets_option_of_version_4(model, for_each)) {
    return 4;
  }
  Index version = std::max<Index>(version_for(model.usual_mixer()), has_groups ? 2 : 1);
  for (const auto& [layer, mixer] : model.other_mixers) {
    version = std::max(version, version_for(mixer));
  }
  const bool has_info_of_3 = model.info.trained_length || model.info.sampling != Sampling{};
  return std::max<Index>(version, has_info_of_3 ? 3 : 1);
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

}  // namespace

JsonMembers own_keys(const Architecture& architecture) {
  const ModelInfo& info = architecture.info;
  const Architecture defaults = {};
  JsonMembers config = whole_mixer_keys(architecture);
  std::vector<JsonMembers> sides;
  std::ranges::transform(architecture.side_mixers, std::back_inserter(sides), whole_mixer_keys);
  if (!sides.empty()) config["side_mixers"] = json_text(sides);
  const std::vector<JsonMembers> groups = layer_groups(architecture);
  if (!groups.empty()) config["layer_groups"] = json_text(groups);
  config["model_type"] = json_text("retain");
  config["format_version"] = json_text(version_for(architecture, !groups.empty()));
  if (info.input_dim > 0) {
    config["input_dim"] = json_text(info.input_dim);
    config["output_dim"] = json_text(info.output_dim);
  } else {
    config["vocab_size"] = json_text(info.vocabulary);
  }
  config["hidden_size"] = json_text(info.width);
  config["num_hidden_layers"] = json_text(info.layers);
  config["intermediate_size"] = json_text(architecture.ffn_width);
  if (info.begin_token) config["bos_token_id"] = json_text(*info.begin_token);
  if (!info.end_tokens.empty()) config["eos_token_id"] = json_text(info.end_tokens);
  if (info.trained_length) config["trained_length"] = json_text(*info.trained_length);
  const JsonMembers sampling = sampling_keys(info.sampling);
  if (!sampling.empty()) config["sampling"] = json_text(sampling);
  for_each_option(kDialectVersion, [&](const char* key, auto member) {
    if (architecture.*member != defaults.*member)
      config[key] = json_text(written(architecture.*member));
  });
  return config;
}

}  // namespace retain::detail
