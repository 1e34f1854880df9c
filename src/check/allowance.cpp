#include "check/allowance.hpp"

#include <algorithm>
#include <cmath>

#include "check/diagnosis/imitation.hpp"
#include "reference/head.hpp"

namespace retain::detail {
namespace {

/// Some fifty roundings, each of 0.42 of the largest on average, add up to this many.
constexpr double kRoundingsInUnit = 3;
constexpr double kLeastNormalFloat16 = 0x1p-14;
/// A row between the sampled ones takes the most of this many on either side.
constexpr Index kNeighbours = 32;

/// Runs one head of retention, and beside it the squares of all that a kernel rounds.
class RoundedSquares {
  using Matrix = reference::Matrix;
  using Vector = reference::Vector;

 public:
  RoundedSquares(const Case& inputs, Index lane, const Precision& precision)
      : case_(inputs),
        precision_(precision),
        stream_(lane / inputs.spec.shape.heads),
        head_(lane % inputs.spec.shape.heads),
        tables_(inputs.spec, head_),
        lambda_(tables_.decay()),
        least_(precision.tiny() * precision.tiny()),
        state_(Matrix::Zero(inputs.spec.shape.key_dim, inputs.spec.shape.value_dim)),
        gram_(Matrix::Zero(state_.rows(), state_.rows())),
        values_(Vector::Ones(state_.cols())) {
    if (!inputs.initial_state.empty()) {
      std::copy_n(&inputs.initial_matrix(stream_)[head_ * state_.size()], state_.size(),
                  state_.data());
    }
    terms_ = state_.cwiseAbs2();
  }

  void add_token(Index m) {
    const Vector k = tables_.rotate(read(case_.k, tables_.kv_head(), m), case_.position + m);
    const Vector v = read(case_.v, tables_.kv_head(), m);
    const Vector key_squares = tables_.pair_squares(k).array() + least_;
    const Vector value_squares = v.cwiseAbs2();
    const double energy = value_squares.sum();
    for (Index i = 0; i < k.size(); ++i) {
      state_.row(i) = lambda_[i] * state_.row(i) + k[i] * v.transpose();
      terms_.row(i) =
          lambda_[i] * lambda_[i] * terms_.row(i) + key_squares[i] * value_squares.transpose();
      gram_.row(i) = lambda_[i] * gram_.row(i).cwiseProduct(lambda_.transpose()) +
                     energy * k[i] * k.transpose();
    }
    values_ += value_squares;
  }

  /// Of the token that was added last.
  Vector output_allowance(Index m) const {
    const Vector q =
        *case_.spec.scale * tables_.rotate(read(case_.q, head_, m), case_.position + m);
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
    }
    // The scores' share is known only for the whole row, and is spread as the keys' is.
    const double share = from_keys.sum() > 0 ? std::max(0.0, from_scores) / from_keys.sum() : 0;
    const Vector sum = from_query + (1 + share) * from_keys + output.cwiseAbs2() + least_ * values_;
    return precision_.unit(m) / 2 * sum.cwiseSqrt();
  }

  Matrix state_allowance() const {
    const Matrix sum = 2 * (terms_ + state_.cwiseAbs2()).array() + least_ * real(case_.tokens());
    return precision_.unit(case_.tokens() - 1) / 2 * sum.cwiseSqrt();
  }

 private:
  Vector read(const Tensor& tensor, Index head, Index token) const {
    return reference::token_of(Case::view(tensor, stream_), head, token);
  }

