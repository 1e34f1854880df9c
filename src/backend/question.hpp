// What is asked of a row of logits, so that the row can stay where it was computed.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "retain/sampler.hpp"

namespace retain::detail {

struct Bias {
  Token token;
  float amount;  ///< Added to its logit.
};

/// The token that a Sampler in this state would draw, after the biases.
struct Draw {
  SamplerOptions options;
  double share = 0;  ///< Its next random number, in [0, 1).
  std::span<const Token> recent = {};
  std::span<const Bias> biases = {};
};

struct Question {
  static constexpr Index kMostLikeliest = 20;

  Index row = 0;
  std::optional<Draw> draw = {};
  Token token = 0;  ///< What is scored, if none is drawn.
  /// Asks for the token's log-probability, and for so many of the likeliest, all without the draw's
  /// biases and options.
  std::optional<Index> likeliest = {};
};

struct Answer {
  struct Likely {
    Token token;
    float logit;
  };

  /// Of the row. It is +∞ if any is NaN. Unless it is finite, nothing else is set.
  float highest = 0;
  Token token = 0;
  // If `likeliest` was asked for.
  float logit = 0;       ///< The token's.
  double log_total = 0;  ///< ln Σ exp(logits)
  Index likely_count = 0;
  std::array<Likely, Question::kMostLikeliest> likely = {};  ///< The likeliest first.
};

/// The questions about the rows of a batch's output, by rising row, and a place for each answer.
struct Questions {
  std::span<const Question> asked = {};
  std::span<Answer> answers = {};
};

}  // namespace retain::detail
