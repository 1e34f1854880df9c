#include "check/allowance.hpp"

#include <algorithm>
#include <cmath>

#include "check/diagnosis/imitation.hpp"
#include "check/diagnosis/recurrence.hpp"

namespace retain::detail {
namespace {

/// Some fifty roundings, each of 0.42 of the largest on average, add up to this many.
constexpr double kRoundingsInUnit = 3;
constexpr double kLeastNormalFloat16 = 0x1p-14;
/// A row between the sampled ones takes the most of this many on either side.
constexpr Index kNeighbours = 32;
/// A port may sum the gates of so many tokens in float32, and subtract two such sums.
constexpr Index kSummedGates = 256;
/// A steeper gate wipes the state, and is no excuse for errors in the gates after it.
constexpr double kSteepestSummedGate = 32;

double largest_gate_sum(const Tensor& g) {
  const std::vector<float> gates = g.floats();
  const Index channels = g.dims[3];
  const auto size = [&](Index i) { return std::min<double>(-gates[i], kSteepestSummedGate); };
  std::vector<double> sums(channels);
  double largest = 0;
  for (Index i = 0; i < std::ssize(gates); ++i) {
    const Index token = i / channels % g.dims[2];
    double& sum = sums[i % channels];
    sum = (token == 0 ? 0 : sum) + size(i);
    if (token >= kSummedGates) sum -= size(i - kSummedGates * channels);
    largest = std::max(largest, sum);
  }
  return largest;
}

void allow_for_retention(const Case& inputs, Index lane, const Precision& precision,
                         std::span<double> allowed) {
  const Variant right = Variant::right(inputs);
  Recurrence head(inputs, right, lane, &precision);
  for (Index m = 0; m < inputs.tokens(); ++m) {
    std::ranges::copy(head.advance().allowed, &allowed[m * inputs.spec.shape.value_dim]);
  }
}

void allow_for_attention(const Case& inputs, Index lane, const std::vector<Index>& rows,
                         const Precision& precision, std::span<const double> output,
                         std::span<double> allowed) {
  const Index channels = inputs.spec.shape.value_dim;
  const Variant right = Variant::right(inputs);
  Imitation imitation(inputs, right, lane);
  for (const Index m : rows) {
    std::ranges::copy(imitation.row(m, precision).allowed, &allowed[m * channels]);
  }
  for (Index next = 1; next < std::ssize(rows); ++next) {
    if (rows[next] == rows[next - 1] + 1) continue;
    const Index end = std::min(std::ssize(rows), next + kNeighbours);
    for (Index c = 0; c < channels; ++c) {
      double most = 0;
      for (Index i = std::max<Index>(0, next - kNeighbours); i < end; ++i) {
        most = std::max(most, allowed[rows[i] * channels + c]);
      }
      for (Index m = rows[next - 1] + 1; m < rows[next]; ++m) {
        allowed[m * channels + c] = std::hypot(most, precision.unit(m) * output[m * channels + c]);
      }
    }
  }
}

}  // namespace

double rounding_of(DType type) {
  return type == DType::bf16 ? 0x1p-8 : type == DType::f16 ? 0x1p-11 : kFloat32Rounding;
}

Precision::Precision(const Case& inputs, DType result) {
  for (const DType type : {*inputs.raw_q.value_or(inputs.q).dtype(),
                           *inputs.raw_k.value_or(inputs.k).dtype(), *inputs.v.dtype(), result}) {
    if (rounding_of(type) > rounding_of(type_)) type_ = type;
    if (type == DType::f16) tiny_ = kLeastNormalFloat16;
  }
  unit_ = std::max(kFloat32Tolerance, kRoundingsInUnit * rounding_of(type_));
  if (inputs.g) unit_ = std::max(unit_, kFloat32Rounding * largest_gate_sum(*inputs.g));
  if (inputs.turns()) first_phase_ = static_cast<double>(inputs.position);
  for (const Angle theta : inputs.spec.theta) {
    fastest_turn_ = std::max(fastest_turn_, std::abs(theta.radians()));
  }
  if (!inputs.attention) memory_ = memory_length(inputs);
}

double Precision::unit(Index token) const {
  const double steps = real(token + 1);
  const double phase = fastest_turn_ * std::min(first_phase_ + steps, kTokensAtFloat32Tolerance);
  return std::max(unit_, kFloat32Rounding * std::max(phase, std::min(steps, memory_)));
}

Precision Precision::loosened_to(double unit) const {
  Precision loose = *this;
  loose.unit_ = std::max(unit_, unit);
  return loose;
}

std::vector<double> output_allowance(const Case& inputs, const Truth& truth,
                                     const std::vector<double>& output,
                                     const Precision& precision) {
  std::vector<double> allowed(output.size());
  const Index size = inputs.tokens() * inputs.spec.shape.value_dim;
  for (Index lane = 0; lane * size < std::ssize(allowed); ++lane) {
    const std::span<double> part = std::span(allowed).subspan(lane * size, size);
    if (inputs.attention) {
      allow_for_attention(inputs, lane, truth.rows(), precision,
                          std::span(output).subspan(lane * size, size), part);
    } else {
      allow_for_retention(inputs, lane, precision, part);
    }
  }
  return allowed;
}

std::vector<double> state_allowance(const Case& inputs, const Precision& precision) {
  const Variant right = Variant::right(inputs);
  std::vector<double> allowed;
  for (Index lane = 0; lane < inputs.streams() * inputs.spec.shape.heads; ++lane) {
    Recurrence recurrence(inputs, right, lane, &precision);
    for (Index m = 0; m < inputs.tokens(); ++m) recurrence.advance();
    const reference::Matrix head = recurrence.state_allowance();
    allowed.insert(allowed.end(), head.data(), head.data() + head.size());
  }
  return allowed;
}

}  // namespace retain::detail
