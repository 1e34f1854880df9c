// Diagnoses a final state that is wrong although the output is not.
#include <algorithm>
#include <cmath>

#include "check/decay_parts.hpp"
#include "check/diagnosis/diagnosis.hpp"

namespace retain::detail {

Diagnosis diagnose_state(const Mismatch& state) {
  const Case& inputs = state.inputs;
  const Index heads = inputs.spec.shape.heads;
  const Index rows = inputs.spec.shape.key_dim;
  const Index columns = inputs.spec.shape.value_dim;
  const double scale = *inputs.spec.scale;

  double size = state.floor;
  for (const double value : state.ours) size = std::max(size, std::abs(value));
  Index wrong = 0;
  while (wrong + 1 < std::ssize(state.ours) &&
         std::abs(state.theirs[wrong] - state.ours[wrong]) <= state.tolerance * size) {
    ++wrong;
  }
  const Index lane = wrong / (rows * columns);
  const Place first = {lane / heads, lane % heads, inputs.tokens() - 1};

  // Whether theirs holds S[i, j] of head h at `place(i, j)`, times `factor(h)`.
  const auto is_stored = [&](const auto& place, const auto& factor) {
    std::vector<double> imitation(state.ours.size());
    for (Index i = 0; i < std::ssize(imitation); ++i) {
      const Index matrix = i / (rows * columns);
      imitation[matrix * rows * columns + place(i / columns % rows, i % columns)] =
          state.ours[i] * factor(matrix % heads);
    }
    return peak_error(state.theirs, imitation) <= state.tolerance;
  };
  const auto as_is = [&](Index i, Index j) { return i * columns + j; };
  const auto transposed = [&](Index i, Index j) { return j * rows + i; };
  const auto unscaled = [](Index) { return 1.0; };
  const auto scaled = [&](Index) { return scale; };
  const std::vector<double> log_gamma = DecayParts(inputs.spec).log_gamma;
  const auto normalised = [&](Index head) {
    const auto tokens = static_cast<double>(inputs.tokens());
    const double leak = std::expm1(log_gamma[head]);
    return scale / std::sqrt(leak == 0 ? tokens : std::expm1(log_gamma[head] * tokens) / leak);
  };

  if (is_stored(as_is, scaled)) {
    return {first, "scale", "Its state includes the scale, as when that goes on k and not on q."};
  }
  if (is_stored(transposed, unscaled) || is_stored(transposed, scaled)) {
    return {first, "state_layout", "Its state is transposed: [Dv, Dk], where [Dk, Dv] is wanted."};
  }
  if (is_stored(as_is, normalised) || is_stored(transposed, normalised)) {
    return {first, "normaliser", "Its state is scaled and divided by √S_t, as torchscale's is."};
  }
  return {first, "unknown", "No usual mistake reproduces its final state."};
}

}  // namespace retain::detail
