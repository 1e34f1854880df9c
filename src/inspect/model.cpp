#include <algorithm>
#include <map>
#include <numbers>

#include "base/names.hpp"
#include "base/strings/counts.hpp"
#include "base/strings/utf8.hpp"
#include "import/converted.hpp"
#include "retain/files.hpp"
#include "retain/inspect.hpp"
#include "runtime/growth.hpp"
#include "text/tokenizer_files.hpp"

namespace retain {
namespace {

using namespace detail;
namespace fs = std::filesystem;

std::string describe_tokenizer(const fs::path& path, const Model& model) {
  try {
    const TokenizerFiles files = read_tokenizer_files(path);
    if (files.empty()) return "none";
    return concat(files.contains(kTokenizerJson) ? "Hugging Face, " : "SentencePiece, ",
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
  for (const NamedMatrix& matrix : data_of(model).matrices) {
    sizes[matrix.tensor.type] += static_cast<double>(matrix.tensor.bytes.size());
  }
  std::string text;
  for (const auto& [type, bytes] : sizes) {
    text += concat(text.empty() ? "" : ", ", format_bytes(bytes), " in ", type);
  }
  return text;
}

std::string describe_mixer(const Spec& spec, const std::optional<AttentionOptions>& attention) {
  if (!attention) return spec.delta_rule ? "retention with the delta rule" : "retention";
  std::string encodings;
  if (turns(spec)) encodings = decays_per_pair(spec) ? "xPos, " : "RoPE, ";
  if (!attention->alibi_slopes.empty()) encodings += "ALiBi, ";
  return concat("softmax attention with ", encodings, encodings.empty() ? "" : "and ",
                describe_mask(*attention));
}

std::string describe_decay(const Spec& spec) {
  const bool is_gated = spec.gate != Gate::none;
  if (std::ranges::min(spec.log_decay) == 0) return is_gated ? "a gate for each head" : "none";
  return concat(is_gated ? "a gate for each head, and " : "",
                decays_per_pair(spec) ? "per pair" : "per head", "; half-life in the first layer ",
                describe_half_lives(spec));
}

void add_mixer_rows(const std::string& mixer, const Spec& spec, Table& table) {
  const Shape& shape = spec.shape;
  table.push_back({"mixer", mixer});
  table.push_back({"heads", concat(shape.heads, " of ", shape.key_dim, "×", shape.value_dim, ", ",
                                   shape.key_heads(), " for ",
                                   shape.qk_heads ? "queries and keys" : "keys and values")});
  table.push_back({"rotation", turns(spec) ? concat(*shape.rotary_dim, " channels, ",
                                                    name_of(spec.layout), " pairs")
                                           : "none"});
  table.push_back({"decay", describe_decay(spec)});
}

/// Some rows for each kind of layer.
Table describe_layers(const Model& model, std::optional<Index> keep) {
  const StreamMasks masks(data_of(model), keep);
  const Architecture& architecture = data_of(model).architecture;
  const auto describe = [&](Index layer) {
    return describe_mixer(model.spec(layer), masks.options(layer, 0));
  };
  std::vector<std::vector<Index>> kinds;
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    auto kind = std::ranges::find_if(kinds, [&](const std::vector<Index>& layers) {
      return architecture.mixer(layers[0]) == architecture.mixer(layer) &&
             describe(layers[0]) == describe(layer);
    });
    (kind == kinds.end() ? kinds.emplace_back() : *kind).push_back(layer);
  }
  Table table;
  for (const std::vector<Index>& layers : kinds) {
    std::string mixer = describe(layers[0]);
    for (std::size_t i = 0; i < layers.size() && kinds.size() > 1; ++i) {
      mixer += concat(i > 0 ? ", " : layers.size() > 1 ? ", in layers " : ", in layer ", layers[i]);
    }
    add_mixer_rows(mixer, model.spec(layers[0]), table);
  }
  for (const Mixer& side : std::span(data_of(model).layers.front().mixers).subspan(1)) {
    const Spec& spec = side.op->spec();
    add_mixer_rows(describe_mixer(spec, {}) + ", beside that in every layer", spec, table);
  }
  return table;
}

Table describe_stream(const Stream& stream) {
  const ModelData& model = data_of(stream.model());
  const std::string size = format_bytes(static_cast<double>(stream.bytes()));
  const auto growth = static_cast<double>(growth_per_token(model));
  if (growth == 0) return {{"state", size + " for each stream, at any length"}};
  const std::optional<Index> limit = stream.token_limit();
  const std::optional<Sight> sight = stream.sight();
  const auto tokens = static_cast<double>(limit ? *limit : *model.info().trained_length);
  Table table = {{"state", concat("grows: ", size, ", and ", format_count(growth),
                                  " bytes for each token, to ", limit ? "a limit of " : "",
                                  format_count(tokens), " tokens (", format_bytes(growth * tokens),
                                  ")", limit ? "" : ", and is then fixed")}};
  if (sight && StreamMasks(model).causal_length()) {
    const AttentionOptions past = {
        .mask = Mask::window, .block = sight->window, .keep = sight->keep};
    table.push_back(
        {"past the trained length", concat("causal layers go on with ", describe_mask(past),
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

std::string describe_format(const TensorFile& converted) {
  const bool has_checksum = converted.find(kChecksumTensor) != nullptr;
  return concat("converted, version ", converted.metadata.at("format_version"), "; ",
                has_checksum ? "the checksum matches" : "it has no checksum");
}

}  // namespace

Table inspect(const Stream& stream) {
  const Model& model = stream.model();
  const fs::path& path = data_of(model).source;
  const ModelInfo& info = model.info();
  Table table = {
      {"model", printable(path.native())},           {"dialect", info.dialect},
      {"parameters", format_count(info.parameters)}, {"weights", describe_weights(model)},
      {"layers", format_count(info.layers)},         {"width", format_count(info.width)}};
  std::ranges::move(describe_layers(model, stream.options().keep), std::back_inserter(table));
  if (info.trained_length) {
    table.push_back({"trained length", format_count(*info.trained_length) + " tokens"});
  }
  if (info.input_dim > 0) {
    table.push_back({"input", concat("frames of ", count_of(info.input_dim, "number"),
                                     ", for 'retain predict'")});
    table.push_back({"output", count_of(info.output_dim, "number") + " for each frame"});
  } else {
    table.push_back({"vocabulary", format_count(info.vocabulary)});
    table.push_back({"tokenizer", path.empty() ? "none" : describe_tokenizer(path, model)});
  }
  const std::string defaults = describe_defaults(info.sampling);
  if (!defaults.empty()) table.push_back({"sampling", defaults});
  std::ranges::move(describe_stream(stream), std::back_inserter(table));
  table.push_back({"fingerprint", model.fingerprint()});
  if (kind_of_file(path) == FileKind::converted_model) {
    table.insert(table.begin() + 1, {"format", describe_format(TensorFile::load(path))});
  }
  return table;
}

}  // namespace retain
