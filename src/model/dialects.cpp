#include "model/dialects.hpp"

#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "model/build.hpp"
#include "model/own_dialect.hpp"
#include "model/settings.hpp"
#include "model/translation.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

using Translate = Architecture (*)(const Json& config, Checkpoint& theirs, Checkpoint& ours);

Architecture translate_own(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  Architecture model = read_own_config(config);
  std::swap(theirs, ours);
  if (model.ties_head && ours.has("head.weight")) {
    require_copy(ours.take("head.weight"), ours.at("embedding.weight"));
  }
  return model;
}

/// Three dialects share one model_type, and torchscale has none.
bool is_retnet(const Json& config) {
  const Json type = config["model_type"];
  return type.is_null() ? config.has("decoder_embed_dim") : type.string() == "retnet";
}

/// By a key that only one of them has, or failing that by the name of the embedding.
Translate foreign_dialect(const Json& config, const Checkpoint& tensors) {
  const bool has_type = !config["model_type"].is_null();
  if (config.has("expand_v")) return translate_fla;
  if (tensors.has("model.embed_tokens.weight")) return translate_syncdoth;
  if (tensors.has("embed_tokens.weight")) return translate_torchscale;
  if (config.has("decoder_embed_dim")) return has_type ? translate_syncdoth : translate_torchscale;
  if (config.has("qk_dim") || tensors.has("model.embedding.weight")) return translate_early_xpos;
  return translate_fla;
}

/// Where generation_config.json names a begin or end token, it has the last word.
void read_generation_config(const fs::path& folder, ModelInfo& info) {
  const fs::path path = folder / "generation_config.json";
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return;
  ModelInfo given = {.vocabulary = info.vocabulary};
  read_markers(Json::load(path), given);
  if (given.begin_token) info.begin_token = given.begin_token;
  if (!given.end_tokens.empty()) info.end_tokens = given.end_tokens;
}

bool is_own(const Json& config) { return config["model_type"].string("") == "retain"; }

/// Apart from the weights, so that another kind of model is refused before they are opened.
Json load_config(const fs::path& folder) {
  Json config = Json::load(folder / "config.json");
  if (!is_own(config) && !is_retnet(config)) {
    config["model_type"].reject("but must be retain or retnet");
  }
  config["quantization_config"].require_supported(config["quantization_config"].is_null());
  return config;
}

Description read(const fs::path& folder, const Json& config, Checkpoint theirs) {
  Checkpoint ours(TensorFile{theirs.path(), {}, {}});
  const Translate translate = is_own(config) ? translate_own : foreign_dialect(config, theirs);
  Architecture architecture = translate(config, theirs, ours);
  read_generation_config(folder, architecture.info);

  Description model = describe(architecture, ours);
  theirs.require_all_taken();
  ours.require_all_taken();
  return model;
}

}  // namespace

Description read_directory(const fs::path& folder) {
  const Json config = load_config(folder);
  return read(folder, config, Checkpoint::load(folder));
}

Description read_file_of_weights(TensorFile file) {
  const fs::path folder = file.path.parent_path();
  std::error_code ignored;
  require(fs::exists(folder / "config.json", ignored), file.path.native(),
          " is not a converted model, and has no config.json beside it");
  return read(folder, load_config(folder), Checkpoint(std::move(file)));
}

}  // namespace retain::detail
