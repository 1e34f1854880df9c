#include <algorithm>
#include <cmath>
#include <numbers>
#include <system_error>
#include <utility>

#include "base/files/machine_memory.hpp"
#include "base/names.hpp"
#include "base/strings/utf8.hpp"
#include "base/thread_pool.hpp"
#include "formats/checkpoint/model_path.hpp"
#include "formats/state/envelope.hpp"
#include "formats/tensor_files.hpp"
#include "generate/saved_extras.hpp"
#include "import/converted.hpp"
#include "model/mixers/attention_mixer.hpp"
#include "model/model_data.hpp"
#include "options.hpp"
#include "retain/cuda.hpp"
#include "retain/stream.hpp"
#include "retain/tokenizer.hpp"
#include "runtime/growth.hpp"
#include "terminal.hpp"
#include "text/tokenizer_files.hpp"

namespace retain::cli {
namespace {

namespace fs = std::filesystem;
using detail::printable;
using Table = std::vector<std::vector<std::string>>;

std::string describe_cuda() {
  try {
    return printable(cuda::Context().device_name());
  } catch (const Error& missing) {
    return concat("not available (", missing.what(), ")");
  }
}

Table describe_machine() {
  const Context context;
  Table table = {{"version", RETAIN_VERSION},
                 {"cores", concat(detail::available_cores())},
                 {"memory", format_bytes(detail::machine_memory_bytes())}};
  for (const CodePath& path : code_paths()) {
    const char* status = path.name == context.code_path() ? "in use"
                         : path.supported                 ? "supported"
                                                          : "not supported by this processor";
    table.push_back({concat("code path ", path.name), status});
  }
  const std::optional<fs::path> bundled = find_bundled_model();
  table.push_back({"backend cpu", "available"});
  table.push_back({"backend cuda", describe_cuda()});
  table.push_back({"bundled model", bundled ? printable(bundled->native()) : "not found"});
  return table;
}

std::string describe_tokenizer(const fs::path& path, const Model& model) {
  try {
    const detail::TokenizerFiles files = detail::read_tokenizer_files(path);
    if (files.empty()) return "none";
    return concat(files.contains(detail::kTokenizerJson) ? "Hugging Face, " : "SentencePiece, ",
                  format_count(model.tokenizer().vocabulary()), " tokens");
  } catch (const Error& error) {
    return "none: " + printable(error.what());  // The model still runs on ids.
  }
}

std::string describe_half_lives(const Spec& spec) {
  const auto half_life = [](double log_decay) {
    return log_decay == 0 ? "for ever" : format_fixed(-std::numbers::ln2 / log_decay, 1);
  };
  const auto [steepest, gentlest] = std::ranges::minmax(spec.log_decay);
  return concat(half_life(steepest), " to ", half_life(gentlest), " tokens");
}

bool decays_per_pair(const Spec& spec) {
  const Index pairs = spec.shape.key_dim / 2;
  for (Index i = 0; i < std::ssize(spec.log_decay); ++i) {
    if (spec.log_decay[i] != spec.log_decay[i - i % pairs]) return true;
  }
  return false;
}

bool turns(const Spec& spec) {
  return std::ranges::any_of(spec.theta, [](Angle theta) { return theta != Angle{}; });
}

/// As "2.1 MiB in BF16", for each type or packing of the matrices.
std::string describe_weights(const Model& model) {
  std::map<std::string, double> sizes;
  for (const detail::NamedMatrix& matrix : detail::data_of(model).matrices) {
    sizes[matrix.tensor.type] += static_cast<double>(matrix.tensor.bytes.size());
  }
  std::string text;
  for (const auto& [type, bytes] : sizes) {
    text += concat(text.empty() ? "" : ", ", format_bytes(bytes), " in ", type);
  }
  return text;
}

std::string describe_mixer(const detail::StreamMasks& masks, Index layer) {
  const std::optional<AttentionOptions> attention = masks.options(layer, 0);
  if (!attention) return "retention";
  const Spec& spec = masks.model().layers[layer].mixer.op->spec();
  std::string encodings;
  if (turns(spec)) encodings = decays_per_pair(spec) ? "xPos, " : "RoPE, ";
  if (!attention->alibi_slopes.empty()) encodings += "ALiBi, ";
  return concat("softmax attention with ", encodings, encodings.empty() ? "" : "and ",
                detail::describe_mask(*attention));
}

/// Some rows for each kind of layer.
Table describe_layers(const Model& model, std::optional<Index> keep) {
  const detail::StreamMasks masks(detail::data_of(model), keep);
  const detail::Architecture& architecture = detail::data_of(model).architecture;
  std::vector<std::vector<Index>> kinds;
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    auto kind = std::ranges::find_if(kinds, [&](const std::vector<Index>& layers) {
      return architecture.mixer(layers[0]) == architecture.mixer(layer) &&
             describe_mixer(masks, layers[0]) == describe_mixer(masks, layer);
    });
    (kind == kinds.end() ? kinds.emplace_back() : *kind).push_back(layer);
  }
  Table table;
  for (const std::vector<Index>& layers : kinds) {
    std::string mixer = describe_mixer(masks, layers[0]);
    for (std::size_t i = 0; i < layers.size() && kinds.size() > 1; ++i) {
      mixer += concat(i > 0 ? ", " : layers.size() > 1 ? ", in layers " : ", in layer ", layers[i]);
    }
    const Spec& spec = model.spec(layers[0]);
    const Shape& shape = spec.shape;
    const std::string_view layout = detail::name_of(spec.layout);
    const bool decays = std::ranges::min(spec.log_decay) < 0;
    table.push_back({"mixer", mixer});
    table.push_back({"heads", concat(shape.heads, " of ", shape.key_dim, "×", shape.value_dim, ", ",
                                     *shape.kv_heads, " for keys and values")});
    table.push_back({"rotation", turns(spec)
                                     ? concat(*shape.rotary_dim, " channels, ", layout, " pairs")
                                     : "none"});
    table.push_back(
        {"decay", decays ? concat(decays_per_pair(spec) ? "per pair" : "per head",
                                  "; half-life in the first layer ", describe_half_lives(spec))
                         : "none"});
  }
  return table;
}

Table describe_stream(const Stream& stream) {
  const detail::ModelData& model = detail::data_of(stream.model());
  const std::string size = format_bytes(static_cast<double>(stream.bytes()));
  const auto growth = static_cast<double>(detail::growth_per_token(model));
  if (growth == 0) return {{"state", size + " for each stream, at any length"}};
  const std::optional<Index> limit = stream.token_limit();
  const std::optional<Sight> sight = stream.sight();
  const auto tokens = static_cast<double>(limit ? *limit : *model.info().trained_length);
  Table table = {{"state", concat("grows: ", size, ", and ", format_count(growth),
                                  " bytes for each token, to ", limit ? "a limit of " : "",
                                  format_count(tokens), " tokens (", format_bytes(growth * tokens),
                                  ")", limit ? "" : ", and is then fixed")}};
  if (sight && detail::StreamMasks(model).causal_length()) {
    const AttentionOptions past = {
        .mask = Mask::window, .block = sight->window, .keep = sight->keep};
    table.push_back(
        {"past the trained length", concat("causal layers go on with ", detail::describe_mask(past),
                                           limit ? ", if --token-limit reaches that far" : "")});
  }
  return table;
}

/// Empty if the model has none.
std::string describe_defaults(const Sampling& sampling) {
  std::string text;
  const auto add = [&](const char* name, const auto& value) {
    if (value) text += concat(text.empty() ? "" : ", ", name, " ", *value);
  };
  add("temperature", sampling.temperature);
  add("top-k", sampling.top_k);
  add("top-p", sampling.top_p);
  add("min-p", sampling.min_p);
  add("repetition penalty", sampling.repetition_penalty);
  return text;
}

Table describe_model(const fs::path& path, const ModelFlag& flags) {
  const Progress progress("reading the weights");
  const Model model = flags.load();
  const Stream stream(model, flags.stream_options({}));
  const ModelInfo& info = model.info();
  Table table = {
      {"model", printable(path.native())},           {"dialect", info.dialect},
      {"parameters", format_count(info.parameters)}, {"weights", describe_weights(model)},
      {"layers", format_count(info.layers)},         {"width", format_count(info.width)}};
  std::ranges::move(describe_layers(model, flags.keep), std::back_inserter(table));
  if (info.trained_length) {
    table.push_back({"trained length", format_count(*info.trained_length) + " tokens"});
  }
  table.push_back({"vocabulary", format_count(info.vocabulary)});
  table.push_back({"tokenizer", describe_tokenizer(path, model)});
  const std::string defaults = describe_defaults(info.sampling);
  if (!defaults.empty()) table.push_back({"sampling", defaults});
  std::ranges::move(describe_stream(stream), std::back_inserter(table));
  table.push_back({"fingerprint", model.fingerprint()});
  return table;
}

std::string describe_sampler(const SamplerOptions& options) {
  return concat("temperature ", options.temperature, ", top-k ", options.top_k, ", top-p ",
                options.top_p, ", min-p ", options.min_p, ", repetition penalty ",
                options.repetition_penalty, " over ", options.repetition_window, ", seed ",
                options.seed);
}

Table describe_state(const fs::path& path) {
  constexpr std::size_t kShownBytes = 60;
  const detail::StateReader state(path);
  const detail::StateOwner owner = state.owner();
  const auto position = state.number<std::uint64_t>("position");
  const auto layers = std::ranges::count_if(state.file().tensors, [](const auto& entry) {
    return entry.first.starts_with("layers.") && entry.first.ends_with(".values");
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
    const AttentionOptions saved = detail::read_mask(state, prefix);
    std::string text = concat("attention with ", detail::describe_mask(saved));
    if (saved.keep > 0 && layers > 0 && std::cmp_less_equal(position, saved.keep + saved.block)) {
      text += "; it has seen every token so far";
    }
    table.push_back({label, text});
  };
  add_mask("operator", "");
  for (Index layer = 0; layer < layers; ++layer) {
    add_mask(concat("layer ", layer), detail::layer_prefix(layer));
  }
  const StreamExtras extras = detail::read_extras(state);
  if (extras.sampler) table.push_back({"sampler", describe_sampler(extras.sampler->options())});
  for (const auto& [name, bytes] : extras.notes) {
    table.push_back({printable(name), concat("'", printable(bytes.substr(0, kShownBytes)),
                                             bytes.size() > kShownBytes ? "…'" : "'")});
  }
  return table;
}

Table describe_tensors(const detail::TensorFile& file) {
  Table table = {{"tensor", "type", "shape"}};
  for (const auto& [name, tensor] : file.tensors) {
    table.push_back({printable(name), tensor.type, detail::to_string(tensor.dims)});
  }
  for (const auto& [key, value] : file.metadata) {
    table.push_back({printable(key), "metadata", printable(value)});
  }
  return table;
}

bool is_folder_of_arrays(const fs::path& folder) {
  return !detail::is_present(folder / detail::kModelConfig) &&
         std::ranges::any_of(fs::directory_iterator(folder),
                             [](const fs::path& file) { return file.extension() == ".npy"; });
}

Table describe_path(const ModelFlag& flags) {
  const fs::path path = detail::locate_model(flags.path());
  std::error_code ignored;
  if (fs::is_directory(path, ignored) && !is_folder_of_arrays(path))
    return describe_model(path, flags);
  const detail::TensorFile file = fs::is_directory(path, ignored)
                                      ? detail::load_tensors(path)
                                      : parse_tensors(detail::SharedBytes::load(path), path);
  require(detail::is_converted(file) || !flags.chooses_mask(),
          "--mask, --block and --keep need a model");
  if (detail::is_state_file(file)) return describe_state(path);
  if (!detail::is_converted(file)) return describe_tensors(file);
  Table table = describe_model(path, flags);
  const char* checksum =
      file.find(detail::kChecksumTensor) != nullptr ? "the checksum matches" : "it has no checksum";
  table.insert(table.begin() + 1,
               {"format",
                concat("converted, version ", file.metadata.at("format_version"), "; ", checksum)});
  return table;
}

struct Inspect {
  ModelFlag subject;

  ExitStatus operator()() const {
    require(subject.given || !subject.chooses_mask(), "--mask, --block and --keep need a model");
    print(format_table(subject.given ? describe_path(subject) : describe_machine()));
    return ExitStatus::success;
  }
};

}  // namespace

void add_inspect(Command program) {
  Command command = program.subcommand(
      "inspect", "Describe a model, a saved state, a tensor file or this machine");
  auto& args = command.action<Inspect>();
  command.text("PATH", "", args.subject.given,
               "A model, a state file or a file of tensors (default: this machine)");
  command.text("--model", "PATH", args.subject.given, "The same as PATH, for a model");
  args.subject.add_mask_to(command);
}

}  // namespace retain::cli
