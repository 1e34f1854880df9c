#include "stream/scorer.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fail.hpp"

namespace retain::detail {

Scorer::Scorer(Context& context, Stream& stream, std::optional<Index> length)
    : context_(context),
      stream_(stream),
      vocabulary_(stream.model().info().vocabulary),
      length_(length.value_or(std::numeric_limits<Index>::max())) {
  if (length) start_ = stream;
  look_ahead();
}

void Scorer::look_ahead() {
  const std::span<const float> next = stream_.feed(context_, {});
  next_.assign(next.begin(), next.end());
}

std::span<const float> Scorer::add(std::span<const Token> tokens) {
  logits_.resize(tokens.size() * vocabulary_);
  for (Index done = 0; done < std::ssize(tokens);) {
    if (start_ && taken_ == length_) {
      stream_ = *start_;
      taken_ = 0;
      look_ahead();
    }
    const Index count = std::min(std::ssize(tokens) - done, length_ - taken_);
    add_piece(tokens.subspan(done, count),
              std::span(logits_).subspan(done * vocabulary_, count * vocabulary_));
    done += count;
    taken_ += count;
  }
  return logits_;
}

void Scorer::add_piece(std::span<const Token> tokens, std::span<float> logits) {
  stream_.feed(context_, tokens, logits);
  std::span<const float> row = next_;
  for (std::size_t t = 0; t < tokens.size(); ++t) {
    if (!row.empty()) score(row, tokens[t]);
    row = logits.subspan(t * vocabulary_, vocabulary_);
  }
  next_.assign(row.begin(), row.end());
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
