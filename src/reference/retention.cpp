#include "reference/retention.hpp"

#include "ops/spec.hpp"
#include "reference/head.hpp"

namespace retain::reference {

Result retention(const Spec& spec, const Inputs& inputs) {
  const Spec resolved = detail::resolve(spec);
  const Index heads = spec.shape.heads;
  const Index tokens = inputs.q.extents.tokens;
  const Index key_dim = spec.shape.key_dim;
  const Index value_dim = spec.shape.value_dim;
  Result result = {.output = std::vector<double>(heads * tokens * value_dim),
                   .matrix = {inputs.initial_matrix.begin(), inputs.initial_matrix.end()}};
  result.matrix.resize(heads * key_dim * value_dim);

  for (Index h = 0; h < heads; ++h) {
    const Head head(resolved, h);
    const Vector fixed_decay = head.decay();
    Eigen::Map<Matrix> state(result.matrix.data() + h * key_dim * value_dim, key_dim, value_dim);
    Eigen::Map<Matrix> output(result.output.data() + h * tokens * value_dim, tokens, value_dim);
    Eigen::ArrayXd energy = state.rowwise().squaredNorm();
    for (Index m = 0; m < tokens; ++m) {
      const Vector q = head.rotate(head.input(inputs.q, m), inputs.position + m);
      const Vector k = head.rotate(head.input(inputs.k, m), inputs.position + m);
      Vector lambda = fixed_decay;
      if (spec.gate != Gate::none) {
        const Vector g = head.input(inputs.gates.g, m);
        for (Index c = 0; c < key_dim; ++c) lambda[c] *= std::exp(g[c % g.size()]);
      }
      Vector u = head.input(inputs.v, m);
      if (spec.delta_rule) {
        u = head.input(inputs.gates.beta, m)[0] * (u - state.transpose() * lambda.cwiseProduct(k));
      }
      state = lambda.asDiagonal() * state + k.lazyProduct(u.transpose());
      output.row(m) = *resolved.scale * q.transpose() * state;
      energy = lambda.array().square() * energy + k.array().square() * u.squaredNorm();
      result.output_energy.push_back(((*resolved.scale * q).array().square() * energy).sum());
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
        const Vector query = head.rotate(head.input(q, m), m - n).cwiseProduct(decay);
        score(m, n) = *resolved.scale * query.dot(head.input(k, n));
      }
    }
  }
  return result;
}

}  // namespace retain::reference