  const Case& case_;
  const Precision& precision_;
  Index stream_;
  Index head_;
  reference::Head tables_;
  Vector lambda_;
  double least_;
  Matrix state_;
  Matrix terms_;   ///< The squares of the terms of the state.
  Matrix gram_;    ///< Between a query and itself, it gives Σ score² ‖v‖².
  Vector values_;  ///< 1 + Σ v²
};

void allow_for_retention(const Case& inputs, Index lane, const Precision& precision,
                         std::span<double> allowed) {
  RoundedSquares squares(inputs, lane, precision);
  for (Index m = 0; m < inputs.tokens(); ++m) {
    squares.add_token(m);
    std::ranges::copy(squares.output_allowance(m), &allowed[m * inputs.spec.shape.value_dim]);
  }
}

void allow_for_attention(const Case& inputs, Index lane, const std::vector<Index>& rows,
                         const Precision& precision, std::span<const double> output,
                         std::span<double> allowed) {
  const Index channels = inputs.spec.shape.value_dim;
  const Variant right = Variant::right(inputs);
  Imitation imitation(inputs, right, lane);
  for (const Index m : rows) {
    std::ranges::copy(imitation.row(m, precision).allowed, &allowed[m * channels]);
  }
  for (Index next = 1; next < std::ssize(rows); ++next) {
    if (rows[next] == rows[next - 1] + 1) continue;
    const Index end = std::min(std::ssize(rows), next + kNeighbours);
    for (Index c = 0; c < channels; ++c) {
      double most = 0;
      for (Index i = std::max<Index>(0, next - kNeighbours); i < end; ++i) {
        most = std::max(most, allowed[rows[i] * channels + c]);
      }
      for (Index m = rows[next - 1] + 1; m < rows[next]; ++m) {
        allowed[m * channels + c] = std::hypot(most, precision.unit(m) * output[m * channels + c]);
      }
    }
  }
}

}  // namespace

double rounding_of(DType type) {
  return type == DType::bf16 ? 0x1p-8 : type == DType::f16 ? 0x1p-11 : kFloat32Rounding;
}

Precision::Precision(const Case& inputs, DType result) {
  for (const DType type : {*inputs.q.dtype(), *inputs.k.dtype(), *inputs.v.dtype(), result}) {
    if (rounding_of(type) > rounding_of(type_)) type_ = type;
    if (type == DType::f16) tiny_ = kLeastNormalFloat16;
  }
  unit_ = std::max(kFloat32Tolerance, kRoundingsInUnit * rounding_of(type_));
  if (inputs.turns()) first_phase_ = static_cast<double>(inputs.position);
  for (const Angle theta : inputs.spec.theta) {
    fastest_turn_ = std::max(fastest_turn_, std::abs(theta.radians()));
  }
  if (!inputs.attention) memory_ = memory_length(inputs);
}

double Precision::unit(Index token) const {
  const double steps = real(token + 1);
  const double phase = fastest_turn_ * std::min(first_phase_ + steps, kTokensAtFloat32Tolerance);
  return std::max(unit_, kFloat32Rounding * std::max(phase, std::min(steps, memory_)));
}

Precision Precision::loosened_to(double unit) const {
  Precision loose = *this;
  loose.unit_ = std::max(unit_, unit);
  return loose;
}

std::vector<double> output_allowance(const Case& inputs, const Truth& truth,
                                     const std::vector<double>& output,
                                     const Precision& precision) {
  std::vector<double> allowed(output.size());
  const Index size = inputs.tokens() * inputs.spec.shape.value_dim;
  for (Index lane = 0; lane * size < std::ssize(allowed); ++lane) {
    const std::span<double> part = std::span(allowed).subspan(lane * size, size);
    if (inputs.attention) {
      allow_for_attention(inputs, lane, truth.rows(), precision,
                          std::span(output).subspan(lane * size, size), part);
    } else {
      allow_for_retention(inputs, lane, precision, part);
    }
  }
  return allowed;
}

std::vector<double> state_allowance(const Case& inputs, const Precision& precision) {
  std::vector<double> allowed;
  for (Index lane = 0; lane < inputs.streams() * inputs.spec.shape.heads; ++lane) {
    RoundedSquares squares(inputs, lane, precision);
    for (Index m = 0; m < inputs.tokens(); ++m) squares.add_token(m);
    const reference::Matrix head = squares.state_allowance();
    allowed.insert(allowed.end(), head.data(), head.data() + head.size());
  }
  return allowed;
}

}  // namespace retain::detail
