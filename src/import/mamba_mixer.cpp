#include "import/mamba_mixer.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "import/settings.hpp"

namespace retain::detail {
namespace {

Shape read_mamba_heads(const Json& config, const MambaKeys& keys, Index channels) {
  const auto read = [&](const MambaKeys::Size& size) {
    return read_size(config[size.key], size.fallback);
  };
  const Index heads = read(keys.heads);
  const Index head_dim = per_head(channels, "inner", heads, config[keys.heads.key]);
  const Json stated = config[keys.head_dim.key];
  const bool is_automatic = stated.is_string() && stated.string() == "auto";
  if (!is_automatic && read_size(stated, keys.head_dim.fallback.value_or(head_dim)) != head_dim) {
    stated.reject(concat("but ", channels, " channels make ", heads, " heads of ", head_dim));
  }
  const Index state = read(keys.state);
  if (state % 2 != 0) config[keys.state.key].reject("but must be even");
  const Index groups = read(keys.groups);
  if (heads % groups != 0) {
    config[keys.groups.key].reject(
        concat("but ", heads, " heads do not split into ", groups, " groups"));
  }
  return resolve_heads(
      {.heads = heads, .key_dim = state, .value_dim = head_dim, .qk_heads = groups}, config);
}

/// transformers applies it to a prompt, and forgets it in decoding. It holds for every token here.
void read_step_limits(const Json& limits, MixerOptions& mixer) {
  if (limits.is_null()) return;
  const std::vector<Json> ends = limits.elements();
  if (ends.size() != 2) limits.reject("but must be two numbers");
  mixer.least_step = std::max(read_scale(ends[0], 0), 0.0);
  if (!ends[1].is_infinity()) mixer.most_step = std::min(ends[1].number(kMostScale), kMostScale);
  if (mixer.most_step < mixer.least_step) limits.reject("but no positive step lies between those");
}

}  // namespace

Index read_expanded(const Json& expand, Index width) {
  const double channels = expand.number(2) * static_cast<double>(width);
  if (channels < 1 || channels > kMostWidth) {
    expand.reject(concat("but the inner width must be from 1 to ", kMostWidth));
  }
  return static_cast<Index>(channels);
}

MixerOptions read_mamba_mixer(const Json& config, const MambaKeys& keys, Index channels) {
  MixerOptions mixer = {.heads = read_mamba_heads(config, keys, channels),
                        .scale = 1,
                        .has_tables = false,
                        .has_decay_gate = true,
                        .step_scales_value = true,
                        .has_skip = true,
                        .is_gate_before_norm = true};
  mixer.has_qkv_bias = mixer.has_gate_bias = config[keys.input_bias].boolean(false);
  mixer.convolution_taps = config[keys.taps].integer(1, kMostTaps, 4);
  mixer.has_convolution_bias = is_on(config, keys.convolution_bias);
  mixer.convolution_activation = read_activation(config["hidden_act"], Activation::silu);
  read_step_limits(config["time_step_limit"], mixer);
  mixer.norm_groups = mixer.heads.query_heads();
  mixer.has_output_bias = config[keys.output_bias].boolean(false);
  return mixer;
}

void move_mamba_mixer(const Translation& layer, const std::string& theirs, const std::string& ours,
                      const MixerOptions& mixer, Index width,
                      const std::optional<MambaMultipliers>& multipliers) {
  const Shape& shape = mixer.heads;
  const Index values = shape.heads * shape.value_dim;
  const Index keys = shape.query_heads() * shape.key_dim;
  const std::initializer_list<Translation::Share> inputs = {{ours + "gate", values},
                                                            {ours + "value", values},
                                                            {ours + "key", keys},
                                                            {ours + "query", keys},
                                                            {ours + "step", shape.heads}};
  layer.split(theirs + "in_proj", inputs, {width}, mixer.has_qkv_bias);
  if (multipliers) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      layer.scale(std::data(inputs)[i].our_part, multipliers->parts[i], multipliers->input);
    }
  }
  if (mixer.has_qkv_bias) {
    const std::vector<float> more = layer.take(theirs + "dt_bias", {shape.heads}).floats();
    layer.edit(ours + "step.bias", [&](Index head, float bias) { return bias + more[head]; });
  } else {
    layer.rename(theirs + "dt_bias", ours + "step.bias");
  }
  layer.split(theirs + "conv1d",
              {{ours + "value_convolution", values},
               {ours + "key_convolution", keys},
               {ours + "query_convolution", keys}},
              {1, mixer.convolution_taps}, mixer.has_convolution_bias);
  layer.rename(theirs + "A_log", ours + "log_rate");
  layer.rename(theirs + "D", ours + "skip");
  if (mixer.head_norm != NormKind::none) layer.move(theirs + "norm", ours + "head_norm");
  layer.move(theirs + "out_proj", ours + "output", mixer.has_output_bias);
}

}  // namespace retain::detail
