#include "ops/spec.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/fail.hpp"

namespace retain {

using detail::require;

namespace {

/// A whole number of at most 2⁶³ in size, modulo 2⁶⁴.
std::uint64_t wrap(double whole) {
  const auto size = static_cast<std::uint64_t>(std::abs(whole));
  return whole < 0 ? 0 - size : size;
}

enum class Gamma { one, per_head };
constexpr double kNoZeta = std::numeric_limits<double>::infinity();

Spec preset(const Shape& shape, Gamma gamma, double scale_base) {
  require(scale_base > 0, "scale_base must be positive, not ", scale_base);
  const Index turning = *detail::resolve(shape).rotary_dim / 2;
  Spec spec = {.shape = shape};
  spec.theta.reserve(shape.heads * shape.key_dim / 2);
  spec.log_decay.reserve(spec.theta.capacity());
  for (Index head = 0; head < shape.heads; ++head) {
    const double leak = gamma == Gamma::per_head ? std::ldexp(1.0, -5 - static_cast<int>(head)) : 0;
    for (Index pair = 0; pair < shape.key_dim / 2; ++pair) {
      const bool turns = pair < turning;
      const double fraction = turns ? static_cast<double>(pair) / static_cast<double>(turning) : 1;
      const double log_zeta = turns ? std::log((fraction + 0.4) / 1.4) : 0;
      spec.theta.push_back(Angle::from_radians(turns ? std::pow(10000.0, -fraction) : 0));
      spec.log_decay.push_back(std::log1p(-leak) + log_zeta / scale_base);
    }
  }
  return spec;
}

}  // namespace

Angle Angle::from_radians(double radians) {
  require(std::isfinite(radians), "theta must be finite, not ", radians);
  // 64 bits of fraction need more than one double: 1/2π, and the product, are sums of two.
  constexpr double kTurnHigh = 0x1.45f306dc9c883p-3;
  constexpr double kTurnLow = -0x1.6b01ec5417056p-57;
  const double turns = radians * kTurnHigh;
  const double error = std::fma(radians, kTurnLow, std::fma(radians, kTurnHigh, -turns));
  const double high = std::ldexp(std::remainder(turns, 1.0), 64);
  const double low = std::ldexp(std::remainder(error, 1.0), 64);
  return {wrap(std::trunc(high)) + wrap(std::round(high - std::trunc(high) + low))};
}

double Angle::radians() const {
  return static_cast<double>(static_cast<std::int64_t>(units)) * (std::numbers::pi * 0x1p-63);
}

Spec Spec::xpos_retention(const Shape& shape, double scale_base) {
  return preset(shape, Gamma::per_head, scale_base);
}
Spec Spec::xpos(const Shape& shape, double scale_base) {
  return preset(shape, Gamma::one, scale_base);
}
Spec Spec::retnet(const Shape& shape) { return preset(shape, Gamma::per_head, kNoZeta); }
Spec Spec::rope(const Shape& shape) { return preset(shape, Gamma::one, kNoZeta); }

Spec Spec::gated(const Shape& shape, Gate gate, bool delta_rule) {
  Spec spec = rope(shape);
  std::ranges::fill(spec.theta, Angle{});
  spec.gate = gate;
  spec.delta_rule = delta_rule;
  return spec;
}

Shape detail::resolve(const Shape& shape) {
  const auto require_range = [](const char* name, Index value, Index least, Index most) {
    require(value >= least && value <= most, name, " must be from ", least, " to ", most, ", not ",
            value);
  };
  const Index kv_heads = shape.kv_heads.value_or(shape.heads);
  const Index rotary_dim = shape.rotary_dim.value_or(shape.key_dim);
  require_range("heads", shape.heads, 1, kMostHeads);
  require_range("key_dim", shape.key_dim, 2, kMostChannels);
  require_range("value_dim", shape.value_dim, 1, kMostChannels);
  require_range("kv_heads", kv_heads, 1, shape.heads);
  require_range("rotary_dim", rotary_dim, 0, shape.key_dim);
  require(shape.key_dim % 2 == 0, "key_dim must be even, not ", shape.key_dim);
  require(rotary_dim % 2 == 0, "rotary_dim must be even, not ", rotary_dim);
  require(shape.heads % kv_heads == 0, "kv_heads (", kv_heads, ") must divide heads (", shape.heads,
          ")");
  Shape resolved = {shape.heads, shape.key_dim, shape.value_dim, kv_heads, rotary_dim};
  const Index qk_heads = shape.query_heads();
  if (qk_heads == shape.heads) return resolved;
  require_range("qk_heads", qk_heads, 1, shape.heads);
  require(shape.heads % qk_heads == 0, "qk_heads (", qk_heads, ") must divide heads (", shape.heads,
          ")");
  require(kv_heads == shape.heads, "only one of qk_heads (", qk_heads, ") and kv_heads (", kv_heads,
          ") can be below heads (", shape.heads, ")");
  resolved.qk_heads = qk_heads;
  return resolved;
}

Spec detail::resolve(const Spec& spec) {
  Spec resolved = spec;
  resolved.shape = resolve(spec.shape);
  resolved.scale = spec.scale.value_or(1 / std::sqrt(static_cast<double>(spec.shape.key_dim)));
  require(std::abs(*resolved.scale) <= std::numeric_limits<float>::max(),
          "scale must be finite in float32, not ", *resolved.scale);
  require(spec.layout == PairLayout::interleaved || spec.layout == PairLayout::half,
          "layout must be interleaved or half");
  require(spec.gate == Gate::none || spec.gate == Gate::head || spec.gate == Gate::channel,
          "gate must be none, head or channel");

  const Index pairs = spec.shape.key_dim / 2;
  const auto require_table = [&](const char* name, Index size) {
    require(size == spec.shape.heads * pairs, name, " has ", size, " entries, but ",
            spec.shape.heads, " heads of ", pairs, " pairs need ", spec.shape.heads * pairs);
  };
  require_table("theta", std::ssize(spec.theta));
  require_table("log_decay", std::ssize(spec.log_decay));
  for (Index i = 0; i < std::ssize(spec.theta); ++i) {
    require(spec.log_decay[i] <= 0, "log_decay[", i / pairs, ", ", i % pairs, "] is ",
            spec.log_decay[i], ", but the logarithm of a decay must be at most 0");
    if (2 * (i % pairs) >= *resolved.shape.rotary_dim) resolved.theta[i] = {};
  }
  return resolved;
}

}  // namespace retain
