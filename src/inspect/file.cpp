#include <algorithm>
#include <system_error>
#include <utility>

#include "base/names.hpp"
#include "base/strings/counts.hpp"
#include "base/strings/utf8.hpp"
#include "formats/checkpoint/model_files.hpp"
#include "formats/tensor_files.hpp"
#include "generate/saved_extras.hpp"
#include "model/mixers/attention_mixer.hpp"
#include "retain/files.hpp"
#include "retain/inspect.hpp"

namespace retain {
namespace {

using namespace detail;
namespace fs = std::filesystem;

std::string describe_sampler(const SamplerOptions& options) {
  return concat("temperature ", options.temperature, ", top-k ", options.top_k, ", top-p ",
                options.top_p, ", min-p ", options.min_p, ", repetition penalty ",
                options.repetition_penalty, " over ", options.repetition_window, ", seed ",
                options.seed);
}

Table describe_state(const fs::path& path) {
  constexpr std::size_t kShownBytes = 60;
  const StateReader state(path);
  const StateOwner owner = state.owner();
  const auto position = state.number<std::uint64_t>("position");
  const auto layers = std::ranges::count_if(state.file().tensors, [](const auto& entry) {
    const std::string& name = entry.first;
    return name.starts_with("layers.") && name.ends_with(".values") &&
           name.find(".side.") == std::string::npos;
  });
  Table table = {{"state", printable(path.native())},
                 {"format", concat("version ", state.version(), "; the checksum matches")},
                 {"belongs to",
                  printable(concat("the ", owner.kind, " with fingerprint ", owner.fingerprint))},
                 {"position", concat(position)},
                 {"size", format_bytes(static_cast<double>(fs::file_size(path)))}};
  if (layers > 0) table.push_back({"layers", concat(layers)});
  const auto add_mask = [&](const std::string& label, const std::string& prefix) {
    if (state.file().find(prefix + "cache.mask") == nullptr) return;
    const AttentionOptions saved = read_mask(state, prefix);
    std::string text = concat("attention with ", describe_mask(saved));
    if (saved.keep > 0 && layers > 0 && std::cmp_less_equal(position, saved.keep + saved.block)) {
      text += "; it has seen every token so far";
    }
    table.push_back({label, text});
  };
  add_mask("operator", "");
  for (Index layer = 0; layer < layers; ++layer) {
    add_mask(concat("layer ", layer), layer_prefix(layer));
  }
  const StreamExtras extras = read_extras(state);
  if (extras.sampler) table.push_back({"sampler", describe_sampler(extras.sampler->options())});
  for (const auto& [name, bytes] : extras.notes) {
    table.push_back({printable(name), concat("'", printable(bytes.substr(0, kShownBytes)),
                                             bytes.size() > kShownBytes ? "…'" : "'")});
  }
  return table;
}

Table describe_tensors(const TensorFile& file) {
  Table table = {{"tensor", "type", "shape"}};
  for (const auto& [name, tensor] : file.tensors) {
    table.push_back({printable(name), tensor.type, to_string(tensor.dims)});
  }
  for (const auto& [key, value] : file.metadata) {
    table.push_back({printable(key), "metadata", printable(value)});
  }
  return table;
}

bool is_folder_of_arrays(const fs::path& folder) {
  return !is_present(folder / kModelConfig) &&
         std::ranges::any_of(fs::directory_iterator(folder),
                             [](const fs::path& file) { return file.extension() == ".npy"; });
}

}  // namespace

std::optional<Table> inspect_file(const fs::path& path) {
  const fs::path found = locate_model(path);
  std::error_code ignored;
  const bool is_folder = fs::is_directory(found, ignored);
  if (is_folder && !is_folder_of_arrays(found)) return std::nullopt;
  const TensorFile file =
      is_folder ? load_tensors(found) : parse_tensors(SharedBytes::load(found), found);
  if (is_converted(file)) return std::nullopt;
  return is_state_file(file) ? describe_state(found) : describe_tensors(file);
}

}  // namespace retain
