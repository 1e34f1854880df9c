#include "text/tokenizer_files.hpp"

#include <system_error>

#include "base/fail.hpp"
#include "formats/checkpoint/damage.hpp"
#include "formats/checkpoint/model_path.hpp"
#include "formats/file_kind.hpp"
#include "formats/json.hpp"
#include "formats/json_text.hpp"
#include "formats/lookalike.hpp"
#include "formats/safetensors.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostTokenizerBytes = std::size_t{100} << 20;

std::string copy_of(std::string_view bytes, const std::string& label) {
  require(bytes.size() <= kMostTokenizerBytes, label, " has more than ", kMostTokenizerBytes >> 20,
          " MiB, which is too much for a tokenizer");
  return std::string(bytes);
}

bool read_if_there(const fs::path& folder, const char* name, TokenizerFiles& files) {
  const fs::path path = folder / name;
  if (!is_present(path)) return false;
  files[name] = copy_of(WholeFile(path).bytes(), path.native());
  return true;
}

void read_settings(const fs::path& folder, TokenizerFiles& files) {
  bool has_settings = false;
  for (const char* name : kTokenizerSettings) {
    has_settings = read_if_there(folder, name, files) || has_settings;
  }
  if (!is_present(folder / kModelConfig)) {
    if (has_settings) files[kModelConfig] = "{}";
    return;
  }
  const Json model = Json::load(folder / kModelConfig);
  if (model["model_type"].string("") == "retain") return;
  JsonMembers choosing;
  for (const char* key : {"model_type", "tokenizer_class"}) {
    if (!model[key].is_null()) choosing[key] = json_text(model[key].string());
  }
  files[kModelConfig] = json_text(choosing);
}

/// Goes by the top byte of the header's length, and the header's first.
bool is_safetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes[7] == '\0' && bytes[8] == '{';
}

/// Whether it is a checkpoint's file of weights, as opposed to a tokenizer or a converted model.
bool is_only_weights(const fs::path& path) {
  if (!is_safetensors(start_of_file(path, kTellingBytes))) return holds_tensors(kind_of_file(path));
  return !is_converted(TensorFile::parse(SharedBytes::load(path), path.native()));
}

TokenizerFiles read_file(const fs::path& path) {
  const SharedBytes file = SharedBytes::load(path);
  TokenizerFiles files = tokenizer_files_in(file, path);
  file.require_unchanged();
  if (!is_safetensors(file.bytes) && files.contains(path.filename())) {
    read_settings(path.parent_path(), files);
  }
  return files;
}

}  // namespace

TokenizerFiles read_tokenizer_folder(const fs::path& folder) {
  TokenizerFiles files;
  if (read_if_there(folder, kTokenizerJson, files) ||
      read_if_there(folder, kTokenizerModel, files)) {
    read_settings(folder, files);
    return files;
  }
  for (const char* name : kSignsOfTokenizer) {
    require(!is_present(folder / name), folder.native(),
            " holds no tokenizer that can be read: it has ", name,
            ", but neither a tokenizer.json nor a tokenizer.model");
  }
  return files;
}

TokenizerFiles tokenizer_files_in(const TensorFile& converted) {
  TokenizerFiles files;
  for (const auto& [name, tensor] : converted.tensors) {
    if (!name.starts_with(kTokenizerTensorPrefix)) continue;
    files[name.substr(kTokenizerTensorPrefix.size())] = copy_of(tensor.bytes, tensor.label);
  }
  return files;
}

TokenizerFiles tokenizer_files_in(const SharedBytes& content, const fs::path& origin) {
  const std::string_view bytes = content.bytes;
  if (is_safetensors(bytes)) {
    const TensorFile file = TensorFile::parse(content, origin.native());
    require(is_converted(file), origin.native(), " holds tensors, but is not a converted model");
    require_intact(file);
    return tokenizer_files_in(file);
  }
  refuse_lookalike(bytes, origin.native());
  // The tag of the first piece, its length, and the tag of its text.
  const bool is_proto = bytes.size() > 2 && bytes[0] == '\n' && bytes[2] == '\n';
  const char* name = is_proto && origin.extension() != ".json" ? kTokenizerModel : kTokenizerJson;
  return {{name, copy_of(bytes, origin.native())}};
}

fs::path locate_tokenizer(const fs::path& path) {
  fs::path found = locate_model(path);
  std::error_code reported_on_opening;
  if (fs::is_directory(found, reported_on_opening) || !is_only_weights(found)) return found;
  return found.has_parent_path() ? found.parent_path() : ".";
}

TokenizerFiles read_tokenizer_files(const fs::path& path) {
  const fs::path found = locate_tokenizer(path);
  std::error_code reported_on_opening;
  return fs::is_directory(found, reported_on_opening) ? read_tokenizer_folder(found)
                                                      : read_file(found);
}

}  // namespace retain::detail
