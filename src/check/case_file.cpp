#include "check/case_file.hpp"

#include <algorithm>
#include <functional>

#include "base/fail.hpp"
#include "base/files/machine_memory.hpp"
#include "check/case_settings.hpp"
#include "check/gated_case.hpp"
#include "formats/tensor_files.hpp"
#include "ops/attention/prepared_attention.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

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

/// A plain list of decays is as often one for each head as one for each pair.
Tensor shape_decay(Tensor decay, const Shape& shape) {
  if (decay.dims != Dims{shape.heads}) return decay;
  const std::vector<double> values = numbers_of(decay);
  const bool fits_pairs = 2 * shape.heads == shape.key_dim || 2 * shape.heads == shape.rotary_dim;
  require(!fits_pairs || std::ranges::adjacent_find(values, std::not_equal_to()) == values.end(),
          decay.label, " is [", shape.heads,
          "], which fits both the heads and the pairs; make it [", shape.heads,
          ", 1] for heads, or [1, ", shape.heads, "] for pairs");
  if (!fits_pairs) decay.dims.push_back(1);
  return decay;
}

std::vector<Angle> angles_of(const Tensor& theta) {
  if (!theta.type.starts_with('I')) return theta.angles();
  std::vector<Angle> angles;
  for (const double radians : numbers_of(theta)) angles.push_back(Angle::from_radians(radians));
  return angles;
}

Spec preset_spec(Shape shape, const CaseSettings& options, bool is_gated) {
  if (is_gated && !options.preset) {
    require(!options.scale_base, "with g or beta there is no ζ, so a scale base needs a preset");
    return Spec::gated(shape, Gate::none);
  }
  const Preset preset = options.preset.value_or(
      options.op == Operator::attention ? Preset::xpos : Preset::xpos_retention);
  const double scale_base = options.scale_base.value_or(Spec::kScaleBase);
  if (preset == Preset::xpos_retention) return Spec::xpos_retention(shape, scale_base);
  if (preset == Preset::xpos) return Spec::xpos(shape, scale_base);
  require(!options.scale_base, "a scale base has no effect on a preset in which ζ = 1");
  if (preset == Preset::alibi) shape.rotary_dim = options.rotary_dim.value_or(0);
  return preset == Preset::retnet ? Spec::retnet(shape) : Spec::rope(shape);
}

std::optional<AttentionOptions> make_attention(const Spec& spec, const CaseSettings& options) {
  const Index heads = spec.shape.heads;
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
  require(!has_gates(spec), "g and beta need op to be retention; attention has no gates");
  require(!spec.shape.qk_heads, "q has fewer heads than v, which needs op to be retention");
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

Tensor read_input(const Tensor& stored, const CaseSettings& options) {
  const Tensor tensor = arrange(stored, options.axes.value_or(Axes::bhtd));
  const bool keeps_type = !options.dtype || options.dtype == tensor.dtype();
  return keeps_type ? tensor.readable()
                    : make_tensor(tensor.label, tensor.dims, tensor.floats(), *options.dtype);
}

/// Throws Error unless `tensor`, as it was stored, has these heads-first dimensions.
void require_dims(const Tensor& tensor, Dims dims, Axes axes) {
  if (axes == Axes::bthd) std::swap(dims[1], dims[2]);
  tensor.require_dims(dims);
}

/// Throws Error if q, k and v differ in their tokens, but fit with their middle axes swapped.
void require_likely_axes(const Case& inputs) {
  const auto [least_heads, heads] =
      std::minmax({inputs.q.dims[1], inputs.k.dims[1], inputs.v.dims[1]});
  const auto [least_tokens, tokens] =
      std::minmax({inputs.q.dims[2], inputs.k.dims[2], inputs.v.dims[2]});
  const bool fits_swapped =
      least_heads == heads && heads > tokens && least_tokens > 0 && tokens % least_tokens == 0;
  require(least_tokens == tokens || !fits_swapped, "q, k and v have ", inputs.q.dims[2], ", ",
          inputs.k.dims[2], " and ", inputs.v.dims[2], " tokens in ", heads, " heads; if they are ",
          inputs.stored_axes == Axes::bhtd ? "[B, T, H, D], give --axes bthd"
                                           : "[B, H, T, D], give --axes bhtd");
}

Gate gate_of(const CaseSettings& options, Gate otherwise) {
  const auto g = options.find("g");
  if (!g) return otherwise;
  return g->dims.size() == 4 && g->dims[3] != 1 ? Gate::channel : Gate::head;
}

/// As [B, H, T, channels]. The last axis may be missing if it is 1, and one number fills them all.
Tensor read_gate(Tensor stored, const Case& inputs, Index channels, Axes axes) {
  Dims dims = {inputs.streams(), inputs.spec.shape.heads, inputs.tokens(), channels};
  if (stored.dims.empty()) {
    const auto value = static_cast<float>(numbers_of(stored)[0]);
    return make_tensor(stored.label, dims, std::vector(element_count(dims), value));
  }
  if (stored.dims.size() < 4) dims.pop_back();
  require_dims(stored, dims, axes);
  stored.dims.resize(4, 1);
  return arrange(stored, axes).readable();
}

void add_gates_and_norm(Case& inputs, const CaseSettings& options) {
  const Axes axes = options.axes.value_or(Axes::bhtd);
  if (auto g = options.find("g")) inputs.g = read_gate(*g, inputs, inputs.spec.gate_dim(), axes);
  if (auto beta = options.find("beta")) inputs.beta = read_gate(*beta, inputs, 1, axes);
  if (options.qk_norm == QkNorm::l2) normalise_qk(inputs);
}

/// A state's keys are turned by their positions, so it goes on only from where it stopped.
void set_position(Case& inputs, const CaseSettings& options) {
  const std::optional<std::uint64_t>& own = options.state_position;
  inputs.position = options.position.value_or(own.value_or(0));
  require(own.value_or(inputs.position) == inputs.position, "the initial state stands at position ",
          own.value_or(0), ", but the position is given as ", inputs.position);
  require(own || options.position || !options.is_state_from_elsewhere || !inputs.turns(),
          "the file of the initial state does not say after how many tokens it was saved; give "
          "that with --position");
  const std::uint64_t end = inputs.position + inputs.tokens();
  require(options.final_position.value_or(end) == end, kFinalPosition, " is ",
          options.final_position.value_or(0), ", but the case ends at position ", end);
}

void add_states_and_results(Case& inputs, const CaseSettings& options) {
  set_position(inputs, options);
  if (const auto expected = options.find("expected")) {
    const Axes axes = options.expected_axes.value_or(options.axes.value_or(Axes::bhtd));
    require_dims(*expected, inputs.output_dims(), axes);
    inputs.expected = arrange(*expected, axes);
  }
  inputs.expected_state = options.find("expected_state");
  if (inputs.expected_state) inputs.expected_state->require_dims(inputs.state_dims());
  if (const auto initial = options.find("initial_state")) {
    initial->require_dims(inputs.state_dims());
    inputs.initial_state = initial->floats();
  }
}

}  // namespace

