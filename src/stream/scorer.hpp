#pragma once

#include <optional>
#include <span>
#include <vector>

#include "retain/stream.hpp"

namespace retain::detail {

/// Adds up how surprised a model is by a stream of tokens, in constant memory.
class Scorer {
 public:
  /// Goes on from `stream`. If that is fresh, nothing predicts the first token, and it is not
  /// scored. Nobody else may change the stream meanwhile. With a `length`, the stream goes back to
  /// where it stands now after every so many tokens.
  Scorer(Context& context, Stream& stream, std::optional<Index> length = {});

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
  void look_ahead();
  void add_piece(std::span<const Token> tokens, std::span<float> logits);
  void score(std::span<const float> logits, Token token);

  Context& context_;
  Stream& stream_;
  std::size_t vocabulary_;
  std::optional<Stream> start_;  ///< Only with a length.
  Index length_;
  Index taken_ = 0;          ///< Since the stream stood at the start.
  std::vector<float> next_;  ///< The logits for the next token, if any.
  std::vector<float> logits_;
  Index scored_tokens_ = 0;
  double nats_ = 0;
};

}  // namespace retain::detail
