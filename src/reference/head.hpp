// What the reference operators share: tokens as float64 vectors, and one head's tables.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <utility>

#include "retain/spec.hpp"
#include "retain/view.hpp"

namespace retain::reference {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Vector = Eigen::VectorXd;

template <class T>
double element(const View& view, Index offset) {
  return static_cast<float>(static_cast<const T*>(view.data)[offset]);
}

inline Vector token_of(const View& view, Index head, Index token) {
  const auto read = view.dtype == DType::f32    ? element<float>
                    : view.dtype == DType::bf16 ? element<BFloat16>
                                                : element<Float16>;
  Vector x(view.extents.channels);
  for (Index c = 0; c < x.size(); ++c) {
    x[c] = read(view,
                head * view.strides.head + token * view.strides.token + c * view.strides.channel);
  }
  return x;
}

/// One head's view of a resolved spec.
class Head {
 public:
  Head(const Spec& spec, Index head) : spec_(spec), head_(head), pairs_(spec.shape.key_dim / 2) {}

  Index kv_head() const { return head_ * *spec_.shape.kv_heads / spec_.shape.heads; }
  /// This head's row of an input that may have fewer heads.
  Vector input(const View& view, Index token) const {
    return token_of(view, head_ * view.extents.heads / spec_.shape.heads, token);
  }

  /// R(steps·θ) x
  Vector rotate(const Vector& x, std::uint64_t steps) const {
    return rotate_by(x, [steps](Angle theta) { return Angle{theta.units * steps}.radians(); });
  }

  /// Turns each pair by `phase_of(θ)` radians.
  template <class PhaseOf>
  Vector rotate_by(Vector x, const PhaseOf& phase_of) const {
    for (Index i = 0; i < pairs_; ++i) {
      const double phase = phase_of(spec_.theta[head_ * pairs_ + i]);
      const auto [a, b] = channels(i);
      const double turned_a = x[a] * std::cos(phase) - x[b] * std::sin(phase);
      x[b] = x[b] * std::cos(phase) + x[a] * std::sin(phase);
      x[a] = turned_a;
    }
    return x;
  }

  /// The squares of x, averaged within each pair that turns, since its channels share their errors.
  Vector pair_squares(const Vector& x) const {
    Vector squares = x.cwiseAbs2();
    for (Index i = 0; i < pairs_; ++i) {
      if (spec_.theta[head_ * pairs_ + i].units == 0) continue;
      const auto [a, b] = channels(i);
      squares[a] = squares[b] = (squares[a] + squares[b]) / 2;
    }
    return squares;
  }

  /// λ of each channel.
  Vector decay() const {
    Vector lambda(2 * pairs_);
    for (Index i = 0; i < pairs_; ++i) {
      const auto [a, b] = channels(i);
      lambda[a] = lambda[b] = std::exp(spec_.log_decay[head_ * pairs_ + i]);
    }
    return lambda;
  }

 private:
  std::pair<Index, Index> channels(Index pair) const {
    const Index turning = *spec_.shape.rotary_dim / 2;
    if (spec_.layout == PairLayout::half && pair < turning) return {pair, pair + turning};
    return {2 * pair, 2 * pair + 1};
  }

  const Spec& spec_;
  Index head_;
  Index pairs_;
};

}  // namespace retain::reference
