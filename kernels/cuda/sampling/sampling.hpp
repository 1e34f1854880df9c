// Draws a token from a row of logits, scores one, and finds the likeliest.
#pragma once

#include "cuda/kernels.hpp"
#include "cuda/sampling/answer.hpp"

namespace retain::gpu {

constexpr int kMostSamplingThreads = 1024;
/// A warp loads so many logits at once.
constexpr int kLogitsPerLoad = 4 * kWarp;

/// One token's logit is x + bias, and then has the repetition penalty if it is recent.
struct LogitChange {
  Token token;
  float bias;
  int is_recent;
};

/// In which order a draw goes through its candidates.
enum class DrawOrder { no_draw, likeliest_only, by_token, by_logit };

struct RowQuestion {
  std::uint64_t share;  ///< The random number, in units of 2⁻⁶⁴.
  std::uint64_t top_p;  ///< Likewise. All ones keeps all.
  int row;
  DrawOrder order;
  int top_k;    ///< 0 keeps all.
  float scale;  ///< log₂ e / temperature, normal and finite
  float min_p;
  float penalty;
  int first_change, changes;  ///< They name distinct tokens, in rising order.
  Token token;                ///< To score, without a draw.
  int likeliest;  ///< How many to find, up to the vocabulary. −1 scores nothing either.
};

/// One block for each question, of a power of two of threads. No answer depends on how many.
struct SamplingCall {
  const float* logits;  ///< [rows, vocabulary]
  const RowQuestion* questions;
  const LogitChange* changes;
  Answer* answers;
  int vocabulary;
  int token_bits;      ///< Enough for any token.
  int segment_tokens;  ///< Whole loads, and so many that the segments are no more than the threads.
  float unit;          ///< The weight of the likeliest: 2^(63 − token_bits).
};

Entry sampling_entry();

}  // namespace retain::gpu
