#include "formats/checkpoint/model_files.hpp"

#include <algorithm>
#include <string>
#include <system_error>

#include "base/fail.hpp"
#include "formats/checkpoint/model_path.hpp"
#include "formats/file_kind.hpp"
#include "formats/json.hpp"
#include "formats/lookalike.hpp"
#include "formats/safetensors.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

/// Of weights under any other name, in the order in which they are tried.
constexpr std::array kExtensions = {".pt", ".pth", ".ckpt", ".safetensors"};
/// How the names start of hidden files, and of those that trainers save beside the weights.
constexpr std::array kNotWeights = {".", "optimizer", "scheduler", "scaler", "rng_state"};

bool is_plain_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

std::set<fs::path> shards_in(const fs::path& index) {
  std::set<fs::path> shards;
  for (const auto& [name, mention] : shards_named_by(Json::load(index))) {
    const fs::path path = index.parent_path() / name;
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored)) {
      const std::string advice = advice_to_complete(index.parent_path());
      mention.reject("but that shard is missing" +
                     (advice.empty() ? "; download it, and put it beside its index" : advice));
    }
    shards.insert(path);
  }
  return shards;
}

bool may_be_weights(const fs::path& file) {
  const std::string name = file.filename();
  const auto starts_name = [&](const char* start) { return name.starts_with(start); };
  return std::ranges::none_of(kNotWeights, starts_name) &&
         kind_of_file(file) != FileKind::converted_model;
}

/// Empty if there is none.
std::set<fs::path> only_file_of_weights(const fs::path& folder) {
  for (const char* extension : kExtensions) {
    std::set<fs::path> files;
    std::error_code error;
    for (const fs::path& file : fs::directory_iterator(folder, error)) {
      if (file.extension() == extension && may_be_weights(file)) files.insert(file);
    }
    require(files.size() <= 1, folder.native(), " has several ", extension,
            " files and no index; name the one that holds the weights");
    if (!files.empty()) return files;
  }
  return {};
}

}  // namespace

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

void refuse_gguf_in(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    if (file.extension() == ".gguf")
      refuse_lookalike(start_of_file(file, kTellingBytes), file.native());
  }
}

std::map<std::string, Json> shards_named_by(const Json& index) {
  std::map<std::string, Json> shards;
  const Json map = index["weight_map"];
  for (const auto& [tensor, shard] : map.members()) {
    if (!is_plain_name(shard.string())) shard.reject("but a shard must lie beside its index");
    shards.try_emplace(shard.string(), shard);
  }
  if (shards.empty()) map.reject("but must name the shards");
  return shards;
}

std::set<fs::path> files_of_weights(const fs::path& folder) {
  for (const std::string name : kUsualWeights) {
    const fs::path index = folder / (name + kIndexSuffix);
    if (is_present(folder / name)) return {folder / name};
    if (is_present(index)) return shards_in(index);
  }
  std::set<fs::path> files = only_file_of_weights(folder);
  if (files.empty()) refuse_gguf_in(folder);
  require(!files.empty(), folder.native(),
          " has no model.safetensors, pytorch_model.bin or model.pt, whole or in shards",
          advice_to_complete(folder));
  return files;
}

bool is_converted(const TensorFile& file) {
  const auto format = file.metadata.find("format");
  return format != file.metadata.end() && format->second == kConvertedFormat;
}

}  // namespace retain::detail

bool retain::is_checkpoints_name(const std::filesystem::path& name) {
  using namespace detail;
  const auto is_among = [](const std::filesystem::path& part, const auto& names) {
    return std::ranges::find(names, part.native()) != names.end();
  };
  constexpr std::array kOthers = {kModelConfig, kGenerationConfig, kTokenizerJson, kTokenizerModel};
  // It is a converted model's own extension, and the search for weights passes over such a model.
  const bool has_foreign_extension =
      is_among(name.extension(), kExtensions) && name.extension() != ".safetensors";
  return has_foreign_extension || name.native().ends_with(kIndexSuffix) ||
         is_among(name, kUsualWeights) || is_among(name, kOthers) ||
         is_among(name, kTokenizerSettings) || is_among(name, kSignsOfTokenizer);
}
