#include "check/case_file.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/fail.hpp"
#include "core/spec.hpp"
#include "io/machine_memory.hpp"
#include "io/tensor_files.hpp"
#include "ops/attention_plan.hpp"

namespace retain::detail {
namespace {

std::vector<double> numbers_of(const Tensor& tensor) {
  if (!tensor.type.starts_with('I') && !tensor.type.starts_with('U')) return tensor.doubles();
  const std::vector<Index> integers = tensor.integers();
  return {integers.begin(), integers.end()};
}

/// From the metadata, or from a tensor of one element, which is all that NumPy's files can offer.
template <class Number>
std::optional<Number> setting(const TensorFile& file, const std::string& key) {
  double value = 0;
  std::string text;
  bool is_number = true;
  if (file.metadata.contains(key)) {
    text = file.metadata.at(key);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    is_number = error == std::errc() && end == text.data() + text.size();
  } else if (const Tensor* tensor = file.find(key)) {
    require(tensor->size() == 1, tensor->label, " is ", to_string(tensor->dims),
            ", but must be one number");
    value = numbers_of(*tensor)[0];
    text = concat(value);
  } else {
    return std::nullopt;
  }
  const bool fits =
      std::is_floating_point_v<Number> || (value == std::trunc(value) && std::abs(value) < 1e15);
  require(is_number && fits, file.path.native(), ": ", key, " is '", text, "', but must be a ",
          std::is_integral_v<Number> ? "whole " : "", "number");
  return static_cast<Number>(value);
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
  fail(file.path.native(), ": ", key, " is '", file.metadata.at(key), "', but must be ", names);
}

/// Fills in from the file whatever `options` leaves open.
CaseOptions merge(CaseOptions options, const TensorFile& file) {
  const std::optional<Operator> own_operator = setting(file, "op", kOperators);
  // What only the file's own operator can use goes when a flag chooses the other.
  const bool is_swapped = options.op && own_operator && options.op != own_operator;
  const bool replaces_mask = options.mask || is_swapped;
  if (!options.op) options.op = own_operator;
  if (!options.scale) options.scale = setting<double>(file, "scale");
  if (!options.rotary_dim) options.rotary_dim = setting<Index>(file, "rotary_dim");
  if (!options.layout) options.layout = setting(file, "layout", kLayouts);
  if (!options.mask && !is_swapped) options.mask = setting(file, "mask", kMasks);
  if (!options.block && options.mask.value_or(Mask::causal) != Mask::causal) {
    options.block = setting<Index>(file, "block");
  }
  if (!options.keep && (options.mask == Mask::window || !replaces_mask)) {
    options.keep = setting<Index>(file, "keep");
  }
  for (const auto& [name, tensor] : file.tensors) {
    const bool is_table = name == "theta" || name == "log_decay" || name == "alibi_slopes";
    const bool is_special = name == "alibi_slopes" || name.ends_with("_state");
    if (!(options.preset && is_table) && !(is_swapped && is_special)) {
      options.tensors.insert({name, tensor});
    }
  }
  return options;
}

/// Spreads `values`, the contents of `tensor`, over a [H, P] table, as NumPy broadcasts. A table
/// that has a column for each pair that turns leaves the other pairs as they are.
template <class T>
void broadcast(const Tensor& tensor, const std::vector<T>& values, const Shape& shape,
               std::vector<T>& table) {
  const Index pairs = shape.key_dim / 2;
  const Index columns = tensor.dims.empty() ? 1 : tensor.dims.back();
  const Index rows = tensor.dims.size() < 2 ? 1 : tensor.dims[tensor.dims.size() - 2];
  require(rows * columns == tensor.size() && (rows == 1 || rows == shape.heads) &&
              (columns == 1 || columns == pairs || 2 * columns == shape.rotary_dim),
          tensor.label, " is ", to_string(tensor.dims),
          ", which does not broadcast to [heads, pairs] = [", shape.heads, ", ", pairs,
          "]; one value per head is [", shape.heads, ", 1]");
  for (Index head = 0; head < shape.heads; ++head) {
    for (Index pair = 0; pair < (columns == 1 ? pairs : columns); ++pair) {
      table[head * pairs + pair] = values[head % rows * columns + pair % columns];
    }
  }
}

Spec preset_spec(Shape shape, const CaseOptions& options) {
  const Preset preset = options.preset.value_or(
      options.op == Operator::attention ? Preset::xpos : Preset::xpos_retention);
  const double scale_base = options.scale_base.value_or(Spec::kScaleBase);
  if (preset == Preset::xpos_retention) return Spec::xpos_retention(shape, scale_base);
  if (preset == Preset::xpos) return Spec::xpos(shape, scale_base);
  require(!options.scale_base, "a scale base has no effect on a preset in which ζ = 1");
  if (preset == Preset::alibi) shape.rotary_dim = options.rotary_dim.value_or(0);
  return preset == Preset::retnet ? Spec::retnet(shape) : Spec::rope(shape);
}

std::optional<AttentionOptions> make_attention(Index heads, const CaseOptions& options) {
  const auto slopes = options.find("alibi_slopes");
  const Mask mask = options.mask.value_or(Mask::causal);
  if (options.op != Operator::attention) {
    require(mask == Mask::causal && !options.block,
            "a mask or a block needs op to be attention; retention is always causal");
    require(options.keep.value_or(0) == 0, "keep needs op to be attention, with a window");
    require(!slopes && options.preset != Preset::alibi,
            "alibi_slopes need op to be attention; retention has no softmax to bias");
    return std::nullopt;
  }
  for (const char* name : {"initial_state", "expected_state"}) {
    require(!options.find(name), name, " needs op to be retention; attention has no such state");
  }
  require(mask == Mask::causal || options.block,
          "a window or blocks need a size: give block, as a flag or in the file");
  AttentionOptions attention = {mask, options.block.value_or(0)};
  attention.keep = options.keep.value_or(0);
  if (options.preset == Preset::alibi) attention.alibi_slopes = alibi_slopes(heads);
  if (slopes) attention.alibi_slopes = numbers_of(*slopes);
  if (slopes && slopes->size() == 1) attention.alibi_slopes.assign(heads, numbers_of(*slopes)[0]);
  validate(attention, heads);
  return attention;
}

/// With its heads before its tokens.
Tensor arrange(const Tensor& tensor, Axes axes) {
  require(tensor.dims.size() == 4, tensor.label, " is ", to_string(tensor.dims), ", but must be ",
          axes == Axes::bhtd ? "[streams, heads, tokens, channels]"
                             : "[streams, tokens, heads, channels]");
  return axes == Axes::bhtd ? tensor : swap_middle_axes(tensor);
}

Tensor read_input(const Tensor& stored, const CaseOptions& options) {
  const Tensor tensor = arrange(stored, options.axes);
  const bool keeps_type = !options.dtype || options.dtype == tensor.dtype();
  return keeps_type ? tensor.readable()
                    : make_tensor(tensor.label, tensor.dims, tensor.floats(), *options.dtype);
}

/// Throws Error unless `tensor`, as it was stored, has these heads-first dimensions.
void require_dims(const Tensor& tensor, Dims dims, Axes axes) {
  if (axes == Axes::bthd) std::swap(dims[1], dims[2]);
  tensor.require_dims(dims);
}

void add_states_and_results(Case& inputs, const CaseOptions& options) {
  if (const auto expected = options.find("expected")) {
    require_dims(*expected, inputs.output_dims(), options.axes);
    inputs.expected = arrange(*expected, options.axes);
  }
  inputs.expected_state = options.find("expected_state");
  if (inputs.expected_state) inputs.expected_state->require_dims(inputs.state_dims());
  if (const auto initial = options.find("initial_state")) {
    initial->require_dims(inputs.state_dims());
    inputs.initial_state = initial->floats();
  }
}

}  // namespace

std::optional<Tensor> CaseOptions::find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found != tensors.end() ? std::optional(found->second) : std::nullopt;
}

