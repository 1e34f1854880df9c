#include "stream/scorer.hpp"

#include <Eigen/Core>
#include <cmath>

#include "core/fail.hpp"

namespace retain::detail {

Scorer::Scorer(Context& context, Stream& stream)
    : context_(context), stream_(stream), vocabulary_(stream.model().info().vocabulary) {
  const std::span<const float> next = stream.feed(context, {});
  next_.assign(next.begin(), next.end());
}

std::span<const float> Scorer::add(std::span<const Token> tokens) {
  if (tokens.empty()) return {};
  logits_.resize(tokens.size() * vocabulary_);
  stream_.feed(context_, tokens, logits_);
  std::span<const float> row = next_;
  for (std::size_t t = 0; t < tokens.size(); ++t) {
    if (!row.empty()) score(row, tokens[t]);
    row = std::span(logits_).subspan(t * vocabulary_, vocabulary_);
  }
  next_.assign(row.begin(), row.end());
  return logits_;
}

double Scorer::perplexity() const {
  return scored_tokens_ > 0 ? std::exp(nats_ / static_cast<double>(scored_tokens_)) : NAN;
}

void Scorer::clear_totals() {
  scored_tokens_ = 0;
  nats_ = 0;
}

void Scorer::score(std::span<const float> logits, Token token) {
  const Eigen::Map<const Eigen::ArrayXf> row(logits.data(), std::ssize(logits));
  const float best = row.maxCoeff<Eigen::PropagateNaN>();
  require(std::isfinite(best), "the model's logits hold NaN or infinity within its first ",
          stream_.position(), " tokens");
  nats_ += std::log(static_cast<double>((row - best).exp().sum())) + best - row[token];
  ++scored_tokens_;
}

}  // namespace retain::detail
