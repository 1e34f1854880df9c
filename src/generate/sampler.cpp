#include "retain/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.hpp"
#include "generate/softmax.hpp"
#include "generate/uniform.hpp"

namespace retain {

using detail::require;
using detail::uniform;

namespace {

constexpr Index kMostRecent = Index{1} << 20;
/// Keeps a penalised logit finite.
constexpr double kMostPenalty = 1e6;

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

/// In the order of their ids.
template <class Candidates>
void list_from(Candidates& candidates, std::span<const float> logits, double least_logit) {
  candidates.clear();
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] >= least_logit) candidates.push_back({logits[token], 0, token});
  }
}

template <class Candidates>
void weigh(Candidates& candidates, double best_logit, double temperature) {
  for (auto& candidate : candidates) {
    candidate.weight = std::exp((candidate.logit - best_logit) / temperature);
  }
}

template <class Candidates>
void drop_below(Candidates& candidates, double least_weight) {
  std::erase_if(candidates, [=](const auto& candidate) { return candidate.weight < least_weight; });
}

/// Keeps the fewest of the likeliest that weigh so much together.
template <class Candidates, class Order>
void keep_weight(Candidates& candidates, double weight, const Order& is_likelier) {
  std::ranges::sort(candidates, [&](const auto& a, const auto& b) { return is_likelier(a, b); });
  double missing = weight - candidates.front().weight;
  std::size_t kept = 1;
  while (missing > 0 && kept < candidates.size()) missing -= candidates[kept++].weight;
  candidates.resize(kept);
}

/// No token with a lower logit than this is left by top_k or min_p.
double least_useful_logit(std::span<const float> logits, const SamplerOptions& options,
                          Index recent) {
  const Index top_k = options.temperature > 0 ? options.top_k : 1;
  const Index penalised = options.repetition_penalty != 1 ? recent : 0;
  if (top_k > 0 && top_k < std::ssize(logits) && options.repetition_penalty >= 1) {
    return detail::bound_below_highest(logits, top_k + penalised + 1);
  }
  if (top_k > 0 || penalised > 0 || options.top_p < 1) return -HUGE_VAL;
  return detail::highest_logit(logits) + options.temperature * std::log(options.min_p / 2);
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
  const float highest = detail::highest_logit(logits);
  // So that nothing fails after the draw.
  state_.recent.reserve(options_.repetition_window);
  candidates_.reserve(logits.size());
  const double temperature = options_.temperature;
  // Listing a whole vocabulary takes ten times as long as summing it, so these two do not.
  const bool can_sum = options_.repetition_penalty == 1 && options_.top_k == 0 &&
                       detail::SoftmaxSums::suits(temperature);
  Token token = 0;
  if (can_sum && options_.top_p == 1 && options_.min_p == 0) {
    const detail::SoftmaxSums softmax(logits, highest, temperature);
    token = softmax.token_at(uniform(options_.seed, state_.draws++));
  } else if (can_sum && options_.top_p < 1) {
    const double wanted =
        options_.top_p * detail::SoftmaxSums(logits, highest, temperature).total();
    for (const double gap : {6.0, 10.0, 14.0, HUGE_VAL}) {
      list_from(candidates_, logits, highest - gap * temperature);
      weigh(candidates_, highest, temperature);
      if (total_weight() >= wanted) break;
    }
    keep_weight(candidates_, wanted, is_likelier);
    token = draw();
  } else {
    list_candidates(logits);
    const Candidate best = *std::ranges::min_element(candidates_, is_likelier);
    if (temperature > 0) keep_likeliest(best.logit);
    token = temperature > 0 ? draw() : best.token;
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
  list_from(candidates_, logits, least_useful_logit(logits, options_, std::ssize(state_.recent)));
  const double penalty = options_.repetition_penalty;
  for (const Token token : state_.recent) {
    const auto found = std::ranges::lower_bound(candidates_, token, {}, &Candidate::token);
    if (found == candidates_.end() || found->token != token) continue;
    const double logit = logits[token];
    found->logit = logit > 0 ? logit / penalty : logit * penalty;
  }
}

void Sampler::keep_likeliest(double best_logit) {
  if (options_.top_k > 0 && options_.top_k < std::ssize(candidates_)) {
    std::ranges::partial_sort(candidates_, candidates_.begin() + options_.top_k, is_likelier);
    candidates_.resize(options_.top_k);
  }
  weigh(candidates_, best_logit, options_.temperature);
  if (options_.top_p < 1) {
    const double total = total_weight();
    // Those below this make up less than 1 − top_p together, so they need not be sorted.
    drop_below(candidates_, (1 - options_.top_p) * total / static_cast<double>(candidates_.size()));
    keep_weight(candidates_, options_.top_p * total, is_likelier);
  }
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  return total;
}

Token Sampler::draw() {
  drop_below(candidates_, std::max(options_.min_p, std::numeric_limits<double>::min()));
  double remaining = uniform(options_.seed, state_.draws++) * total_weight();
  for (const Candidate& candidate : candidates_) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return candidates_.back().token;
}

}  // namespace retain
