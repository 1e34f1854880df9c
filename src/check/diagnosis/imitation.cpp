#include "check/diagnosis/imitation.hpp"

#include <algorithm>

#include "check/decay_parts.hpp"
#include "check/diagnosis/recurrence.hpp"
#include "reference/attention.hpp"

namespace retain::detail {

using reference::Matrix;
using reference::Vector;

namespace {

constexpr double kLargestRowSum = 5e4;
/// Subnormals are slow, and are nothing beside any float32.
constexpr double kNegligible = 1e-200;

/// Where scores are far off, a weight may grow by e to this many times their errors.
constexpr double kStrayOfScore = 1.5;

/// How many times the squares of the sums usually exceed those of their terms, and 1 at least.
/// Terms that are alike are also rounded alike, so that their errors add up as they do.
double coherence(const Vector& sums, const Vector& term_squares) {
  Vector ratios =
      (term_squares.array() > 0).select(sums.array().square() / term_squares.array(), 0);
  std::nth_element(ratios.begin(), ratios.begin() + (ratios.size() - 1) / 2, ratios.end());
  return std::max(1.0, ratios[(ratios.size() - 1) / 2]);
}

}  // namespace

class Imitation::Work {
 public:
  Work(const Case& inputs, const Variant& variant, Index lane)
      : case_(inputs),
        variant_(variant),
        shape_(variant.spec.shape),
        operands_(inputs, variant, lane),
        head_(operands_.head()),
        tables_(operands_.tables()),
        lambda_(tables_.decay()),
        log_gamma_(log_gamma_of(variant.spec, head_)),
        lag_(lambda_.array().pow(variant.lag.steps)),
        keys_(inputs.tokens(), shape_.key_dim),
        values_(inputs.tokens(), shape_.value_dim),
        key_squares_(keys_.rows(), keys_.cols()),
        value_squares_(values_.rows(), values_.cols()),
        initial_(operands_.initial_state()) {
    if (variant.lag.is_gamma_alone) lag_.setConstant(std::exp(log_gamma_ * variant.lag.steps));
  }

  Matrix final_state() { return state_before(case_.tokens()); }

  Vector output(Index m) {
    if (variant_.state) return state_before(m + 1).transpose() * operands_.query(m);
    const Vector weights = scores(m);
    if (variant_.attention) return mix(m, log_softmax(weights).array().exp(), 1);
    const Vector sum = retained(m, weights);
    return sum / divisor(m, weights, sum);
  }

  /// The output, and how far rounding may move it.
  std::pair<Vector, Vector> row(Index m, const Precision& precision) {
    Vector terms;
    const Vector all = scores(m, &terms);
    // Those of q and k, and then the score's own.
    const Vector rounded = 2 * terms + all.cwiseAbs2();
    const double unit = precision.unit(m) / 2;
    const double least = precision.tiny() * precision.tiny();
    if (!variant_.attention) {
      const Vector sum = retained(m, all);
      Vector squares = mix(m, rounded.array() + least, 2);
      if (has_initial_state(m)) {
        squares += 2 * initial_.cwiseAbs2().transpose() * tables_.pair_squares(initial_query(m));
      }
      squares = coherence(sum, squares) * squares + sum.cwiseAbs2();
      if (variant_.normaliser == Normaliser::layer_norm) squares.array() += squares.mean();
      const double by = divisor(m, all, sum);
      return {sum / by, unit * (squares.array() / (by * by) + least).sqrt()};
    }
    const Vector logarithms = log_softmax(all);
    const Vector weights = logarithms.array().exp();
    const Vector sum = mix(m, weights, 1);
    const Vector errors = unit * rounded.cwiseSqrt();
    const Vector growth = kStrayOfScore * (errors.array() + errors.dot(weights));
    const Vector moves =
        (errors.array() * (logarithms + growth).array().min(0).exp()).min(1).square();
    const Vector from_weights = mix(m, weights.array().square() + least, 2);
    double alike = coherence(sum, from_weights);
    Vector squares = alike * unit * unit * from_weights;
    if (alike > 1) {
      // A part that all values share is the same under any scores, so only the rest counts there.
      const Vector tilt = weights.array() * (all.array() - all.dot(weights));
      alike = std::min(alike, coherence(mix(m, tilt, 1), spread(m, tilt.cwiseAbs2(), sum)));
    }
    squares += alike * spread(m, moves, sum);
    return {sum, (squares.array() + unit * unit * (sum.array().square() + least)).sqrt()};
  }

