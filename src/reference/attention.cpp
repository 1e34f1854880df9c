#include "reference/attention.hpp"

#include <algorithm>
#include <complex>
#include <limits>

#include "ops/spec.hpp"
#include "reference/head.hpp"

namespace retain::reference {

std::uint64_t lookback(const AttentionOptions& options, std::uint64_t position) {
  if (options.mask == Mask::window) return options.block - 1;
  if (options.mask == Mask::blockwise) return options.block + position % options.block;
  return std::numeric_limits<std::uint64_t>::max();
}

std::vector<double> plain_rope_scores(const View& q, const View& k) {
  const Index tokens = q.extents.tokens;
  const auto key_dim = static_cast<double>(q.extents.channels);
  const auto rotated = [&](const View& view, Index head, Index token) {
    Vector x = token_of(view, head, token);
    for (Index c = 0; c < x.size(); c += 2) {
      const double theta = std::pow(10000.0, -static_cast<double>(c) / key_dim);
      const std::complex<double> pair =
          std::complex(x[c], x[c + 1]) * std::polar(1.0, static_cast<double>(token) * theta);
      x[c] = pair.real();
      x[c + 1] = pair.imag();
    }
    return x;
  };
  std::vector<double> scores(q.extents.heads * tokens * tokens);
  Matrix keys(tokens, q.extents.channels);
  for (Index h = 0; h < q.extents.heads; ++h) {
    for (Index m = 0; m < tokens; ++m) {
      keys.row(m) = rotated(k, h * k.extents.heads / q.extents.heads, m);
      Eigen::Map<Vector>(&scores[(h * tokens + m) * tokens], m + 1) =
          keys.topRows(m + 1) * rotated(q, h, m) / std::sqrt(key_dim);
    }
  }
  return scores;
}

AttentionResult attention(const Spec& spec, const AttentionOptions& options, const Inputs& inputs,
                          std::span<const Index> rows) {
  const Spec resolved = detail::resolve(spec);
  const Index heads = inputs.q.extents.heads;
  const Index tokens = inputs.q.extents.tokens;
  const Index key_dim = inputs.q.extents.channels;
  const Index value_dim = spec.shape.value_dim;
  const Index count = rows.empty() ? tokens : std::ssize(rows);
  AttentionResult result = {.output = std::vector<double>(heads * count * value_dim)};

  Matrix keys(tokens, key_dim);
  Matrix values(tokens, value_dim);
  Matrix decay(tokens, key_dim);  // Row n is λ^(T − 1 − n), so the last rows serve any query.
  for (Index h = 0; h < heads; ++h) {
    const Head head(resolved, h);
    const Vector lambda = head.decay();
    const double slope = options.alibi_slopes.empty() ? 0 : options.alibi_slopes[h];
    Vector power = Vector::Ones(key_dim);
    for (Index n = tokens - 1; n >= 0; --n) {
      keys.row(n) = head.rotate(token_of(inputs.k, head.kv_head(), n), n);
      values.row(n) = token_of(inputs.v, head.kv_head(), n);
      decay.row(n) = power;
      // Subnormals are slow, and are nothing beside any float32.
      power = (power.array() > 1e-200).select(power.cwiseProduct(lambda), 0);
    }
    const Vector value_energy = values.rowwise().squaredNorm();

    Eigen::Map<Matrix> output(result.output.data() + h * count * value_dim, count, value_dim);
    for (Index row = 0; row < count; ++row) {
      const Index m = rows.empty() ? row : rows[row];
      const auto recent = 1 + static_cast<Index>(std::min<std::uint64_t>(
                                  m, lookback(options, inputs.position + m)));
      const Index first = m + 1 - recent;
      const Index kept = std::min(options.keep, first);
      Vector score(kept + recent);
      Vector score_energy(kept + recent);
      Index i = 0;
      // Scores keys [begin, end) as if the query stood at `stand`.
      const auto add_scores = [&](Index begin, Index end, Index stand) {
        const Vector q = *resolved.scale * head.rotate(token_of(inputs.q, h, m), stand);
        for (Index n = begin; n < end; ++n, ++i) {
          const auto terms = q.transpose().array() * decay.row(tokens - 1 - stand + n).array() *
                             keys.row(n).array();
          score[i] = terms.sum() + slope * static_cast<double>(n - stand);
          score_energy[i] = terms.square().sum() + score[i] * score[i];
        }
      };
      if (kept > 0) add_scores(0, kept, std::min(m, options.keep + options.block - 1));
      add_scores(first, m + 1, m);
      Vector weight = (score.array() - score.maxCoeff()).exp();
      weight /= weight.sum();
      output.row(row) = weight.head(kept).transpose() * values.topRows(kept) +
                        weight.tail(recent).transpose() * values.middleRows(first, recent);
      const Vector squares = weight.cwiseAbs2();
      result.output_energy.push_back(squares.head(kept).dot(value_energy.head(kept)) +
                                     squares.tail(recent).dot(value_energy.segment(first, recent)));
      result.score_size += weight.dot(score_energy);
    }
  }
  if (count > 0)
    result.score_size = std::sqrt(result.score_size / static_cast<double>(heads * count));
  return result;
}

}  // namespace retain::reference
