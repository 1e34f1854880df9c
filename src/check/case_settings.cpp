#include "check/case_settings.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/fail.hpp"
#include "formats/tensor_files.hpp"

namespace retain::detail {
namespace {

using Names = std::span<const std::string_view>;

constexpr auto kArrays =
    std::to_array<std::string_view>({"q", "k", "v", "g", "beta", "initial_state", "expected",
                                     "output", "expected_state", "final_state"});
constexpr auto kTables = std::to_array<std::string_view>({"theta", "log_decay", "alibi_slopes"});
constexpr auto kNumbers = std::to_array<std::string_view>(
    {"scale", "scale_base", "rotary_dim", "block", "keep", "position", kFinalPosition});
constexpr auto kWords =
    std::to_array<std::string_view>({"op", "preset", "layout", "mask", "axes", "qk_norm"});
/// These say nothing about what is computed.
constexpr auto kRemarks = std::to_array<std::string_view>(
    {"format", "source", "peer_precision", "note", "notes", "comment", "description"});

constexpr std::size_t kLongestQuote = 60;
constexpr std::size_t kMostTableAxes = 8;

bool is_one_of(Names names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

std::string listed(std::initializer_list<Names> groups) {
  std::string text;
  for (Names names : groups) {
    for (const std::string_view name : names) text += concat(text.empty() ? "" : ", ", name);
  }
  return text;
}

void require_known_names(const TensorFile& file) {
  const std::string& path = file.path.native();
  for (const auto& [name, tensor] : file.tensors) {
    require(!is_one_of(kWords, name), tensor.label, " holds numbers, but must be a string");
    require(is_one_of(kArrays, name) || is_one_of(kTables, name) || is_one_of(kNumbers, name),
            tensor.label, " has no meaning in a case; remove it, or name it one of ",
            listed({kArrays, kTables}));
    require(!file.metadata.contains(name), path, " has ", name,
            " both as a tensor and in its metadata");
  }
  for (const auto& [key, value] : file.metadata) {
    require(!is_one_of(kArrays, key), path, ": ", key, " is '", shorten(value, kLongestQuote),
            "', but must be a tensor");
    require(is_one_of(kTables, key) || is_one_of(kNumbers, key) || is_one_of(kWords, key) ||
                is_one_of(kRemarks, key),
            path, ": the key ", shorten(key, kLongestQuote),
            " has no meaning in a case; remove it, put it into a note, or name it one of ",
            listed({kWords, kNumbers, kTables}));
  }
}

Tensor table_of(std::string label, Dims dims, std::vector<double> values) {
  const auto owner = std::make_shared<const std::vector<double>>(std::move(values));
  return {std::move(label),
          "F64",
          std::move(dims),
          {reinterpret_cast<const char*>(owner->data()), owner->size() * sizeof(double)},
          owner};
}

/// Reads a number, or lists of them in brackets. JSON would not take -inf.
class ListReader {
 public:
  explicit ListReader(std::string_view text) : rest_(text) {}

  std::optional<Tensor> read(const std::string& label) && {
    const std::optional<Dims> dims = item(0);
    if (!dims || !rest_.empty()) return std::nullopt;
    return table_of(label, *dims, std::move(values_));
  }

 private:
  bool accept(char sign) {
    const bool is_there = rest_.starts_with(sign);
    if (is_there) rest_.remove_prefix(std::min(rest_.find_first_not_of(" \n", 1), rest_.size()));
    return is_there;
  }

  std::optional<Dims> item(std::size_t depth) {
    if (depth == kMostTableAxes || !accept('[')) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), values_.emplace_back());
      rest_.remove_prefix(end - rest_.data());
      return error == std::errc() ? std::optional(Dims{}) : std::nullopt;
    }
    std::optional<Dims> dims = item(depth + 1);
    Index count = 1;
    for (; dims && accept(','); ++count) {
      if (item(depth + 1) != dims) return std::nullopt;
    }
    if (!dims || !accept(']')) return std::nullopt;
    dims->insert(dims->begin(), count);
    return dims;
  }

  std::string_view rest_;
  std::vector<double> values_;
};

/// From a tensor, or from the metadata, where PyTorch's files put Python's and NumPy's numbers.
std::optional<Tensor> numbers_in(const TensorFile& file, const std::string& key) {
  if (const Tensor* tensor = file.find(key)) return *tensor;
  if (!file.metadata.contains(key)) return std::nullopt;
  const std::string label = concat(file.path.native(), ": ", key);
  std::optional<Tensor> numbers = ListReader(file.metadata.at(key)).read(label);
  require(numbers.has_value(), label, " is '", shorten(file.metadata.at(key), kLongestQuote),
          "', but must be a number", is_one_of(kTables, key) ? " or a table of them" : "");
  return numbers;
}

template <class Number>
std::optional<Number> setting(const TensorFile& file, const std::string& key) {
  const std::optional<Tensor> tensor = numbers_in(file, key);
  if (!tensor) return std::nullopt;
  require(tensor->size() == 1, tensor->label, " is ", to_string(tensor->dims),
          ", but must be one number");
  const double value = numbers_of(*tensor)[0];
  require(
      std::is_floating_point_v<Number> || (value == std::trunc(value) && std::abs(value) < 1e15),
      tensor->label, " is '", value, "', but must be a whole number");
  return static_cast<Number>(value);
}

