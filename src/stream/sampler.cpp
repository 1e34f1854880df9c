#include "retain/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fail.hpp"

namespace retain {

using detail::require;

Sampler::Sampler(const SamplerOptions& options) : options_(options), random_(options.seed) {
  require(options.temperature >= 0 && std::isfinite(options.temperature),
          "temperature must be 0 or more, not ", options.temperature);
  require(options.top_k >= 0, "top_k must be 0 or more, not ", options.top_k);
  require(options.top_p > 0 && options.top_p <= 1, "top_p must be above 0 and at most 1, not ",
          options.top_p);
}

Token Sampler::sample(std::span<const float> logits) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  require(std::ranges::all_of(logits, [](float logit) { return logit < kInfinity; }),
          "the logits hold NaN or infinity");
  const auto best = std::ranges::max_element(logits);
  require(best != logits.end() && *best > -kInfinity, "the logits leave no token to choose");
  if (options_.temperature == 0) return static_cast<Token>(best - logits.begin());

  candidates_.clear();
  candidates_.reserve(logits.size());
  for (Token token = 0; token < std::ssize(logits); ++token) {
    const double weight =
        std::exp((static_cast<double>(logits[token]) - *best) / options_.temperature);
    if (weight > 0) candidates_.push_back({weight, token});
  }
  keep_likeliest();

  // Not std::uniform_real_distribution, which differs between standard libraries.
  double remaining = static_cast<double>(random_() >> 11) * 0x1p-53 * total_weight();
  for (const Candidate& candidate : candidates_) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return candidates_.back().token;
}

void Sampler::keep_likeliest() {
  const auto is_likelier = [](const Candidate& a, const Candidate& b) {
    return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
  };
  if (options_.top_k > 0 && options_.top_k < std::ssize(candidates_)) {
    std::ranges::partial_sort(candidates_, candidates_.begin() + options_.top_k, is_likelier);
    candidates_.resize(options_.top_k);
  }
  if (options_.top_p < 1) {
    std::ranges::sort(candidates_, is_likelier);
    double missing = options_.top_p * total_weight();
    std::size_t kept = 0;
    while (missing > 0 && kept < candidates_.size()) missing -= candidates_[kept++].weight;
    candidates_.resize(kept);
  }
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  return total;
}

}  // namespace retain
