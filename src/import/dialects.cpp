#include "import/dialects.hpp"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "formats/checkpoint/model_files.hpp"
#include "import/dialect.hpp"
#include "import/settings.hpp"
#include "model/build.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

std::vector<Dialect> all_dialects() {
#define RETAIN_MAKE_DIALECT(name) name##_dialect(),
  return {RETAIN_DIALECTS(RETAIN_MAKE_DIALECT)};
#undef RETAIN_MAKE_DIALECT
}

[[noreturn]] void refuse_model_type(const Json& config) {
  std::vector<std::string_view> types;
  for (const Dialect& dialect : all_dialects()) {
    for (const std::string_view type : dialect.model_types) {
      if (std::ranges::count(types, type) == 0) types.push_back(type);
    }
  }
  std::string list(types.front());
  for (std::size_t i = 1; i < types.size(); ++i) {
    list += concat(i + 1 < types.size() ? ", " : " or ", types[i]);
  }
  const Json type = config["model_type"];
  const std::string given = type.string("");
  const bool has_experts =
      given.find("moe") != std::string::npos || given == "mixtral" || given == "qwen3_next";
  type.reject(concat(has_experts ? "a mixture of experts, " : "", "but must be ", list));
}

/// Those of its `model_type`.
std::vector<Dialect> dialects_for(const Json& config) {
  // torchscale writes none.
  const std::string type =
      config["model_type"].string(config.has("decoder_embed_dim") ? "retnet" : "");
  std::vector<Dialect> dialects = all_dialects();
  std::erase_if(dialects, [&](const Dialect& dialect) {
    return std::ranges::count(dialect.model_types, type) == 0;
  });
  return dialects;
}

Dialect choose_dialect(const Json& config, const Checkpoint& tensors) {
  for (const Dialect& dialect : dialects_for(config)) {
    if (dialect.recognizes == nullptr || dialect.recognizes(config, tensors)) return dialect;
  }
  refuse_model_type(config);
}

/// Whatever wrapped the model has put its own name before every tensor's, as in "module.", and a
/// model saved without its head lacks the prefix of the body. The embedding shows both.
void restore_names(const Dialect& dialect, Checkpoint& tensors) {
  const std::string body = dialect.body;
  if (tensors.has(body + dialect.embedding)) return;
  std::vector<std::string> found = tensors.prefixes_of(dialect.embedding);
  if (found.empty()) found = tensors.prefixes_of("input.spread");  // A model of frames.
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

/// Apart from the weights, so that another kind of model is refused before they are opened.
Json load_config(const fs::path& folder) {
  Json config = Json::load(folder / kModelConfig);
  require_known_model(config);
  return config;
}

ModelData read(const fs::path& folder, const Json& config, Checkpoint theirs) {
  Checkpoint ours(TensorFile{theirs.path(), {}, {}});
  theirs.drop_wrappers();
  const Dialect dialect = choose_dialect(config, theirs);
  for (const char* part : dialect.unused_parts) theirs.drop_part(part);
  restore_names(dialect, theirs);
  Architecture architecture = dialect.translate(config, theirs, ours);
  if (architecture.info.input_dim == 0) read_generation_config(folder, architecture.info);

  ModelData model = build_model(architecture, ours);
  theirs.require_all_taken();
  ours.require_all_taken();
  return model;
}

}  // namespace

void require_known_model(const Json& config) {
  const std::vector<Dialect> dialects = dialects_for(config);
  if (dialects.empty()) refuse_model_type(config);
  config["quantization_config"].require_supported(config["quantization_config"].is_null());
  for (const Dialect& dialect : dialects) {
    if (dialect.require_supported != nullptr) dialect.require_supported(config);
  }
}

ModelData read_directory(const fs::path& folder, WeightFiles& files) {
  if (!is_present(folder / kModelConfig)) refuse_gguf_in(folder);
  const Json config = load_config(folder);
  return read(folder, config, Checkpoint::load(folder, files));
}

ModelData read_file_of_weights(TensorFile file) {
  const fs::path folder = file.path.parent_path();
  std::error_code ignored;
  require(fs::exists(folder / kModelConfig, ignored), file.path.native(),
          " is not a converted model, and has no config.json beside it");
  return read(folder, load_config(folder), Checkpoint(std::move(file)));
}

}  // namespace retain::detail
