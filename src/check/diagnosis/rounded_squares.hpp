#pragma once

#include "check/allowance.hpp"
#include "reference/head.hpp"

namespace retain::detail {

/// What one token does to a head's state: S ← diag(λ)·S + k uᵀ.
struct StateUpdate {
  reference::Vector lambda, k, u;
  /// The delta rule's u is `offered` − `erasure` · S′ᵀk. Without it, these are v and 0.
  reference::Vector offered;
  double erasure = 0;
  bool predicts_early = false;  ///< From S, and not from S′ = diag(λ)·S.
};

/// Follows one head of retention, and beside it the squares of all that a kernel rounds. `tables`
/// and `precision` must outlive it.
class RoundedSquares {
  using Matrix = reference::Matrix;
  using Vector = reference::Vector;

 public:
  RoundedSquares(const reference::Head& tables, const Precision& precision, Matrix initial_state,
                 bool has_delta_rule);

  void add_token(const StateUpdate& update);

  // After the token that was added last. `q` is rotated and scaled.
  Vector output_allowance(const Vector& q) const;
  Matrix state_allowance() const;

 private:
  void add_delta_errors(const StateUpdate& update, const Vector& key_squares);

  const reference::Head& tables_;
  const Precision& precision_;
  bool has_delta_rule_;
  double least_;
  Index tokens_ = 0;
  Matrix state_;
  Matrix terms_;   ///< The squares of the terms of the state.
  Matrix gram_;    ///< Between a query and itself, it gives Σ score² ‖u‖².
  Vector values_;  ///< 1 + Σ u²
  /// The covariance of the errors in the state's rows, which the delta rule erases as it does all.
  Matrix errors_;
};

}  // namespace retain::detail
