#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "retain/error.hpp"
#include "retain/types.hpp"

namespace retain {

/// They apply in this order.
struct SamplerOptions {
  double temperature = 1;  ///< Divides the logits. 0 always takes the likeliest token.
  Index top_k = 0;         ///< Keeps the k likeliest tokens. 0 keeps all.
  double top_p = 1;  ///< Keeps the fewest of the likeliest that make up this much of the rest.
  std::uint64_t seed = 0;
};

/// Draws tokens from logits. The same seed and logits give the same tokens. One thread at a time.
class Sampler {
 public:
  /// Throws Error if an option is out of range.
  explicit Sampler(const SamplerOptions& options = {});

  /// A logit of −∞ bars its token. Throws Error if all are barred, or if any is NaN or +∞.
  Token sample(std::span<const float> logits);

 private:
  struct Candidate {
    double weight;
    Token token;
  };

  void keep_likeliest();
  double total_weight() const;

  SamplerOptions options_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace retain
