// Mamba-2, as transformers saves it: layers of one mixer, with no FFN.
#include "import/decoder.hpp"
#include "import/dialect.hpp"
#include "import/mamba_mixer.hpp"
#include "import/settings.hpp"
#include "model/footprint.hpp"

namespace retain::detail {
namespace {

constexpr MambaKeys kMamba2Keys = {{"num_heads", 128}, {"head_dim", 64}, {"state_size", 128},
                                   {"n_groups", 8},    "conv_kernel",    "use_conv_bias",
                                   "use_bias",         "use_bias"};

/// Older files also have `norm_before_gate` and `rms_norm`, which transformers never read.
Architecture read_mamba2(const Json& config) {
  refuse_other_arithmetic(config, {"Mamba2"});
  Architecture model = read_decoder_basics(
      config, "mamba2", {.vocabulary = 32768, .layers = 64, .begin_token = 0, .end_token = 2});
  model.norm_epsilon = read_epsilon(config["layer_norm_epsilon"], 1e-5);
  static_cast<MixerOptions&>(model) =
      read_mamba_mixer(config, kMamba2Keys, read_expanded(config["expand"], model.info.width));
  require_modest_footprint(model, config.file());
  return model;
}

Architecture translate_mamba2(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  Architecture model = read_mamba2(config);
  theirs.replace_prefix("backbone.embedding.", "backbone.embeddings.");  // The authors' own name.
  const Translation top(theirs, ours);
  top.move_embedding_and_head("backbone.embeddings", "lm_head", model.ties_head);
  top.move("backbone.norm_f", "final_norm");
  for (Index index = 0; index < model.info.layers; ++index) {
    const Translation layer = top.of_layer("backbone.layers.", index);
    layer.move("norm", "mixer_norm");
    move_mamba_mixer(layer, "mixer.", "mixer.", model, model.info.width);
  }
  return model;
}

}  // namespace

Dialect mamba2_dialect() {
  return {.model_types = {"mamba2"},
          .require_supported = [](const Json& config) { read_mamba2(config); },
          .translate = translate_mamba2,
          .body = "backbone.",
          .embedding = "embeddings.weight",
          .head = "lm_head.weight"};
}

}  // namespace retain::detail
