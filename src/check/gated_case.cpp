#include "check/gated_case.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

#include "base/fail.hpp"
#include "check/error_measures.hpp"

namespace retain::detail {
namespace {

/// The mean of −g in random input falls from the first head's by this much, in powers of 2.
constexpr double kSteepestGate = 0.25;
constexpr double kOctavesOfGates = 5;
/// Over the largest that one token can add to an output.
constexpr double kRunawayFactor = 1e5;

double squared_length(std::span<const float> row) {
  double sum = 0;
  for (const double value : row) sum += value * value;
  return sum;
}

Tensor with_unit_rows(const Tensor& tensor, DType type) {
  std::vector<float> values = tensor.floats();
  for (Index first = 0; first < std::ssize(values); first += tensor.dims[3]) {
    const std::span row = std::span(values).subspan(first, tensor.dims[3]);
    const double length = std::sqrt(squared_length(row) + kQkNormEpsilon);
    for (float& value : row) value = static_cast<float>(value / length);
  }
  return make_tensor(tensor.label, tensor.dims, values, type);
}

std::optional<std::string> find_gate_outside(float least, float most, const Tensor& gate,
                                             Axes axes) {
  Dims dims = gate.dims;
  if (dims[3] == 1) dims.pop_back();
  return find_outside(least, most, gate.floats(), dims, "token", axes);
}

}  // namespace

void normalise_qk(Case& inputs) {
  inputs.raw_q = inputs.q;
  inputs.raw_k = inputs.k;
  for (Tensor* input : {&inputs.q, &inputs.k}) *input = with_unit_rows(*input, DType::f32);
}

void draw_gates(Case& inputs, std::mt19937_64& engine) {
  const Index heads = inputs.spec.shape.heads;
  std::uniform_real_distribution<double> uniform;
  const auto draw = [&](const char* name, Index channels, const auto& most_in_head) {
    const Dims dims = {inputs.streams(), heads, inputs.tokens(), channels};
    std::vector<float> values;
    for (Index lane = 0; lane < inputs.streams() * heads; ++lane) {
      const double most = most_in_head(lane % heads);
      std::generate_n(std::back_inserter(values), inputs.tokens() * channels,
                      [&] { return static_cast<float>(most * uniform(engine)); });
    }
    return make_tensor(name, dims, values);
  };
  if (inputs.spec.gate != Gate::none) {
    inputs.g = draw("g", inputs.spec.gate_dim(), [&](Index head) {
      return -2 * kSteepestGate * std::exp2(-kOctavesOfGates * real(head) / real(heads));
    });
  }
  if (!inputs.spec.delta_rule) return;
  inputs.beta = draw("beta", 1, [](Index) { return 1.0; });
  for (Tensor* input : {&inputs.q, &inputs.k}) *input = with_unit_rows(*input, *input->dtype());
}

void require_gates_in_range(const Case& inputs) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Axes axes = inputs.stored_axes;
  if (const auto& g = inputs.g) {
    if (const auto bad = find_gate_outside(-kInfinity, 0, *g, axes)) {
      const bool is_like_factor = !find_gate_outside(0, 1, *g, axes);
      fail(g->label, " is ", *bad, ", but a gate is a logarithm, from 0 down to −inf",
           is_like_factor ? "; all of it lies from 0 to 1, so if it is the factor, give log(g)"
                          : "");
    }
  }
  if (const auto& beta = inputs.beta) {
    if (const auto bad = find_gate_outside(0, 2, *beta, axes)) {
      fail(beta->label, " is ", *bad, ", but must be from 0 to 2, as it is after its sigmoid");
    }
  }
}

double runaway_size(const Case& inputs) {
  const double entry =
      peak(inputs.initial_state, peak(inputs.k.floats()) * peak(inputs.v.floats()));
  return kRunawayFactor * std::abs(*inputs.spec.scale) * real(inputs.spec.shape.key_dim) *
         peak(inputs.q.floats()) * entry * std::sqrt(real(inputs.tokens()));
}

std::optional<std::string> explain_runaway(const Case& inputs) {
  if (!inputs.beta) return std::nullopt;
  const std::vector<float> k = inputs.k.floats();
  const std::vector<float> beta = inputs.beta->floats();
  const Shape& shape = inputs.spec.shape;
  const Index tokens = inputs.tokens();
  double largest = 0;
  for (Index i = 0; i < std::ssize(beta); ++i) {
    const Index row = i / tokens * shape.key_heads() / shape.heads * tokens + i % tokens;
    const std::span key = std::span(k).subspan(row * shape.key_dim, shape.key_dim);
    largest = std::max(largest, beta[i] * squared_length(key));
  }
  if (largest <= 2) return std::nullopt;
  return concat("β·‖k‖² reaches ", format_number(largest, 'g', 3),
                ", and above 2 the delta rule's state grows without bound. If q and k are meant to "
                "be normalised, set qk_norm to l2.");
}

}  // namespace retain::detail
