// What is asked of a row of logits, so that the row can stay where it was computed.
#pragma once

#include <optional>
#include <span>

#include "cuda/sampling/answer.hpp"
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
  Index row = 0;
  std::optional<Draw> draw = {};
  Token token = 0;  ///< What is scored, if none is drawn.
  /// Asks for the token's log-probability, and for so many of the likeliest, all without the draw's
  /// biases and options.
  std::optional<Index> likeliest = {};
};

using gpu::Answer;

/// The questions about the rows of a batch's output, by rising row, and a place for each answer.
struct Questions {
  std::span<const Question> asked = {};
  std::span<Answer> answers = {};
};

}  // namespace retain::detail
