#include "check/case.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <random>

#include "core/fail.hpp"
#include "core/memory.hpp"
#include "core/spec.hpp"
#include "cpu/kernels.hpp"
#include "io/safetensors.hpp"

namespace retain::detail {
namespace {

template <class Number>
std::optional<Number> metadata_number(const TensorFile& file, const std::string& key) {
  const auto found = file.metadata.find(key);
  if (found == file.metadata.end()) return std::nullopt;
  const std::string& text = found->second;
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool fits =
      std::is_floating_point_v<Number> || (value == std::trunc(value) && std::abs(value) < 1e15);
  require(error == std::errc() && end == text.data() + text.size() && fits, file.path.native(),
          ": ", key, " is '", text, "', but must be a ", std::is_integral_v<Number> ? "whole " : "",
          "number");
  return static_cast<Number>(value);
}

/// Fills in from the file whatever `options` leaves open.
CaseOptions merge(CaseOptions options, const TensorFile& file) {
  const auto text = [&](const std::string& key, const char* fallback) {
    return file.metadata.contains(key) ? file.metadata.at(key) : fallback;
  };
  if (!options.op) options.op = text("op", "retention");
  if (!options.scale) options.scale = metadata_number<double>(file, "scale");
  if (!options.rotary_dim) options.rotary_dim = metadata_number<Index>(file, "rotary_dim");
  if (!options.layout) {
    const std::string layout = text("layout", "interleaved");
    require(layout == "interleaved" || layout == "half", file.path.native(), ": layout is '",
            layout, "', but must be interleaved or half");
    options.layout = layout == "half" ? PairLayout::half : PairLayout::interleaved;
  }
  if (options.op == "retention") {
    require(text("mask", "causal") == "causal", file.path.native(), ": mask is '", text("mask", ""),
            "', but retention is always causal");
    require(file.find("alibi_slopes") == nullptr, file.path.native(),
            " has alibi_slopes, which only attention can use");
  }
  for (const auto& [name, tensor] : file.tensors) {
    const bool is_replaced = options.preset && (name == "theta" || name == "log_decay");
    if (!is_replaced) options.tensors.insert({name, tensor});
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

Spec preset_spec(const Shape& shape, const CaseOptions& options) {
  const Preset preset = options.preset.value_or(Preset::xpos_retention);
  const double scale_base = options.scale_base.value_or(Spec::kScaleBase);
  if (preset == Preset::xpos_retention) return Spec::xpos_retention(shape, scale_base);
  if (preset == Preset::xpos) return Spec::xpos(shape, scale_base);
  require(!options.scale_base,
          "a scale base has no effect on the retnet and rope presets, where ζ = 1");
  return preset == Preset::retnet ? Spec::retnet(shape) : Spec::rope(shape);
}

Shape shape_of(const Tensor& q, const Tensor& k, const Tensor& v, const CaseOptions& options) {
  for (const Tensor* input : {&q, &k, &v}) {
    require(input->dims.size() == 4, input->label, " is ", to_string(input->dims),
            ", but must be [streams, heads, tokens, channels]");
  }
  k.require_dims({q.dims[0], k.dims[1], q.dims[2], q.dims[3]});
  v.require_dims({q.dims[0], k.dims[1], q.dims[2], v.dims[3]});
  return resolve(Shape{q.dims[1], q.dims[3], v.dims[3], k.dims[1], options.rotary_dim});
}

Case assemble(const Tensor& q, const Tensor& k, const Tensor& v, const CaseOptions& options) {
  const std::string op = options.op.value_or("retention");
  require(op == "retention", "op is '", op, "', but only retention is supported");
  const auto find = [&](const std::string& name) {
    const auto found = options.tensors.find(name);
    return found != options.tensors.end() ? std::optional(found->second) : std::nullopt;
  };
  const auto input = [&](const Tensor& tensor) {
    const bool keeps_type = !options.dtype || options.dtype == tensor.dtype();
    return keeps_type ? tensor.readable()
                      : make_tensor(tensor.label, tensor.dims, tensor.floats(), *options.dtype);
  };

  const Shape shape = shape_of(q, k, v, options);
  require_memory(shape, q.dims[0], q.dims[2]);
  require(!options.scale_base || !find("log_decay"),
          "a scale base has no effect when log_decay is given; name a preset to replace a file's "
          "tables");
  Spec spec = preset_spec(shape, options);
  spec.layout = options.layout.value_or(PairLayout::interleaved);
  spec.scale = options.scale;
  if (const auto theta = find("theta")) broadcast(*theta, theta->angles(), shape, spec.theta);
  if (const auto decay = find("log_decay")) {
    broadcast(*decay, decay->doubles(), shape, spec.log_decay);
  }

  Case result = {.op = Retention(spec),
                 .q = input(q),
                 .k = input(k),
                 .v = input(v),
                 .position = options.position,
                 .expected = find("expected"),
                 .expected_state = find("expected_state")};
  if (result.expected) result.expected->require_dims(result.output_dims());
  if (result.expected_state) result.expected_state->require_dims(result.state_dims());
  if (const auto initial = find("initial_state")) {
    initial->require_dims(result.state_dims());
    result.initial_state = initial->floats();
  }
  return result;
}

}  // namespace

void require_memory(const Shape& shape, Index streams, Index tokens, Index result_copies) {
  const auto real = [](Index count) { return static_cast<double>(count); };
  const Index columns = round_up(shape.value_dim, cpu::kPanel);
  const double chunk = real(cpu::kChunk * (round_up(shape.key_dim, 2 * cpu::kPanel) + columns));
  const double inputs = real(tokens) * real(2 * shape.key_dim + shape.value_dim);
  const double results = real(tokens) * real(shape.value_dim) + real(shape.key_dim * columns);
  const double floats =
      real(streams) * (inputs + chunk + real(result_copies) * results) + 2 * chunk;
  const double needed = sizeof(float) * real(shape.heads) * floats;
  const double present = real(sysconf(_SC_PHYS_PAGES)) * real(sysconf(_SC_PAGESIZE));
  require(needed < present, streams, " streams of ", shape.heads, " heads and ", tokens,
          " tokens need ", std::ceil(needed / 1e9), " GB, but this machine has ",
          std::floor(present / 1e9));
}

Case Case::load(const std::filesystem::path& path, const CaseOptions& options) {
  const TensorFile file = TensorFile::load(path);
  const Tensor& q = file.at("q");
  const Tensor& k = file.at("k");
  return assemble(q, k, file.at("v"), merge(options, file));
}

Case Case::random(const RandomCase& request, const CaseOptions& options) {
  const Shape shape = resolve(request.shape);
  require_memory(shape, request.streams, request.tokens);
  std::mt19937_64 engine(request.seed);
  const auto draw = [&](const char* name, Index heads, Index channels) {
    std::normal_distribution<float> normal;
    std::vector<float> values(request.streams * heads * request.tokens * channels);
    std::ranges::generate(values, [&] { return normal(engine); });
    return make_tensor(name, {request.streams, heads, request.tokens, channels}, values);
  };
  const Tensor q = draw("q", shape.heads, shape.key_dim);
  const Tensor k = draw("k", *shape.kv_heads, shape.key_dim);
  Case result = assemble(q, k, draw("v", *shape.kv_heads, shape.value_dim), options);
  result.is_zero_mean = true;
  return result;
}

Dims Case::output_dims() const { return {streams(), q.dims[1], tokens(), v.dims[3]}; }
Dims Case::state_dims() const { return {streams(), q.dims[1], q.dims[3], v.dims[3]}; }

View Case::view(const Tensor& tensor, Index stream) {
  const Extents extents = {tensor.dims[1], tensor.dims[2], tensor.dims[3]};
  const char* data = tensor.bytes.data() + stream * (std::ssize(tensor.bytes) / tensor.dims[0]);
  return {data, *tensor.dtype(), extents, Strides::heads_first(extents)};
}

std::span<const float> Case::initial_matrix(Index stream) const {
  const std::size_t size = initial_state.size() / streams();
  return std::span(initial_state).subspan(stream * size, size);
}

}  // namespace retain::detail
