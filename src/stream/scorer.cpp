#include "stream/scorer.hpp"

#include <Eigen/Core>
#include <cmath>

#include "core/fail.hpp"

namespace retain::detail {

Scorer::Scorer(Context& context, Stream& stream, Index vocabulary)
    : context_(context), stream_(stream), vocabulary_(vocabulary) {}

std::span<const float> Scorer::add(std::span<const Token> tokens) {
  // Row t of the logits predicts token t, so row 0 is what the stream had before.
  logits_.resize((tokens.size() + 1) * vocabulary_);
  const std::span<const float> before = stream_.feed(context_, {});
  std::copy(before.begin(), before.end(), logits_.begin());
  stream_.feed(context_, tokens, std::span(logits_).subspan(vocabulary_));
  for (std::size_t t = before.empty() ? 1 : 0; t < tokens.size(); ++t) {
    score(std::span(logits_).subspan(t * vocabulary_, vocabulary_), tokens[t]);
  }
  return std::span(logits_).subspan(vocabulary_);
}

void Scorer::score(std::span<const float> logits, Token token) {
  const Eigen::Map<const Eigen::ArrayXf> row(logits.data(), std::ssize(logits));
  const float best = row.maxCoeff<Eigen::PropagateNaN>();
  require(std::isfinite(best), "the model's logits hold NaN or infinity after ", scored_tokens_,
          " tokens");
  nats_ += std::log(static_cast<double>((row - best).exp().sum())) + best - row[token];
  ++scored_tokens_;
}

}  // namespace retain::detail