std::optional<Tensor> CaseSettings::find(const std::string& name) const {
  const auto found = arrays.find(name);
  return found != arrays.end() ? std::optional(found->second) : std::nullopt;
}

Spec make_spec(Shape shape, const CaseSettings& options, Gate gate, bool delta_rule) {
  shape.rotary_dim = options.rotary_dim;
  shape = resolve(shape);
  require_machine_memory(PreparedSpec::bytes_for(shape),
                         concat("the tables of ", shape.heads, " heads"));
  const auto theta = options.find("theta");
  const auto decay = options.find("log_decay");
  require(!options.scale_base || !decay,
          "a scale base has no effect when log_decay is given; name a preset to replace a file's "
          "tables");
  gate = gate_of(options, gate);
  delta_rule = delta_rule || options.find("beta");
  Spec spec = preset_spec(shape, options, gate != Gate::none || delta_rule);
  spec.gate = gate;
  spec.delta_rule = delta_rule;
  spec.layout = options.layout.value_or(PairLayout::interleaved);
  spec.scale = options.scale;
  if (theta) broadcast(*theta, angles_of(*theta), shape, spec.theta);
  if (decay) broadcast(shape_decay(*decay, shape), numbers_of(*decay), shape, spec.log_decay);
  return resolve(spec);
}

Case load_case(const std::filesystem::path& path, const CaseOptions& overrides, bool needs_values) {
  const CaseSettings given(overrides);
  const TensorFile file = load_tensors(path);
  const CaseSettings options = merge(given, file);
  Case inputs = {.spec = {}, .stored_axes = options.axes.value_or(Axes::bhtd)};
  inputs.q = read_input(file.at("q"), options);
  inputs.k = read_input(file.at("k"), options);
  const Tensor& v = file.at(needs_values || file.find("v") != nullptr ? "v" : "k");
  inputs.v = read_input(v, options);
  require_likely_axes(inputs);

  const Dims& q = inputs.q.dims;
  const Index value_heads = inputs.v.dims[1];
  const Shape asked = value_heads > q[1] ? Shape{value_heads, q[3], inputs.v.dims[3], {}, {}, q[1]}
                                         : Shape{q[1], q[3], inputs.v.dims[3], inputs.k.dims[1]};
  require_dims(file.at("k"), {q[0], asked.key_heads(), q[2], q[3]}, inputs.stored_axes);
  require_dims(v, {q[0], asked.value_heads(), q[2], asked.value_dim}, inputs.stored_axes);
  const Shape shape = resolve(asked);
  require_memory(shape, q[0], q[2]);
  inputs.spec = make_spec(shape, options);
  inputs.attention = make_attention(inputs.spec, options);
  add_gates_and_norm(inputs, options);
  add_states_and_results(inputs, options);
  inputs.require_finite();
  return inputs;
}

Case random_case(const RandomCase& request, const CaseOptions& settings) {
  const CaseSettings options(settings);
  const Shape shape = resolve(request.shape);
  require_memory(shape, request.streams, request.tokens);
  const Spec spec = make_spec(shape, options, request.gate, request.delta_rule);
  Case inputs = Case::of(spec, make_attention(spec, options),
                         RandomCheckInput{request.streams, request.tokens,
                                          options.dtype.value_or(DType::f32), 0, request.seed});
  add_gates_and_norm(inputs, options);
  require_gates_in_range(inputs);
  add_states_and_results(inputs, options);
  return inputs;
}

}  // namespace retain::detail
