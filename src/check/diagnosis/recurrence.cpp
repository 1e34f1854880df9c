#include "check/diagnosis/recurrence.hpp"

#include <algorithm>
#include <cmath>

namespace retain::detail {
namespace {

/// A smaller decay is taken for 0, before its products get subnormal and slow.
constexpr double kLeastDecay = 1e-60;
/// How often a variant that has no chunks is folded.
constexpr Index kUsualFold = 16;

Index fold_length(const Variant& variant) {
  return variant.state ? 1 : variant.chunk > 0 ? variant.chunk : kUsualFold;
}

/// Whether some terms stay larger than the decay would leave them, and their roundings with them.
bool outlasts_its_decay(const Variant& variant) {
  return variant.fold_steps || variant.reads_carried_undecayed || variant.folds_keys_undecayed ||
         variant.gate.use == GateRule::Use::on_values ||
         variant.prediction == Prediction::carried_undecayed;
}

}  // namespace

using reference::Matrix;
using reference::Vector;

Recurrence::Recurrence(const Case& inputs, const Variant& variant, Index lane,
                       const Precision* precision)
    : case_(inputs),
      variant_(variant),
      precision_(precision),
      operands_(inputs, variant, lane),
      table_decay_(operands_.tables().decay()),
      carried_(operands_.initial_state()),
      row_decay_(Vector::Ones(carried_.rows())),
      column_decay_(Vector::Ones(carried_.cols())),
      keys_(fold_length(variant), carried_.rows()),
      decayed_keys_(keys_.rows(), keys_.cols()),
      writes_(keys_.rows(), carried_.cols()) {
  if (variant.prediction == Prediction::chunk_first_order) first_order_writes_.resizeLike(writes_);
  if (precision != nullptr) {
    squares_.emplace(operands_.tables(), *precision, carried_, inputs.spec.delta_rule);
  }
}

Recurrence::Row Recurrence::advance() {
  if (pending_ == keys_.rows() || (token_ > 0 && operands_.chunk_start(token_) == token_)) fold();
  if (variant_.forgets_at == token_) {
    fold();
    carried_.setZero();
  }
  const Vector q = operands_.query(token_);
  const ValueRule::Use use = variant_.values.use;
  const Vector v = use == ValueRule::Use::writes_x ? ruled_value() : operands_.value(token_);
  const bool predicts_early = variant_.prediction == Prediction::before_decay;
  StateUpdate update = {next_decay(), operands_.key(token_), v, v, 0, predicts_early};
  const bool reads_early = variant_.hides_own_token && variant_.lag.steps < 0;

  Row row;
  if (reads_early) row.values = read_output(q);
  if (case_.beta && predicts_early) apply_delta_rule(update);
  if (!variant_.gate.follows_write) decay(update.lambda);
  if (case_.beta && !predicts_early) apply_delta_rule(update);
  if (variant_.hides_own_token && !reads_early) row.values = read_output(q);
  keys_.row(pending_) = decayed_keys_.row(pending_) = update.k;
  writes_.row(pending_++) = update.u;
  if (variant_.gate.follows_write) decay(update.lambda);
  if (variant_.state) fold();
  if (!variant_.hides_own_token) row.values = read_output(q);

  if (squares_) {
    if (outlasts_its_decay(variant_)) update.lambda.setOnes();
    squares_->add_token(update);
    row.allowed = squares_->output_allowance(q);
  }
  if (use == ValueRule::Use::adds_v || use == ValueRule::Use::adds_x) {
    const Vector added = ruled_value();
    row.values += added;
    if (squares_) {
      row.allowed = (row.allowed.cwiseAbs2() + (precision_->unit(token_) / 2 * added).cwiseAbs2())
                        .cwiseSqrt();
    }
  }
  if (variant_.normaliser == Normaliser::root_mean_square) {
    const double size = std::sqrt(row.values.array().square().mean() + variant_.norm_epsilon);
    row.values /= size;
    row.allowed /= size;
  }
  ++token_;
  return row;
}

std::optional<Index> Recurrence::source_of(Index token, const Delay& delay) const {
  const Index tokens = case_.tokens();
  const Index source = token - delay.tokens;
  if (delay.edge == Delay::Edge::other_end) return (source + tokens) % tokens;
  if (delay.edge == Delay::Edge::nearest) return std::clamp<Index>(source, 0, tokens - 1);
  return source >= 0 && source < tokens ? std::optional(source) : std::nullopt;
}

/// What the variant's ValueRule makes of this token's v.
Vector Recurrence::ruled_value() const {
  double factor = variant_.values.factors[operands_.head()];
  if (variant_.values.use != ValueRule::Use::adds_v) {
    const double g = operands_.row_of(*case_.g, token_)[0];
    factor = g < 0 ? factor / -g : 0;
  }
  return factor * operands_.value(token_);
}

/// The logarithm that the variant hands to its kernel.
Vector Recurrence::stated_gate(Index token) const {
  const GateRule& rule = variant_.gate;
  const double factor = rule.factors.empty() ? 1 : rule.factors[operands_.head()];
  const std::optional<Index> source = source_of(token, rule.delay);
  if (!source || factor == 0) return Vector::Zero(case_.spec.gate_dim());
  Vector g = rule.use == GateRule::Use::first_head ? operands_.row_of_first_head(*case_.g, *source)
                                                   : operands_.row_of(*case_.g, *source);
  g = factor * g.cwiseMax(rule.least);
  if (rule.use == GateRule::Use::exponential_twice) g = g.array().exp();
  if (rule.use == GateRule::Use::first_channel) g.setConstant(double{g[0]});
  if (rule.use == GateRule::Use::mean) g.setConstant(g.mean());
  round_all(rule.logarithms, g);
  return g;
}

/// The step that the variant's running sum takes at this token.
Vector Recurrence::summed_gate() {
  const GateRule& rule = variant_.gate;
  const bool starts_chunk = operands_.chunk_start(token_) == token_;
  Vector g = stated_gate(token_);
  if (starts_chunk) gate_sum_ = Vector::Zero(g.size());
  Vector before = gate_sum_;
  gate_sum_ += g;
  if (rule.sum == GateRule::Sum::twice) return gate_sum_;
  if (rule.sum == GateRule::Sum::missing && !starts_chunk) return g - stated_gate(token_ - 1);
  if (rule.sum == GateRule::Sum::exclusive) {
    return starts_chunk ? Vector(Vector::Zero(g.size())) : stated_gate(token_ - 1);
  }
  if (!rule.sums) return g;
  Vector after = gate_sum_;
  round_all(rule.sums, before);
  round_all(rule.sums, after);
  if (rule.rounds_each_addition) gate_sum_ = after;
  return after - before;
}

Vector Recurrence::next_decay() {
  if (!case_.g) return table_decay_;
  Vector factors = summed_gate();
  if (variant_.gate.use != GateRule::Use::factor) {
    for (double& value : factors) value = std::exp(value);
  }
  for (double& value : factors) value = std::abs(value) < kLeastDecay ? 0 : value;
  round_all(variant_.gate.decays, factors);
  if (factors.size() == 1) return table_decay_ * factors[0];
  return table_decay_.cwiseProduct(factors);
}

void Recurrence::decay(const Vector& lambda) {
  const bool on_values = variant_.gate.use == GateRule::Use::on_values;
  Matrix& rows = on_values ? writes_ : decayed_keys_;
  for (Index n = 0; n < pending_; ++n) rows.row(n).array() *= lambda.transpose().array();
  (on_values ? column_decay_ : row_decay_).array() *= lambda.array();
}

Vector Recurrence::read_carried(const Vector& x, bool is_decayed) const {
  const Vector weights = is_decayed ? x.cwiseProduct(row_decay_) : x;
  return (carried_.transpose() * weights).cwiseProduct(column_decay_);
}

Vector Recurrence::read_chunk(const Vector& x, bool is_decayed) const {
  const Vector scores = (is_decayed ? decayed_keys_ : keys_).topRows(pending_) * x;
  return writes_.topRows(pending_).transpose() * scores;
}

Vector Recurrence::read_output(const Vector& q) const {
  return read_carried(q, !variant_.reads_carried_undecayed) + read_chunk(q);
}

Vector Recurrence::predict(const Vector& k) const {
  const Prediction kind = variant_.prediction;
  if (kind == Prediction::chunk_first_order) {
    const Vector scores = decayed_keys_.topRows(pending_) * k;
    return read_carried(k) + first_order_writes_.topRows(pending_).transpose() * scores;
  }
  const double of_chunk = kind == Prediction::chunk_missing   ? 0
                          : kind == Prediction::chunk_negated ? -1
                                                              : 1;
  return read_carried(k, kind != Prediction::carried_undecayed) +
         of_chunk * read_chunk(k, kind != Prediction::chunk_undecayed);
}

void Recurrence::apply_delta_rule(StateUpdate& update) {
  const BetaUse use = variant_.beta;
  const std::optional<Index> source = source_of(token_, variant_.beta_delay);
  double beta = source ? operands_.row_of(*case_.beta, *source)[0] : 0;
  if (use == BetaUse::ignored) beta = 1;
  if (use == BetaUse::squared) beta *= beta;
  if (use == BetaUse::sigmoid) beta = 1 / (1 + std::exp(-beta));
  if (use == BetaUse::doubled) beta *= 2;
  if (use == BetaUse::halved) beta /= 2;
  if (use != BetaUse::on_prediction) update.offered *= beta;
  update.erasure = use == BetaUse::on_value ? 1 : beta;
  if (variant_.prediction == Prediction::missing) update.erasure = 0;
  if (variant_.prediction == Prediction::negated) update.erasure *= -1;
  update.u = update.offered - update.erasure * predict(update.k);
  if (variant_.prediction != Prediction::chunk_first_order) return;
  first_order_writes_.row(pending_) = update.offered - update.erasure * read_carried(update.k);
}

Matrix Recurrence::state() const {
  Matrix state = carried_;
  const Matrix& keys = variant_.folds_keys_undecayed ? keys_ : decayed_keys_;
  for (Index i = 0; i < state.rows(); ++i) {
    const double kept = variant_.chunks_kept ? 0 : variant_.fold_steps == 0 ? 1 : row_decay_[i];
    state.row(i).array() *= kept * column_decay_.transpose().array();
    for (Index n = 0; n < pending_; ++n) state.row(i) += keys(n, i) * writes_.row(n);
  }
  return state;
}

void Recurrence::fold() {
  carried_ = state();
  if (variant_.chunks_kept == 0) carried_.setZero();
  round_all(variant_.state, carried_);
  if (variant_.gate.sum != GateRule::Sum::never_reset) row_decay_.setOnes();
  column_decay_.setOnes();
  pending_ = 0;
}

}  // namespace retain::detail
