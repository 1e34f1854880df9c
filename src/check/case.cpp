#include "check/case.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "base/fail.hpp"
#include "base/files/machine_memory.hpp"
#include "base/memory.hpp"
#include "base/names.hpp"
#include "base/strings/counts.hpp"
#include "check/gated_case.hpp"
#include "cpu/kernels.hpp"
#include "ops/prepared_spec.hpp"
#include "ops/spec.hpp"
#include "ops/views.hpp"

namespace retain::detail {
namespace {

/// A tensor of `model`'s type that owns `bytes`.
Tensor tensor_like(const Tensor& model, Dims dims, std::vector<char> bytes) {
  const auto owner = std::make_shared<const std::vector<char>>(std::move(bytes));
  return {model.label, model.type, std::move(dims), {owner->data(), owner->size()}, owner};
}

Tensor copy_of(const char* name, const View& view) {
  const auto [heads, tokens, channels] = view.extents;
  const Index size = size_of(view.dtype);
  std::vector<char> bytes(heads * tokens * channels * size);
  for (Index i = 0; i < heads * tokens * channels; ++i) {
    const Index offset = i / channels / tokens * view.strides.head +
                         i / channels % tokens * view.strides.token +
                         i % channels * view.strides.channel;
    std::copy_n(static_cast<const char*>(view.data) + offset * size, size, &bytes[i * size]);
  }
  return tensor_like(make_tensor(name, {0}, {}, view.dtype), {1, heads, tokens, channels},
                     std::move(bytes));
}

Tensor slice_tokens(const Tensor& tensor, Index first, Index count, Index streams) {
  const Index token_bytes = tensor.dims[3] * element_bytes(tensor.type);
  std::vector<char> bytes;
  for (Index head = 0; head < streams * tensor.dims[1]; ++head) {
    const std::string_view rows =
        tensor.bytes.substr((head * tensor.dims[2] + first) * token_bytes, count * token_bytes);
    bytes.insert(bytes.end(), rows.begin(), rows.end());
  }
  return tensor_like(tensor, {streams, tensor.dims[1], count, tensor.dims[3]}, std::move(bytes));
}

}  // namespace

Case Case::of(const Spec& spec, const std::optional<AttentionOptions>& attention,
              const CheckInput& input) {
  Case result = {.spec = resolve(spec), .attention = attention, .position = input.position};
  const Shape& shape = result.spec.shape;
  const Index tokens = input.q.extents.tokens;
  validate_inputs("check", shape, input.q, input.k, input.v);
  require_memory(shape, 1, tokens);
  result.q = copy_of("q", input.q);
  result.k = copy_of("k", input.k);
  result.v = copy_of("v", input.v);
  const auto gate = [&](const char* name, const View& view, Index channels) {
    require(channels > 0 || view.data == nullptr, "check: there is ", name,
            ", but the spec does not ask for it");
    if (channels == 0) return std::optional<Tensor>();
    validate_view("check", name, view, {shape.heads, tokens, channels});
    return std::optional(copy_of(name, view));
  };
  result.g = gate("g", input.gates.g, spec.gate_dim());
  result.beta = gate("beta", input.gates.beta, spec.delta_rule ? 1 : 0);
  if (input.qk_norm == QkNorm::l2) normalise_qk(result);
  if (input.expected) {
    validate_view("check", "expected", *input.expected, {shape.heads, tokens, shape.value_dim});
    result.expected = copy_of("expected", *input.expected);
  }
  const auto state = [&](const char* name, std::span<const float> matrix) {
    require(matrix.empty() || !attention, "check: attention has no ", name);
    require(matrix.empty() || std::ssize(matrix) == element_count(result.state_dims()),
            "check: ", name, " has ", matrix.size(), " entries, but must be ",
            to_string(result.state_dims()));
    return std::vector(matrix.begin(), matrix.end());
  };
  result.initial_state = state("initial_state", input.initial_state);
  if (!input.expected_state.empty()) {
    result.expected_state = make_tensor("expected_state", result.state_dims(),
                                        state("expected_state", input.expected_state));
  }
  return result;
}

Case Case::of(const Spec& spec, const std::optional<AttentionOptions>& attention,
              const RandomCheckInput& input) {
  require(input.streams >= 1 && input.tokens >= 1, "check: there are ", input.streams,
          " streams of ", input.tokens, " tokens, but both must be at least 1");
  Case result = {.spec = resolve(spec), .attention = attention, .position = input.position};
  const Shape& shape = result.spec.shape;
  require_memory(shape, input.streams, input.tokens);
  std::mt19937_64 engine(input.seed);
  const auto draw = [&](const char* name, Index heads, Index channels) {
    std::normal_distribution<float> normal;
    std::vector<float> values(input.streams * heads * input.tokens * channels);
    std::ranges::generate(values, [&] { return normal(engine); });
    return make_tensor(name, {input.streams, heads, input.tokens, channels}, values, input.dtype);
  };
  result.q = draw("q", shape.query_heads(), shape.key_dim);
  result.k = draw("k", shape.key_heads(), shape.key_dim);
  result.v = draw("v", shape.value_heads(), shape.value_dim);
  draw_gates(result, engine);
  result.is_zero_mean = true;
  return result;
}

Dims Case::output_dims() const { return {streams(), spec.shape.heads, tokens(), v.dims[3]}; }
Dims Case::state_dims() const { return {streams(), spec.shape.heads, q.dims[3], v.dims[3]}; }

View Case::view(const Tensor& tensor, Index stream) {
  const Extents extents = {tensor.dims[1], tensor.dims[2], tensor.dims[3]};
  const char* data = tensor.bytes.data() + stream * (std::ssize(tensor.bytes) / tensor.dims[0]);
  return {data, *tensor.dtype(), extents, Strides::heads_first(extents)};
}

Gates Case::gates(Index stream) const {
  return {g ? view(*g, stream) : View{}, beta ? view(*beta, stream) : View{}};
}

std::span<const float> Case::initial_matrix(Index stream) const {
  const std::size_t size = initial_state.size() / streams();
  return std::span(initial_state).subspan(stream * size, size);
}

bool Case::has_16_bit_input() const {
  return q.dtype() != DType::f32 || k.dtype() != DType::f32 || v.dtype() != DType::f32;
}

bool Case::turns() const {
  return std::ranges::any_of(spec.theta, [](Angle theta) { return theta.units != 0; });
}

void Case::require_finite() const {
  for (const Tensor* input : {raw_q ? &*raw_q : &q, raw_k ? &*raw_k : &k, &v}) {
    const auto bad = find_non_finite(input->floats(), input->dims, "token", stored_axes);
    require(!bad, input->label, " is ", bad.value_or(""), " as ", input->type,
            ", but inputs must be finite");
  }
  const auto bad = find_non_finite(initial_state, state_dims(), "row");
  require(!bad, "initial_state is ", bad.value_or(""), ", but inputs must be finite");
  require_gates_in_range(*this);
}

std::string Case::better_input() const {
  return concat("Standard normal q, k and v would tell, with ", kOrdinaryTokens,
                " tokens or more and a scale that leaves the scores at about 1.",
                g ? " Draw g at random from −0.5 to 0." : "",
                beta ? " Draw β at random from 0 to 1, and let k have unit length." : "");
}

Case Case::excerpt(Index first, Index count, Index stream_count) const {
  Case result = {.spec = spec, .attention = attention, .position = position + first};
  result.q = slice_tokens(q, first, count, stream_count);
  result.k = slice_tokens(k, first, count, stream_count);
  result.v = slice_tokens(v, first, count, stream_count);
  for (const auto extra : {&Case::g, &Case::beta, &Case::raw_q, &Case::raw_k}) {
    if (this->*extra) result.*extra = slice_tokens(*(this->*extra), first, count, stream_count);
  }
  result.is_zero_mean = is_zero_mean;
  if (first == 0) {
    result.initial_state = initial_state;
    result.initial_state.resize(initial_state.size() / streams() * stream_count);
  }
  return result;
}

Case Case::with_values(const std::vector<float>& values, Index channels) const {
  Case result = *this;
  result.spec.shape.value_dim = channels;
  result.v = make_tensor("v", {v.dims[0], v.dims[1], v.dims[2], channels}, values);
  return result;
}

Case Case::without_shared_queries() const {
  Case result = *this;
  if (!spec.shape.qk_heads) return result;
  result.spec.shape.qk_heads.reset();
  result.raw_q = result.raw_k = std::nullopt;
  const Index size = tokens() * spec.shape.key_dim;
  for (Tensor* input : {&result.q, &result.k}) {
    const std::vector<float> shared = input->floats();
    std::vector<float> values;
    for (Index lane = 0; lane < streams() * spec.shape.heads; ++lane) {
      const auto rows = shared.begin() + lane * input->dims[1] / spec.shape.heads * size;
      values.insert(values.end(), rows, rows + size);
    }
    *input = make_tensor(input->label, {streams(), spec.shape.heads, tokens(), q.dims[3]}, values);
  }
  return result;
}

std::string Case::describe() const {
  return concat(attention ? "attention, " : "retention, ", count_of(streams(), "stream"), " × ",
                count_of(spec.shape.heads, "head"), " of ", spec.shape.key_dim, "×",
                spec.shape.value_dim, " × ", count_of(tokens(), "token"), ", ",
                raw_q.value_or(q).type, g ? concat(", a gate for each ", name_of(spec.gate)) : "",
                beta ? ", the delta rule" : "",
                spec.shape.qk_heads ? ", q and k in " + count_of(q.dims[1], "group") : "",
                raw_q ? ", L2 norm" : "",
                attention && attention->keep > 0 ? ", with " + describe_mask(*attention) : "");
}

void require_memory(const Shape& shape, Index streams, Index tokens, Index result_copies) {
  const Index columns = round_up(shape.value_dim, cpu::kPanel);
  const double chunk = real(cpu::kChunk * (round_up(shape.key_dim, 2 * cpu::kPanel) + columns));
  const double inputs = real(tokens) * real(2 * shape.key_dim + shape.value_dim);
  const double results = real(tokens) * real(shape.value_dim) + real(shape.key_dim * columns);
  const double floats = real(streams) * (inputs + chunk + real(result_copies) * results);
  const double needed = sizeof(float) * real(shape.heads) * floats + PreparedSpec::bytes_for(shape);
  require_machine_memory(
      needed, concat(streams, " streams of ", shape.heads, " heads and ", tokens, " tokens"));
}

std::optional<std::string> find_outside(float least, float most, const std::vector<float>& values,
                                        const Dims& dims, const char* row, Axes axes) {
  const auto bad = std::ranges::find_if_not(
      values, [=](float value) { return value >= least && value <= most; });
  if (bad == values.end()) return std::nullopt;
  Dims place(dims.size());
  Index rest = bad - values.begin();
  for (std::size_t axis = dims.size(); axis-- > 0; rest /= dims[axis]) {
    place[axis] = rest % dims[axis];
  }
  if (axes == Axes::bthd) std::swap(place[1], place[2]);
  return concat(std::isnan(*bad) ? std::abs(*bad) : *bad, " at ", to_string(place), " (stream, ",
                axes == Axes::bthd ? concat(row, ", head") : concat("head, ", row),
                dims.size() > 3 ? ", channel)" : ")");
}

std::optional<std::string> find_non_finite(const std::vector<float>& values, const Dims& dims,
                                           const char* row, Axes axes) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  return find_outside(-kLargest, kLargest, values, dims, row, axes);
}

