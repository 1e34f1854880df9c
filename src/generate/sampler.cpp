#include "retain/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.hpp"

namespace retain {

using detail::require;

namespace {

constexpr Index kMostRecent = Index{1} << 20;
/// Keeps a penalised logit finite.
constexpr double kMostPenalty = 1e6;

/// Number `index` of the SplitMix64 sequence, in [0, 1). The standard engines cannot be set to a
/// place in one step, and the standard distributions differ between libraries.
double uniform(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

void validate(const SamplerOptions& options) {
  require(
      options.repetition_penalty >= 1 / kMostPenalty && options.repetition_penalty <= kMostPenalty,
      "repetition_penalty must be from ", 1 / kMostPenalty, " to ", kMostPenalty, ", not ",
      options.repetition_penalty);
  require(options.repetition_window >= 0 && options.repetition_window <= kMostRecent,
          "repetition_window must be from 0 to ", kMostRecent, ", not ", options.repetition_window);
  require(options.temperature >= 0 && std::isfinite(options.temperature),
          "temperature must be finite and 0 or more, not ", options.temperature);
  require(options.top_k >= 0, "top_k must be 0 or more, not ", options.top_k);
  require(options.top_p > 0 && options.top_p <= 1, "top_p must be above 0 and at most 1, not ",
          options.top_p);
  require(options.min_p >= 0 && options.min_p <= 1, "min_p must be from 0 to 1, not ",
          options.min_p);
}

}  // namespace

SamplerOptions Sampling::over(const SamplerOptions& base) const {
  return {.repetition_penalty = repetition_penalty.value_or(base.repetition_penalty),
          .repetition_window = repetition_window.value_or(base.repetition_window),
          .temperature = temperature.value_or(base.temperature),
          .top_k = top_k.value_or(base.top_k),
          .top_p = top_p.value_or(base.top_p),
          .min_p = min_p.value_or(base.min_p),
          .seed = seed.value_or(base.seed)};
}

Sampler::Sampler(const SamplerOptions& options, const SamplerState& state)
    : options_(options), state_{.draws = state.draws} {
  validate(options);
  remember(state.recent);
}

Token Sampler::sample(std::span<const float> logits) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  require(std::ranges::all_of(logits, [](float logit) { return logit < kInfinity; }),
          "the logits hold NaN or infinity");
  require(std::ranges::any_of(logits, [](float logit) { return logit > -kInfinity; }),
          "the logits leave no token to choose");
  state_.recent.reserve(options_.repetition_window);  // So that nothing fails after the draw.
  list_candidates(logits);
  const Candidate best = *std::ranges::min_element(candidates_, is_likelier);
  Token token = best.token;
  if (options_.temperature > 0) {
    keep_likeliest(best.logit);
    token = draw();
  }
  remember({&token, 1});
  return token;
}

void Sampler::remember(std::span<const Token> tokens) {
  std::vector<Token>& recent = state_.recent;
  const Index window = options_.repetition_window;
  const std::span<const Token> added = tokens.last(std::min<Index>(std::ssize(tokens), window));
  recent.reserve(window);
  const Index kept = std::min<Index>(std::ssize(recent), window - std::ssize(added));
  recent.erase(recent.begin(), recent.end() - kept);
  recent.insert(recent.end(), added.begin(), added.end());
}

/// Not by weight, which a high enough temperature rounds to 1 for all.
bool Sampler::is_likelier(const Candidate& a, const Candidate& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
}

void Sampler::list_candidates(std::span<const float> logits) {
  candidates_.resize(logits.size());
  for (Token token = 0; token < std::ssize(logits); ++token) {
    candidates_[token] = {logits[token], 0, token};
  }
  const double penalty = options_.repetition_penalty;
  for (const Token token : state_.recent) {
    if (token < 0 || token >= std::ssize(logits)) continue;
    const double logit = logits[token];
    candidates_[token].logit = logit > 0 ? logit / penalty : logit * penalty;
  }
}

void Sampler::keep_likeliest(double best_logit) {
  const auto drop_below = [&](double least) {
    std::erase_if(candidates_,
                  [=](const Candidate& candidate) { return candidate.weight < least; });
  };
  if (options_.top_k > 0 && options_.top_k < std::ssize(candidates_)) {
    std::ranges::partial_sort(candidates_, candidates_.begin() + options_.top_k, is_likelier);
    candidates_.resize(options_.top_k);
  }
  for (Candidate& candidate : candidates_) {
    candidate.weight = std::exp((candidate.logit - best_logit) / options_.temperature);
  }
  if (options_.top_p < 1) {
    const double total = total_weight();
    // Those below this make up less than 1 − top_p together, so they need not be sorted.
    drop_below((1 - options_.top_p) * total / static_cast<double>(candidates_.size()));
    std::ranges::sort(candidates_, is_likelier);
    double missing = options_.top_p * total - candidates_.front().weight;
    std::size_t kept = 1;
    while (missing > 0 && kept < candidates_.size()) missing -= candidates_[kept++].weight;
    candidates_.resize(kept);
  }
  drop_below(std::max(options_.min_p, std::numeric_limits<double>::min()));
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  return total;
}

Token Sampler::draw() {
  double remaining = uniform(options_.seed, state_.draws++) * total_weight();
  for (const Candidate& candidate : candidates_) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return candidates_.back().token;
}

}  // namespace retain
