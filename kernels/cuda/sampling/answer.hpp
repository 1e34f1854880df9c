#pragma once

#include "retain/types.hpp"

namespace retain::gpu {

constexpr int kMostLikeliest = 20;

/// All that comes back from a row of logits.
struct Answer {
  float highest;  ///< +∞ if any is NaN. Unless it is finite, the rest means nothing.
  Token token;    ///< Drawn, or as it was given.
  // Only if the token was to be scored.
  float logit;
  float total;  ///< Σ exp(logits − highest)
  int likely_count;
  Token likely_tokens[kMostLikeliest];  ///< In no order.
  float likely_logits[kMostLikeliest];
};

}  // namespace retain::gpu
