#include "check/diagnosis/rounded_squares.hpp"

#include <algorithm>
#include <utility>

namespace retain::detail {
namespace {

/// A chunkwise delta rule corrects no error before its chunk ends, which is usually after 64
/// tokens.
constexpr double kKeptWithinChunk = 1 - 1.0 / 64;
/// Subnormals are slow, and are nothing beside the square of any float32.
constexpr double kNegligibleSquare = 1e-150;
constexpr Index kTokensBetweenFlushes = 16;

}  // namespace

using reference::Matrix;
using reference::Vector;

RoundedSquares::RoundedSquares(const reference::Head& tables, const Precision& precision,
                               Matrix initial_state, bool has_delta_rule)
    : tables_(tables),
      precision_(precision),
      has_delta_rule_(has_delta_rule),
      least_(precision.tiny() * precision.tiny()),
      state_(std::move(initial_state)),
      terms_(state_.cwiseAbs2()),
      gram_(Matrix::Zero(state_.rows(), state_.rows())),
      values_(Vector::Ones(state_.cols())) {
  if (has_delta_rule) errors_ = terms_.rowwise().sum().asDiagonal();
}

void RoundedSquares::add_token(const StateUpdate& update) {
  const auto& [lambda, k, u, offered, erasure, predicts_early] = update;
  const Vector key_squares = tables_.pair_squares(k).array() + least_;
  // Where the prediction cancels v, u is still as uncertain as they are.
  Vector value_squares = u.cwiseAbs2().cwiseMax(offered.cwiseAbs2());
  // An early prediction carries the roundings of terms that a steep gate then wipes.
  if (predicts_early) {
    value_squares = value_squares.cwiseMax(erasure * erasure * (terms_.transpose() * key_squares));
  }
  const double energy = value_squares.sum();
  const double kept = has_delta_rule_ ? kKeptWithinChunk : 1;
  if (has_delta_rule_) add_delta_errors(update, key_squares);
  for (Index i = 0; i < k.size(); ++i) {
    state_.row(i) = lambda[i] * state_.row(i) + k[i] * u.transpose();
    terms_.row(i) =
        kept * lambda[i] * lambda[i] * terms_.row(i) + key_squares[i] * value_squares.transpose();
    gram_.row(i) = kept * lambda[i] * gram_.row(i).cwiseProduct(lambda.transpose()) +
                   energy * k[i] * k.transpose();
  }
  values_ += value_squares;
  if (++tokens_ % kTokensBetweenFlushes != 0) return;
  for (Matrix* squares : {&terms_, &gram_, &errors_}) {
    *squares = (squares->array().abs() < kNegligibleSquare).select(0, *squares);
  }
}

/// E ← A E Aᵀ + the new roundings, with A = diag(λ) − β k kᵀ diag(seen).
void RoundedSquares::add_delta_errors(const StateUpdate& update, const Vector& key_squares) {
  const auto& [lambda, k, u, offered, erasure, predicts_early] = update;
  const Vector seen = predicts_early ? Vector(Vector::Ones(k.size())) : lambda;
  const Vector reading_key = seen.cwiseProduct(k);
  Vector along(k.size());
  double from_errors = 0;
  double from_state = 0;
  for (Index i = 0; i < k.size(); ++i) {
    const double read = errors_.row(i).dot(reading_key);
    along[i] = erasure * lambda[i] * read;
    from_errors += reading_key[i] * read;
    from_state += key_squares[i] * seen[i] * seen[i] * state_.row(i).squaredNorm();
  }
  const double written = u.squaredNorm();
  const double in_u =
      offered.squaredNorm() + written + erasure * erasure * (from_errors + 2 * from_state);
  for (Index i = 0; i < k.size(); ++i) {
    errors_.row(i) = lambda[i] * errors_.row(i).cwiseProduct(lambda.transpose()) -
                     k[i] * along.transpose() + (in_u * k[i] - along[i]) * k.transpose();
    errors_(i, i) += key_squares[i] * written;
  }
}

Vector RoundedSquares::output_allowance(const Vector& q) const {
  const Vector query_squares = tables_.pair_squares(q).array() + least_;
  Vector from_keys = Vector::Zero(state_.cols());
  Vector from_query = Vector::Constant(state_.cols(), least_ * query_squares.sum());
  Vector output = Vector::Zero(state_.cols());
  double from_scores = 0;
  for (Index i = 0; i < q.size(); ++i) {
    from_keys += query_squares[i] * terms_.row(i).transpose();
    from_query += query_squares[i] * state_.row(i).transpose().cwiseAbs2();
    output += q[i] * state_.row(i).transpose();
    from_scores += q[i] * gram_.row(i).dot(q);
    if (has_delta_rule_) from_scores += q[i] * errors_.row(i).dot(q);
  }
  // The scores' share is known only for the whole row, and is spread as the keys' is.
  const double share = from_keys.sum() > 0 ? std::max(0.0, from_scores) / from_keys.sum() : 0;
  const Vector sum = from_query + (1 + share) * from_keys + output.cwiseAbs2() + least_ * values_;
  return precision_.unit(tokens_ - 1) / 2 * sum.cwiseSqrt();
}

Matrix RoundedSquares::state_allowance() const {
  Matrix sum = 2 * (terms_ + state_.cwiseAbs2()).array() + least_ * real(tokens_);
  for (Index i = 0; i < errors_.rows(); ++i) {
    sum.row(i) += std::max(0.0, errors_(i, i)) / values_.sum() * values_.transpose();
  }
  return precision_.unit(tokens_ - 1) / 2 * sum.cwiseSqrt();
}

}  // namespace retain::detail
