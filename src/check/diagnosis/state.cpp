// Diagnoses a final state that is wrong although the output is not, or is not given.
#include <algorithm>
#include <cmath>

#include "check/diagnosis/catalogue.hpp"
#include "check/diagnosis/diagnosis.hpp"
#include "check/runner.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

/// Whether it takes away most of the difference, and leaves only rounding.
bool reproduces(const Mismatch& state, std::vector<double> imitation) {
  if (!(4 * mean_square_distance(state.theirs, imitation) <
        mean_square_distance(state.theirs, state.ours))) {
    return false;
  }
  Mismatch other = state;
  other.ours = std::move(imitation);
  const Index size = std::ssize(other.ours) / state.lanes();
  const double unit = state.precision.unit(state.inputs.tokens() - 1);
  for (Index lane = 0; lane < state.lanes(); ++lane) {
    const double usual = std::sqrt(mean_square(other.lane_of(other.ours, lane))) + kLeastSize;
    for (Index i = lane * size; i < (lane + 1) * size; ++i) {
      other.allowed[i] = unit * std::hypot(usual, other.ours[i]);
    }
  }
  return other.gauge().passes();
}

/// Whether theirs is ours with row i of head h times `factor(h, i)`.
template <class Factor>
bool is_stored_as(const Mismatch& state, bool is_transposed, const Factor& factor) {
  const Shape& shape = state.inputs.spec.shape;
  std::vector<double> imitation(state.ours.size());
  for (Index index = 0; index < std::ssize(imitation); ++index) {
    const Index lane = index / shape.value_dim / shape.key_dim;
    const Index i = index / shape.value_dim % shape.key_dim;
    const Index transposed = (lane * shape.value_dim + index % shape.value_dim) * shape.key_dim + i;
    imitation[is_transposed ? transposed : index] =
        state.ours[index] * factor(lane % shape.heads, i);
  }
  return reproduces(state, std::move(imitation));
}

std::optional<Diagnosis> find_other_storage(const Mismatch& state, const Place& first) {
  const Spec& spec = state.inputs.spec;
  const std::vector<double> log_gamma = DecayParts(spec).log_gamma;
  const auto unscaled = [](Index, Index) { return 1.0; };
  const auto scaled = [&](Index, Index) { return *spec.scale; };
  const auto normalised = [&](Index head, Index) {
    return *spec.scale / std::sqrt(decay_sum(log_gamma[head], first.token));
  };
  const auto decayed = [&](Index head, Index channel) {
    const Index pair = pair_of(split_pairs(spec), channel);
    return std::exp(spec.log_decay[head * spec.shape.key_dim / 2 + pair]);
  };
  if (is_stored_as(state, false, scaled)) {
    return Diagnosis{first, "scale",
                     "Its state includes the scale, as when that goes on k and not on q."};
  }
  if (is_stored_as(state, true, unscaled) || is_stored_as(state, true, scaled)) {
    return Diagnosis{first, "state_layout", kTransposedState};
  }
  if (is_stored_as(state, false, normalised) || is_stored_as(state, true, normalised)) {
    return Diagnosis{first, "normaliser",
                     "Its state is scaled and divided by √S_t, as torchscale's is."};
  }
  if (is_stored_as(state, false, decayed)) {
    return Diagnosis{first, "decay_timing",
                     "Its state has already decayed for the token after the last."};
  }
  return std::nullopt;
}

Diagnosis blame(const Mistake& mistake, const Place& first) {
  return {first, mistake.cause,
          mistake.description + " Doing the same reproduces its final state."};
}

/// Among the mistakes that only change the tables or the pairs, which the kernels can make too.
std::optional<Diagnosis> find_other_spec(const Mismatch& state, const Place& first) {
  const auto runner = make_cpu_runner({.threads = 0});
  Case changed = state.inputs;
  const Variant right = Variant::right(state.inputs);
  for (const Mistake& mistake : Catalogue(state.inputs, right, 0).list()) {
    Spec spec = mistake.variant.spec;
    spec.scale = changed.spec.scale;
    const bool is_valid = std::ranges::all_of(spec.log_decay, [](double x) { return x <= 0; });
    if (!is_valid || spec == state.inputs.spec || spec == changed.spec ||
        !mistake.variant.channel_log_zeta.empty() || mistake.is_noise()) {
      continue;
    }
    changed.spec = std::move(spec);
    const std::vector<float> imitation = run_case(*runner, changed, Form::chunkwise).state;
    if (reproduces(state, {imitation.begin(), imitation.end()})) return blame(mistake, first);
  }
  return std::nullopt;
}

/// With gates, a mistake in what is written shows in the state as it does in the output.
std::optional<Diagnosis> find_other_recurrence(const Mismatch& state, const Place& first) {
  const Case& inputs = state.inputs;
  const Variant right = Variant::right(inputs);
  const Index wrong = first.stream * inputs.spec.shape.heads + first.head;
  const std::span<const double> theirs = state.lane_of(state.theirs, wrong);
  std::optional<Mistake> likeliest;
  double least = mean_square_distance(theirs, state.lane_of(state.ours, wrong));
  for (const Mistake& mistake : Catalogue(inputs, right, 0).list()) {
    const double left =
        mean_square_distance(theirs, Imitation(inputs, mistake.variant, wrong).final_state());
    if (!(left < kLeftByBetterMistake * least)) continue;
    least = left;
    likeliest = mistake;
  }
  if (!likeliest) return std::nullopt;
  std::vector<double> imitation;
  for (Index lane = 0; lane < state.lanes(); ++lane) {
    std::ranges::copy(Imitation(inputs, likeliest->variant, lane).final_state(),
                      std::back_inserter(imitation));
  }
  return reproduces(state, std::move(imitation)) ? std::optional(blame(*likeliest, first))
                                                 : std::nullopt;
}

}  // namespace

Diagnosis diagnose_state(const Mismatch& state) {
  Index lane = 0;
  while (lane + 1 < state.lanes() && state.gauge(lane).passes()) ++lane;
  const Place first = state.place(lane, state.inputs.tokens() - 1);
  if (auto found = find_other_storage(state, first)) return *found;
  const auto find_other = has_gates(state.inputs.spec) ? find_other_recurrence : find_other_spec;
  if (auto found = find_other(state, first)) return *found;
  return {first, "unknown",
          "No usual mistake reproduces its final state." + ask_for_gates(state.inputs)};
}

}  // namespace retain::detail