/// A double does not hold every position.
std::optional<std::uint64_t> position_in(const TensorFile& file, const std::string& key) {
  if (file.metadata.contains(key)) {
    const std::string& text = file.metadata.at(key);
    std::uint64_t position = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), position);
    if (error == std::errc() && end == text.data() + text.size()) return position;
  }
  const Tensor* tensor = file.find(key);
  const bool is_wide =
      tensor != nullptr && tensor->size() == 1 && (tensor->type == "U64" || tensor->type == "I64");
  const std::optional<Index> position = is_wide ? tensor->integers()[0] : setting<Index>(file, key);
  if (!position) return std::nullopt;
  require(*position >= 0 || (is_wide && tensor->type == "U64"), file.path.native(), ": ", key,
          " is ", *position, ", but must be at least 0");
  return static_cast<std::uint64_t>(*position);
}

template <class Value, std::size_t Count>
std::optional<Value> setting(const TensorFile& file, const std::string& key,
                             const std::array<Named<Value>, Count>& choices) {
  if (!file.metadata.contains(key)) return std::nullopt;
  std::string names;
  for (const auto& [name, value] : choices) {
    if (name == file.metadata.at(key)) return value;
    names += concat(names.empty() ? "" : " or ", name);
  }
  fail(file.path.native(), ": ", key, " is '", shorten(file.metadata.at(key), kLongestQuote),
       "', but must be ", names);
}

/// A result may also have the name that `retain apply` gives it.
std::string applied_name(const std::string& name) {
  return name == "expected" ? "output" : name.ends_with("_state") ? "final_state" : name;
}

void merge_tensors(CaseSettings& options, const TensorFile& file, bool is_swapped) {
  const auto add = [&](const std::string& name, const std::optional<Tensor>& tensor) {
    const bool is_special =
        name == "alibi_slopes" || name == "g" || name == "beta" || name.ends_with("_state");
    if (tensor && !(is_swapped && is_special)) options.arrays.insert({name, *tensor});
  };
  for (const std::string_view name : kTables) {
    if (!options.preset) add(std::string(name), numbers_in(file, std::string(name)));
  }
  for (const char* name : {"g", "beta", "initial_state"}) add(name, numbers_in(file, name));
  for (const std::string name : {"expected", "expected_state"}) {
    const std::string other = applied_name(name);
    require(file.find(name) == nullptr || file.find(other) == nullptr, file.path.native(),
            " has both ", name, " and ", other, "; keep the one that is to be judged");
    add(name, numbers_in(file, file.find(name) != nullptr ? name : other));
  }
}

void add_file(CaseSettings& options, const std::string& name, const std::filesystem::path& path) {
  const TensorFile file = load_tensors(path);
  const std::string other = applied_name(name);
  const std::string stored = file.find(name) != nullptr    ? name
                             : file.tensors.size() == 1    ? file.tensors.begin()->first
                             : file.find(other) != nullptr ? other
                                                           : name;
  options.arrays[name] = file.at(stored);
  if (name == "expected") options.expected_axes = setting(file, "axes", kAxes);
  if (name != "initial_state") return;
  options.state_position = position_in(file, stored == other ? kFinalPosition : "position");
  options.is_state_from_elsewhere = stored == other;
}

}  // namespace

std::vector<double> numbers_of(const Tensor& tensor) {
  if (!tensor.type.starts_with('I') && !tensor.type.starts_with('U')) return tensor.doubles();
  const std::vector<Index> integers = tensor.integers();
  return {integers.begin(), integers.end()};
}

CaseSettings merge(CaseSettings options, const TensorFile& file) {
  require_known_names(file);
  const std::optional<Operator> own_operator = setting(file, "op", kOperators);
  // What only the file's own operator can use goes when a flag chooses the other.
  const bool is_swapped = options.op && own_operator && options.op != own_operator;
  const bool replaces_mask = options.mask || is_swapped;
  merge_tensors(options, file, is_swapped);
  if (!options.op) options.op = own_operator;
  if (!options.scale_base && !options.preset) {
    options.scale_base = setting<double>(file, "scale_base");
  }
  if (!options.preset) options.preset = setting(file, "preset", kPresets);
  if (!options.scale) options.scale = setting<double>(file, "scale");
  if (!options.rotary_dim) options.rotary_dim = setting<Index>(file, "rotary_dim");
  if (!options.layout) options.layout = setting(file, "layout", kLayouts);
  if (!options.axes) options.axes = setting(file, "axes", kAxes);
  if (!options.qk_norm) options.qk_norm = setting(file, "qk_norm", kQkNorms);
  if (!options.position) options.position = position_in(file, "position");
  if (!options.mask && !is_swapped) options.mask = setting(file, "mask", kMasks);
  const bool is_causal = options.mask.value_or(Mask::causal) == Mask::causal;
  if (!options.block && !is_causal) options.block = setting<Index>(file, "block");
  require(!is_causal || replaces_mask || setting<Index>(file, "block").value_or(0) == 0,
          file.path.native(), " has a block, so its mask must be window or blockwise");
  if (!options.keep && (options.mask == Mask::window || !replaces_mask)) {
    options.keep = setting<Index>(file, "keep");
  }
  options.final_position = position_in(file, kFinalPosition);
  return options;
}

CaseSettings::CaseSettings(const CaseOptions& options) : CaseOptions(options) {
  for (const auto& [name, source] : tensors) {
    require(is_one_of(kTables, name) || name == "g" || name == "beta" || name == "initial_state" ||
                name == "expected" || name == "expected_state",
            name, " is no tensor that a case can be given");
    if (const double* number = std::get_if<double>(&source)) {
      arrays[name] = table_of(name, {}, {*number});
    } else {
      add_file(*this, name, std::get<std::filesystem::path>(source));
    }
  }
}

}  // namespace retain::detail
