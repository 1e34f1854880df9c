#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "retain/error.hpp"
#include "retain/types.hpp"

namespace retain {

/// They apply in this order.
struct SamplerOptions {
  /// Divides the positive logit of a recent token, and multiplies a negative one. 1 does nothing.
  double repetition_penalty = 1;
  Index repetition_window = 64;  ///< How many of the last tokens are recent.
  double temperature = 1;        ///< Divides the logits. 0 always takes the likeliest token.
  Index top_k = 0;               ///< Keeps the k likeliest tokens. 0 keeps all.
  double top_p = 1;  ///< Keeps the fewest of the likeliest that make up this much of the rest.
  double min_p = 0;  ///< Keeps those that have at least this share of the highest probability.
  std::uint64_t seed = 0;

  bool operator==(const SamplerOptions&) const = default;
};

/// Some of SamplerOptions. What is left empty comes from elsewhere.
struct Sampling {
  std::optional<double> repetition_penalty = {};
  std::optional<Index> repetition_window = {};
  std::optional<double> temperature = {};
  std::optional<Index> top_k = {};
  std::optional<double> top_p = {};
  std::optional<double> min_p = {};
  std::optional<std::uint64_t> seed = {};

  /// `base`, with these in place of its own.
  RETAIN_API SamplerOptions over(const SamplerOptions& base) const;

  bool operator==(const Sampling&) const = default;
};

/// All that a sampler remembers.
struct SamplerState {
  std::uint64_t draws = 0;         ///< The next random number depends on this and the seed alone.
  std::vector<Token> recent = {};  ///< Oldest first.

  bool operator==(const SamplerState&) const = default;
};

/// Draws tokens from logits. The same seed and logits give the same tokens. A copy is an
/// independent fork. One thread at a time may use it.
class RETAIN_API Sampler {
 public:
  /// Goes on from `state`, which may have come about under other options. Throws Error if an option
  /// is out of range.
  explicit Sampler(const SamplerOptions& options = {}, const SamplerState& state = {});

  /// Draws a token, and remembers it. A logit of −∞ bars its token. Throws Error if all are barred,
  /// or if any is NaN or +∞.
  Token sample(std::span<const float> logits);
  /// Makes tokens recent that it has not drawn, such as those of a prompt.
  void remember(std::span<const Token> tokens);

  const SamplerOptions& options() const { return options_; }
  const SamplerState& state() const { return state_; }

 private:
  struct Candidate {
    double logit;   ///< With the penalty.
    double weight;  ///< Its probability, over that of the likeliest.
    Token token;
  };

  RETAIN_INTERNAL static bool is_likelier(const Candidate& a, const Candidate& b);
  RETAIN_INTERNAL void list_candidates(std::span<const float> logits);
  RETAIN_INTERNAL void keep_likeliest(double best_logit);
  RETAIN_INTERNAL double total_weight() const;
  RETAIN_INTERNAL Token draw();

  SamplerOptions options_;
  SamplerState state_;
  std::vector<Candidate> candidates_;
};

}  // namespace retain
