#include "model/dialects.hpp"

#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "io/model_files.hpp"
#include "model/build.hpp"
#include "model/own_dialect.hpp"
#include "model/settings.hpp"
#include "model/translation.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

Architecture translate_own(const Json& config, Checkpoint& theirs, Checkpoint& ours) {
  Architecture model = read_own_config(config);
  std::swap(theirs, ours);
  if (model.ties_head && ours.has("head.weight")) {
    require_copy(ours.take("head.weight"), ours.at("embedding.weight"));
  }
  return model;
}

struct Dialect {
  Architecture (*translate)(const Json& config, Checkpoint& theirs, Checkpoint& ours);
  const char* body;       ///< The prefix of every tensor but the head.
  const char* embedding;  ///< Within the body.
  const char* head;
};

constexpr Dialect kOwn = {translate_own, "", "embedding.weight", "head.weight"};
constexpr Dialect kFla = {translate_fla, "model.", "embeddings.weight", "lm_head.weight"};
constexpr Dialect kSyncdoth = {translate_syncdoth, "model.", "embed_tokens.weight",
                               "lm_head.weight"};
constexpr Dialect kTorchscale = {translate_torchscale, "", "embed_tokens.weight",
                                 "output_projection.weight"};
constexpr Dialect kEarlyXpos = {translate_early_xpos, "model.", "embedding.weight",
                                "lm_head.weight"};
constexpr Dialect kLlama = {translate_llama, "model.", "embed_tokens.weight", "lm_head.weight"};

/// Three dialects share one model_type, and torchscale has none.
bool is_retnet(const Json& config) {
  const Json type = config["model_type"];
  return type.is_null() ? config.has("decoder_embed_dim") : type.string() == "retnet";
}

/// By the name of the head, or failing that by the key that ties it.
const Dialect& torchscale_or_its_port(const Json& config, const Checkpoint& tensors) {
  if (!tensors.prefixes_of(kTorchscale.head).empty()) return kTorchscale;
  if (!tensors.prefixes_of(kSyncdoth.head).empty()) return kSyncdoth;
  const bool shares = config["share_decoder_input_output_embed"].boolean(false);
  const bool ties = config["tie_word_embeddings"].boolean(false);
  return (shares != ties ? shares : config["model_type"].is_null()) ? kTorchscale : kSyncdoth;
}

/// By `model_type`, by a key that only one of them has, or failing that by the name of the
/// embedding.
const Dialect& foreign_dialect(const Json& config, const Checkpoint& tensors) {
  if (is_llama_or_kin(config)) return kLlama;
  if (config.has("expand_v")) return kFla;
  if (config.has("decoder_embed_dim") || !tensors.prefixes_of(kTorchscale.embedding).empty()) {
    return torchscale_or_its_port(config, tensors);
  }
  if (config.has("qk_dim") || !tensors.prefixes_of(kEarlyXpos.embedding).empty()) return kEarlyXpos;
  return kFla;
}

/// Whatever wrapped the model has put its own name before every tensor's, as in "module.", and a
/// model saved without its head lacks the prefix of the body. The embedding shows both.
void restore_names(const Dialect& dialect, Checkpoint& tensors) {
  const std::string body = dialect.body;
  if (tensors.has(body + dialect.embedding)) return;
  const std::vector<std::string> found = tensors.prefixes_of(dialect.embedding);
  if (found.empty()) {  // A tied pair may be stored as the head alone.
    const std::vector<std::string> heads = tensors.prefixes_of(dialect.head);
    if (heads.size() == 1) tensors.replace_prefix(heads.front(), "");
    return;
  }
  const std::string& prefix = found.front();
  require(found.size() == 1, tensors.path().native(), " holds several models, under '", prefix,
          "' and '", found.back(), "'; save one of them alone");
  if (prefix.ends_with("." + body)) {
    tensors.replace_prefix(prefix.substr(0, prefix.size() - body.size()), "");
  } else {
    tensors.replace_prefix(prefix, body);
  }
}

/// Where generation_config.json names a begin or end token or a way to sample, it has the last
/// word.
void read_generation_config(const fs::path& folder, ModelInfo& info) {
  const fs::path path = folder / kGenerationConfig;
  if (!is_present(path)) return;
  const Json config = Json::load(path);
  read_sampling(config, info.sampling);
  // Without this key transformers ignores a temperature, and warns that it cannot be meant so.
  if (!config["do_sample"].boolean(true)) info.sampling.temperature = 0;
  ModelInfo given = {.vocabulary = info.vocabulary};
  read_markers(config, given);
  if (given.begin_token) info.begin_token = given.begin_token;
  if (!given.end_tokens.empty()) info.end_tokens = given.end_tokens;
}

bool is_own(const Json& config) { return config["model_type"].string("") == "retain"; }

/// Apart from the weights, so that another kind of model is refused before they are opened.
Json load_config(const fs::path& folder) {
  Json config = Json::load(folder / kModelConfig);
  require_known_model(config);
  return config;
}

Description read(const fs::path& folder, const Json& config, Checkpoint theirs) {
  Checkpoint ours(TensorFile{theirs.path(), {}, {}});
  theirs.drop_wrappers();
  const Dialect& dialect = is_own(config) ? kOwn : foreign_dialect(config, theirs);
  restore_names(dialect, theirs);
  Architecture architecture = dialect.translate(config, theirs, ours);
  read_generation_config(folder, architecture.info);

  Description model = describe(architecture, ours);
  theirs.require_all_taken();
  ours.require_all_taken();
  return model;
}

}  // namespace

void require_known_model(const Json& config) {
  if (!is_own(config) && !is_retnet(config) && !is_llama_or_kin(config)) {
    config["model_type"].reject("but must be retain, retnet, llama, mistral, qwen2 or qwen3");
  }
  config["quantization_config"].require_supported(config["quantization_config"].is_null());
  if (is_llama_or_kin(config)) require_known_llama(config);
}

Description read_directory(const fs::path& folder, WeightFiles& files) {
  if (!is_present(folder / kModelConfig)) refuse_gguf_in(folder);
  const Json config = load_config(folder);
  return read(folder, config, Checkpoint::load(folder, files));
}

Description read_file_of_weights(TensorFile file) {
  const fs::path folder = file.path.parent_path();
  std::error_code ignored;
  require(fs::exists(folder / kModelConfig, ignored), file.path.native(),
          " is not a converted model, and has no config.json beside it");
  return read(folder, load_config(folder), Checkpoint(std::move(file)));
}

}  // namespace retain::detail
