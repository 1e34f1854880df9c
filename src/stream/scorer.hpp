#pragma once

#include <span>
#include <vector>

#include "retain/stream.hpp"

namespace retain::detail {

/// Adds up how surprised a model is by a stream of tokens, in constant memory.
class Scorer {
 public:
  /// Goes on from `stream`. If that is fresh, nothing predicts the first token, and it is not
  /// scored. Nobody else may change the stream meanwhile.
  Scorer(Context& context, Stream& stream);

  /// Returns the logits after each token, [tokens, vocabulary], valid until the next call.
  std::span<const float> add(std::span<const Token> tokens);

  Index scored_tokens() const { return scored_tokens_; }
  /// −Σ ln p(token | all before it)
  double nats() const { return nats_; }
  /// NaN if no token has been scored.
  double perplexity() const;
  /// Counts from zero again. The stream goes on.
  void clear_totals();

 private:
  void score(std::span<const float> logits, Token token);

  Context& context_;
  Stream& stream_;
  std::size_t vocabulary_;
  std::vector<float> next_;  ///< The logits for the next token, if any.
  std::vector<float> logits_;
  Index scored_tokens_ = 0;
  double nats_ = 0;
};

}  // namespace retain::detail