Tensor swap_middle_axes(const Tensor& tensor) {
  const Dims& dims = tensor.dims;
  const Index row_bytes = dims[3] * element_bytes(tensor.type);
  std::vector<char> bytes(tensor.bytes.size());
  for (Index row = 0; row * row_bytes < std::ssize(bytes); ++row) {
    const Index outer = row / dims[2] / dims[1];
    const Index target = (outer * dims[2] + row % dims[2]) * dims[1] + row / dims[2] % dims[1];
    std::copy_n(&tensor.bytes[row * row_bytes], row_bytes, &bytes[target * row_bytes]);
  }
  return tensor_like(tensor, {dims[0], dims[2], dims[1], dims[3]}, std::move(bytes));
}

Tensor change_tokens(const Tensor& tensor, Index first, Index last, float factor) {
  std::vector<float> values = tensor.floats();
  const Index channels = tensor.dims[3];
  for (Index head = 0; head < tensor.dims[0] * tensor.dims[1]; ++head) {
    float* rows = &values[head * tensor.dims[2] * channels];
    for (Index i = first * channels; i < last * channels; ++i) rows[i] *= factor;
  }
  return make_tensor(tensor.label, tensor.dims, values, *tensor.dtype());
}

std::vector<float> tokens_of(const std::vector<float>& values, const Dims& dims, Index first,
                             Index last) {
  std::vector<float> part;
  for (Index head = 0; head < dims[0] * dims[1]; ++head) {
    const float* rows = &values[head * dims[2] * dims[3]];
    part.insert(part.end(), rows + first * dims[3], rows + last * dims[3]);
  }
  return part;
}

}  // namespace retain::detail
