#include "reference/retention.hpp"

#include <Eigen/Core>
#include <cmath>
#include <utility>

#include "core/spec.hpp"

namespace retain::reference {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Vector = Eigen::VectorXd;

template <class T>
double element(const View& view, Index offset) {
  return static_cast<float>(static_cast<const T*>(view.data)[offset]);
}

Vector token_of(const View& view, Index head, Index token) {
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

  /// R(steps·θ) x
  Vector rotate(Vector x, std::uint64_t steps) const {
    for (Index i = 0; i < pairs_; ++i) {
      const double phase = Angle{spec_.theta[head_ * pairs_ + i].units * steps}.radians();
      const auto [a, b] = channels(i);
      const double turned_a = x[a] * std::cos(phase) - x[b] * std::sin(phase);
      x[b] = x[b] * std::cos(phase) + x[a] * std::sin(phase);
      x[a] = turned_a;
    }
    return x;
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

}  // namespace

Result retention(const Spec& spec, const Inputs& inputs) {
  const Spec resolved = detail::resolve(spec);
  const auto [heads, tokens, key_dim] = inputs.q.extents;
  const Index value_dim = spec.shape.value_dim;
  Result result = {.output = std::vector<double>(heads * tokens * value_dim),
                   .matrix = {inputs.initial_matrix.begin(), inputs.initial_matrix.end()}};
  result.matrix.resize(heads * key_dim * value_dim);

  for (Index h = 0; h < heads; ++h) {
    const Head head(resolved, h);
    const Vector lambda = head.decay();
    Eigen::Map<Matrix> state(result.matrix.data() + h * key_dim * value_dim, key_dim, value_dim);
    Eigen::Map<Matrix> output(result.output.data() + h * tokens * value_dim, tokens, value_dim);
    Eigen::ArrayXd energy = state.rowwise().squaredNorm();
    for (Index m = 0; m < tokens; ++m) {
      const Vector q = head.rotate(token_of(inputs.q, h, m), inputs.position + m);
      const Vector k = head.rotate(token_of(inputs.k, head.kv_head(), m), inputs.position + m);
      const Vector v = token_of(inputs.v, head.kv_head(), m);
      state = lambda.asDiagonal() * state + k.lazyProduct(v.transpose());
      output.row(m) = *resolved.scale * q.transpose() * state;
      energy = lambda.array().square() * energy + k.array().square() * v.squaredNorm();
      result.output_energy += ((*resolved.scale * q).array().square() * energy).sum();
    }
    result.matrix_energy += energy.sum();
  }
  return result;
}

std::vector<double> scores(const Spec& spec, const View& q, const View& k) {
  const Spec resolved = detail::resolve(spec);
  const Index tokens = q.extents.tokens;
  std::vector<double> result(spec.shape.heads * tokens * tokens);
  for (Index h = 0; h < spec.shape.heads; ++h) {
    const Head head(resolved, h);
    const Vector lambda = head.decay();
    Eigen::Map<Matrix> score(result.data() + h * tokens * tokens, tokens, tokens);
    for (Index m = 0; m < tokens; ++m) {
      for (Index n = 0; n <= m; ++n) {
        const Vector decay = lambda.array().pow(static_cast<double>(m - n));
        const Vector query = head.rotate(token_of(q, h, m), m - n).cwiseProduct(decay);
        score(m, n) = *resolved.scale * query.dot(token_of(k, head.kv_head(), n));
      }
    }
  }
  return result;
}

}  // namespace retain::reference
