#pragma once

#include <vector>

#include "retain/spec.hpp"

namespace retain::detail {

/// A table of ln λ taken apart as ln γ_h + ln ζ_i / scale_base.
struct DecayParts {
  /// From a resolved spec. Any table will do: what is not γ counts as ζ.
  explicit DecayParts(const Spec& spec);

  std::vector<double> log_decay() const;  ///< Put together again.
  bool has_zeta() const;

  std::vector<double> log_gamma;  ///< [H]
  std::vector<double> log_zeta;   ///< [H, P], per token
  double scale_base;              ///< That of the first head, or ∞ if it has no ζ.
};

/// S_t = 1 + γ + … + γ^t
double decay_sum(double log_gamma, Index t);

}  // namespace retain::detail