Spec make_spec(Shape shape, const CaseOptions& options) {
  shape.rotary_dim = options.rotary_dim;
  shape = resolve(shape);
  require_machine_memory(Plan::bytes_for(shape), concat("the tables of ", shape.heads, " heads"));
  const auto theta = options.find("theta");
  const auto decay = options.find("log_decay");
  require(!options.scale_base || !decay,
          "a scale base has no effect when log_decay is given; name a preset to replace a file's "
          "tables");
  Spec spec = preset_spec(shape, options);
  spec.layout = options.layout.value_or(PairLayout::interleaved);
  spec.scale = options.scale;
  if (theta) broadcast(*theta, theta->angles(), shape, spec.theta);
  if (decay) broadcast(*decay, numbers_of(*decay), shape, spec.log_decay);
  return resolve(spec);
}

Case load_case(const std::filesystem::path& path, const CaseOptions& overrides) {
  const TensorFile file = load_tensors(path);
  const CaseOptions options = merge(overrides, file);
  Case inputs = {.spec = {}, .position = options.position};
  inputs.q = read_input(file.at("q"), options);
  inputs.k = read_input(file.at("k"), options);
  const Tensor& v = file.at(options.needs_values || file.find("v") != nullptr ? "v" : "k");
  inputs.v = read_input(v, options);

  const Dims& q = inputs.q.dims;
  const Index kv_heads = inputs.k.dims[1];
  const Index value_dim = inputs.v.dims[3];
  require_dims(file.at("k"), {q[0], kv_heads, q[2], q[3]}, options.axes);
  require_dims(v, {q[0], kv_heads, q[2], value_dim}, options.axes);
  const Shape shape = resolve(Shape{q[1], q[3], value_dim, kv_heads});
  require_memory(shape, q[0], q[2]);
  inputs.spec = make_spec(shape, options);
  inputs.attention = make_attention(shape.heads, options);
  add_states_and_results(inputs, options);
  return inputs;
}

Case random_case(const RandomCase& request, const CaseOptions& options) {
  const Shape shape = resolve(request.shape);
  require_memory(shape, request.streams, request.tokens);
  const Spec spec = make_spec(shape, options);
  Case inputs =
      Case::of(spec, make_attention(shape.heads, options),
               RandomCheckInput{request.streams, request.tokens, options.dtype.value_or(DType::f32),
                                options.position, request.seed});
  add_states_and_results(inputs, options);
  return inputs;
}

}  // namespace retain::detail
