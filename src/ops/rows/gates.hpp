// From a model's projections to the gates of retention.
//
// The operator refuses a gate that is out of range, and a pass must not stop midway. So these are
// always in range: where one would be NaN it is 0, and that head's values become NaN in its place.
#pragma once

#include <vector>

#include "ops/rows/activations.hpp"

namespace retain::detail {

/// Δ = clamp(softplus(x), least_step, most_step)          g = −rate · Δ
struct StepRule {
  std::vector<float> rates = {};  ///< [H], finite and not negative
  float least_step = 0;           ///< Not negative
  float most_step = 0;            ///< Finite
};

// In both, x is [count, H], and v has heads of `value_dim` channels.

/// Replaces x by g. Unless `stepped` is v itself, it becomes Δ · v, and v must have H heads.
void choose_decays(Workers& workers, const StepRule& rule, const Activations& x, Index value_dim,
                   const Activations& v, const Activations& stepped);
/// Replaces x by β = sigmoid(x).
void choose_betas(Workers& workers, const Activations& x, Index value_dim, const Activations& v);

}  // namespace retain::detail
