#include "ops/prepared_spec.hpp"

#include <algorithm>
#include <cmath>

#include "ops/spec.hpp"

namespace retain::detail {
namespace {

constexpr Index kPowers = cpu::kChunk + 1;

Index count_alike_heads(const Spec& spec) {
  if (spec.gate == Gate::channel) return 1;
  const Index pairs = spec.shape.key_dim / 2;
  const Index group = spec.shape.heads / spec.shape.query_heads();
  for (Index i = 0; i < std::ssize(spec.theta); ++i) {
    const Index first = i - i / pairs % group * pairs;
    if (spec.theta[i] != spec.theta[first] || spec.log_decay[i] != spec.log_decay[first]) return 1;
  }
  return group;
}

/// 1 if all heads have the same row in `table`, and otherwise one for each.
template <class T>
Index distinct_rows(const std::vector<T>& table, Index heads) {
  const auto second = table.begin() + std::ssize(table) / heads;
  return std::equal(second, table.end(), table.begin()) ? 1 : heads;
}

bool decays_evenly(const Spec& spec) {
  const Index pairs = spec.shape.key_dim / 2;
  for (Index i = 0; i < std::ssize(spec.log_decay); ++i) {
    if (spec.log_decay[i] != spec.log_decay[i - i % pairs]) return false;
  }
  return true;
}

}  // namespace

cpu::HeadShape head_shape_of(const Shape& shape, Gate gate) {
  const Index padded_pairs = round_up(shape.key_dim / 2, cpu::kPanel);
  return {.pairs = shape.key_dim / 2,
          .split_pairs = 0,
          .value_dim = shape.value_dim,
          .padded_pairs = padded_pairs,
          .padded_value_dim = round_up(shape.value_dim, cpu::kPanel),
          .scale = 1,
          .gate_width = gate == Gate::channel ? 2 * padded_pairs : Index{gate == Gate::head},
          .delta_rule = false};
}

PreparedSpec::PreparedSpec(const Spec& spec)
    : spec_(resolve(spec)),
      head_shape_(head_shape_of(spec_.shape, spec_.gate)),
      alike_heads_(count_alike_heads(spec_)),
      theta_(distinct_rows(spec_.theta, spec_.shape.heads) * head_shape_.padded_pairs),
      rotation_(theta_.size() * cpu::kAnchor * 2),
      log_decay_(distinct_rows(spec_.log_decay, spec_.shape.heads) * head_shape_.padded_pairs),
      power_(log_decay_.size() * kPowers),
      power_m1_(log_decay_.size() * kPowers) {
  head_shape_.split_pairs = split_pairs(spec_);
  head_shape_.delta_rule = spec_.delta_rule;
  head_shape_.turns =
      std::ranges::any_of(spec_.theta, [](Angle theta) { return theta.units != 0; });
  head_shape_.decays_evenly = decays_evenly(spec_);
  head_shape_.scale = static_cast<float>(*spec_.scale);
  for (Index head = 0; head < spec_.shape.heads; ++head) {
    for (Index pair = 0; pair < head_shape_.pairs; ++pair) fill_tables(head, pair);
  }
}

double PreparedSpec::bytes_for(const Shape& shape) {
  constexpr Index kPairBytes =
      3 * sizeof(Angle) + (2 * cpu::kAnchor + 1 + 2 * kPowers) * sizeof(float);
  return static_cast<double>(shape.heads * round_up(shape.key_dim / 2, cpu::kPanel) * kPairBytes);
}

void PreparedSpec::fill_tables(Index head, Index pair) {
  const Index width = head_shape_.padded_pairs;
  if (head * width < std::ssize(theta_)) {
    const Angle theta = spec_.theta[head * head_shape_.pairs + pair];
    theta_[head * width + pair] = theta.units;
    for (Index j = 0; j < cpu::kAnchor; ++j) {
      const double phase = Angle{theta.units * j}.radians();
      const Index at = (head * cpu::kAnchor + j) * 2 * width + pair;
      rotation_[at] = static_cast<float>(std::cos(phase));
      rotation_[at + width] = static_cast<float>(std::sin(phase));
    }
  }
  if (head * width >= std::ssize(log_decay_)) return;
  const double log_decay = spec_.log_decay[head * head_shape_.pairs + pair];
  log_decay_[head * width + pair] = static_cast<float>(std::max(log_decay, kSteepestLogDecay));
  // RetNet's pairs share their decay, and a large model loads sooner if that is copied.
  const bool decays_as_first_pair =
      pair > 0 && log_decay == spec_.log_decay[head * head_shape_.pairs];
  for (Index j = 0; j < kPowers; ++j) {
    const Index at = (head * kPowers + j) * width + pair;
    const double exponent = log_power(log_decay, j);
    power_[at] = decays_as_first_pair ? power_[at - pair] : static_cast<float>(std::exp(exponent));
    power_m1_[at] =
        decays_as_first_pair ? power_m1_[at - pair] : static_cast<float>(std::expm1(exponent));
  }
}

cpu::HeadTables PreparedSpec::tables(Index head) const {
  const Index first = head * head_shape_.padded_pairs;
  // What all heads have in common is kept once, and so is in the cache for all but the first.
  const Index turns = first < std::ssize(theta_) ? first : 0;
  const Index decays = first < std::ssize(log_decay_) ? first : 0;
  return {.theta = &theta_[turns],
          .rotation = &rotation_[turns * cpu::kAnchor * 2],
          .log_decay = &log_decay_[decays],
          .power = &power_[decays * kPowers],
          .power_m1 = &power_m1_[decays * kPowers]};
}

bool PreparedSpec::shares_states_with(const PreparedSpec& other) const {
  return this == &other || spec_ == other.spec_;
}

}  // namespace retain::detail
