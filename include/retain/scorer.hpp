#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "retain/stream.hpp"

namespace retain {

namespace detail {
struct ScorerData;
}

struct ScorerOptions {
  /// Starts afresh after every so many tokens: for text, from the begin token.
  std::optional<Index> length = {};
  StreamOptions stream = {};
  Index feed = 192;  ///< The most tokens in each call of the stream. More count as 192.
};

struct RETAIN_API Score {
  Index tokens = 0;         ///< Without the begin token.
  Index scored_tokens = 0;  ///< Without a begin token, nothing predicts the first.
  Index bytes = 0;          ///< Of text.
  double nats = 0;          ///< −Σ ln p(token | all before it)

  /// Both are NaN if no token has been scored, and the second also if there was no text.
  double perplexity() const;
  double bits_per_byte() const;
};

/// Adds up how surprised a model is by text of any length, in no more memory than its stream needs.
/// After an error, `total()` says how far it got. One thread at a time may use it.
class RETAIN_API Scorer {
 public:
  explicit Scorer(const Model& model, const ScorerOptions& options = {});
  Scorer(Scorer&&) noexcept;
  Scorer& operator=(Scorer&&) noexcept;
  ~Scorer();

  /// The first text gets the model's begin token, once, and a later one goes on from it. A text may
  /// come in parts, cut anywhere; its last tokens are scored with its last part.
  void add(Context& context, std::string_view text, bool is_last = true);
  /// Takes ids as they are. Unless `logits` is empty, it gets those after each: [tokens,
  /// vocabulary].
  void add(Context& context, std::span<const Token> tokens, std::span<float> logits = {});
  /// Throws Error now if so many more tokens would pass the stream's limit.
  void reserve_tokens(Index tokens);

  const Score& total() const;
  /// Counts from zero again. The stream goes on.
  void clear_total();
  const Stream& stream() const;

 private:
  std::unique_ptr<detail::ScorerData> data_;
};

}  // namespace retain