  /// Against the keys from first_seen(m) on, and then the kept ones before those. `terms` gets the
  /// squares of what was summed into each.
  Vector scores(Index m, Vector* terms = nullptr) {
    const Index first = first_seen(m);
    const Index reach =
        variant_.sees_own_chunk ? chunk_start(m) + variant_.chunk - 1 : m + variant_.later_keys;
    const Index last = std::min(case_.tokens() - 1, reach);
    load_through(last);
    const Lag& lag = variant_.lag;
    const bool is_biased = variant_.attention && !variant_.attention->alibi_slopes.empty();
    const double slope = is_biased ? variant_.attention->alibi_slopes[head_] : 0;
    Vector decayed = operands_.query(m).array() * lambda_.array().pow(real(m - last));
    const Index kept = kept_before(first);
    Vector result(last + 1 - first + kept);
    if (terms != nullptr) terms->resize(result.size());
    const auto note_terms = [&](Index place, Index n, double bias) {
      if (terms != nullptr)
        (*terms)[place] = key_squares_.row(n).dot(decayed.cwiseAbs2()) + bias * bias;
    };
    for (Index n = last; n >= first; --n) {
      const bool lags = n == m                ? lag.on_own_token
                        : n >= chunk_start(m) ? lag.on_own_chunk
                                              : lag.on_earlier_chunks;
      result[n - first] =
          lags ? keys_.row(n).dot(decayed.cwiseProduct(lag_)) : keys_.row(n).dot(decayed);
      result[n - first] -= slope * static_cast<double>(m - n);
      note_terms(n - first, n, slope * real(m - n));
      decayed.array() *= lambda_.array();
      if (variant_.fold_steps && n < chunk_start(m) && n == chunk_start(n)) {
        decayed.array() *= lambda_.array().pow(real(*variant_.fold_steps - variant_.chunk));
      }
      if (n % 16 == 0) decayed = (decayed.array().abs() < kNegligible).select(0, decayed);
    }
    if (variant_.hides_own_token) result[m - first] = 0;
    if (kept == 0) return result;
    const Index furthest = variant_.attention->keep + variant_.attention->block - 1;
    const Index stand = variant_.kept_shift && m > furthest ? furthest + *variant_.kept_shift : m;
    decayed = operands_.query(m, stand).array() * lambda_.array().pow(real(stand - kept + 1));
    for (Index n = kept - 1; n >= 0; --n, decayed.array() *= lambda_.array()) {
      result[last + 1 - first + n] = keys_.row(n).dot(decayed) - slope * real(stand - n);
      note_terms(last + 1 - first + n, n, slope * real(stand - n));
    }
    return result;
  }

 private:
  static double log_gamma_of(const Spec& spec, Index head) {
    const Index pairs = spec.shape.key_dim / 2;
    Spec one = {.shape = {1, spec.shape.key_dim, 1, 1, spec.shape.rotary_dim}};
    one.log_decay.assign(&spec.log_decay[head * pairs], &spec.log_decay[head * pairs] + pairs);
    return DecayParts(one).log_gamma[0];
  }

  static Vector log_softmax(const Vector& scores) {
    const Vector lowered = scores.array() - scores.maxCoeff();
    return lowered.array() - std::log(lowered.array().exp().sum());
  }

  /// Σ weight · v^power, over the keys of scores(m).
  Vector mix(Index m, const Vector& weights, int power) const {
    const Matrix& values = power == 1 ? values_ : value_squares_;
    const Index first = first_seen(m);
    const Index kept = kept_before(first);
    const Index recent = weights.size() - kept;
    Vector sum = values.middleRows(first, recent).transpose() * weights.head(recent);
    for (Index n = 0; n < kept; ++n) sum += weights[recent + n] * values.row(n).transpose();
    return sum;
  }

  /// Σ weight · (v − centre)²
  Vector spread(Index m, const Vector& weights, const Vector& centre) const {
    const Vector sum = mix(m, weights, 2) - 2 * centre.cwiseProduct(mix(m, weights, 1)) +
                       weights.sum() * centre.cwiseAbs2();
    return sum.cwiseMax(0);
  }

  bool has_initial_state(Index m) const {
    return !case_.initial_state.empty() && first_seen(m) == 0;
  }

  Vector initial_query(Index m) const {
    Vector power = lambda_.array().pow(static_cast<double>(m + 1));
    if (variant_.lag.on_initial_state) power.array() *= lag_.array();
    return operands_.query(m).cwiseProduct(power);
  }

  /// Retention's output before any divisor.
  Vector retained(Index m, const Vector& scores) const {
    Vector sum = mix(m, scores, 1);
    if (has_initial_state(m)) sum += initial_.transpose() * initial_query(m);
    if (variant_.normaliser == Normaliser::layer_norm) sum.array() -= sum.mean();
    return sum;
  }

  Index chunk_start(Index token) const { return operands_.chunk_start(token); }

  Index first_seen(Index m) const {
    if (variant_.attention && !variant_.chunks_kept) {
      const std::uint64_t lookback = reference::lookback(*variant_.attention, case_.position + m);
      return m - static_cast<Index>(std::min<std::uint64_t>(m, lookback));
    }
    if (variant_.forgets_at && m >= *variant_.forgets_at) return *variant_.forgets_at;
    if (!variant_.chunks_kept) return 0;
    return std::max<Index>(0, chunk_start(m) - *variant_.chunks_kept * variant_.chunk);
  }

  Index kept_before(Index first) const {
    return variant_.attention && !variant_.chunks_kept ? std::min(variant_.attention->keep, first)
                                                       : 0;
  }

  void load_through(Index last) {
    for (; loaded_ <= last; ++loaded_) {
      keys_.row(loaded_) = operands_.key(loaded_);
      values_.row(loaded_) = operands_.value(loaded_);
      key_squares_.row(loaded_) = tables_.pair_squares(keys_.row(loaded_));
      value_squares_.row(loaded_) = values_.row(loaded_).cwiseAbs2();
    }
  }

  /// S after the tokens before `end`.
  const Matrix& state_before(Index end) {
    load_through(end - 1);
    if (end < folded_ || folded_ == 0) {
      state_ = initial_;
      folded_ = 0;
    }
    for (; folded_ < end; ++folded_) {
      Matrix update = keys_.row(folded_).transpose().lazyProduct(values_.row(folded_));
      state_ = lambda_.asDiagonal() * state_;
      round_all(variant_.products, update);
      round_all(variant_.products, state_);
      state_ += update;
      round_all(variant_.state, state_);
    }
    return state_;
  }

  double divisor(Index m, const Vector& scores, const Vector& sum) {
    const double root = std::sqrt(decay_sum(log_gamma_, m));
    switch (variant_.normaliser) {
      case Normaliser::none:
        return 1;
      case Normaliser::root_sum:
        return root;
      case Normaliser::sum:
        return root * root;
      case Normaliser::absolute_scores:
        return std::clamp(scores.lpNorm<1>(), root, kLargestRowSum * root);
      case Normaliser::signed_scores:
        return std::max(std::abs(scores.sum()), root);
      case Normaliser::chunkwise: {
        const Index j = m - chunk_start(m);
        const double carried = state_before(m - j).cwiseAbs().colwise().sum().maxCoeff() *
                               std::abs(*variant_.spec.scale) /
                               decay_sum(log_gamma_, variant_.chunk - 1);
        const Index earlier = std::max<Index>(0, chunk_start(m) - first_seen(m));
        return std::max(scores.tail(scores.size() - earlier).lpNorm<1>(),
                        std::sqrt(decay_sum(log_gamma_, j)) * std::max(1.0, carried));
      }
      case Normaliser::root_mean_square:
      case Normaliser::layer_norm:
        break;
    }
    return std::sqrt(sum.array().square().mean() + variant_.norm_epsilon);
  }

  const Case& case_;
  const Variant& variant_;
  const Shape& shape_;
  Operands operands_;
  Index head_;
  const reference::Head& tables_;
  Vector lambda_;
  double log_gamma_;
  Vector lag_;  ///< What a lagging term is multiplied by, for each channel.
  Matrix keys_;
  Matrix values_;
  Matrix key_squares_;
  Matrix value_squares_;
  Index loaded_ = 0;
  Matrix initial_;
  Matrix state_;
  Index folded_ = 0;
};

Imitation::Imitation(const Case& inputs, const Variant& variant, Index lane)
    : case_(inputs), variant_(variant), lane_(lane) {
  if (!has_gates(inputs.spec)) work_ = std::make_unique<Work>(inputs, variant, lane);
}
Imitation::~Imitation() = default;

std::vector<double> Imitation::output(Index token) {
  if (!work_) return recur(token, nullptr).values;
  const Vector output = work_->output(token);
  return {output.begin(), output.end()};
}

Imitation::Row Imitation::row(Index token, const Precision& precision) {
  if (!work_) return recur(token, &precision);
  const auto [values, allowed] = work_->row(token, precision);
  return {{values.begin(), values.end()}, {allowed.begin(), allowed.end()}};
}

std::vector<double> Imitation::final_state() {
  if (!work_) recur(case_.tokens() - 1, nullptr);
  const Matrix state = work_ ? work_->final_state() : recurrence_->state();
  return {state.data(), state.data() + state.size()};
}

const Imitation::Row& Imitation::recur(Index token, const Precision* precision) {
  if (!recurrence_ || precision != precision_) {
    recurrence_ = std::make_unique<Recurrence>(case_, variant_, lane_, precision);
    precision_ = precision;
    rows_.clear();
  }
  while (std::ssize(rows_) <= token) {
    const auto [values, allowed] = recurrence_->advance();
    rows_.push_back({{values.begin(), values.end()}, {allowed.begin(), allowed.end()}});
  }
  return rows_[token];
}

double Imitation::largest_score(Index token) { return work_->scores(token).maxCoeff(); }

}  // namespace retain::detail
