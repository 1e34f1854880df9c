#include "generate/choosing.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <utility>

#include "generate/softmax.hpp"

namespace retain::detail {
namespace {

static_assert(Request::kMostLikeliest == gpu::kMostLikeliest);

/// ln Σ exp(logits)
double log_total_of(const Answer& answer) {
  return answer.highest + std::log(static_cast<double>(answer.total));
}

}  // namespace

Token draw_from(const LogitRow& row, const SamplerOptions& options, SamplerState& state,
                std::span<const Bias> biases, DrawScratch& scratch) {
  Sampler& sampler = scratch.sampler;
  const Sampler placed(options, state);
  sampler = placed;  // A copy, by which its vectors keep their capacity.
  if (row.answer != nullptr) {
    require_a_choice(row.answer->highest);
    sampler.remember({&row.answer->token, 1});
    state = {state.draws + (options.temperature > 0 ? 1 : 0), sampler.state().recent};
    return row.answer->token;
  }
  if (!biases.empty()) scratch.logits.assign(row.logits.begin(), row.logits.end());
  for (const auto& [token, amount] : biases) scratch.logits[token] += amount;
  const Token token = sampler.sample(biases.empty() ? row.logits : scratch.logits);
  state = sampler.state();
  return token;
}

void add_logprobs(Event& event, const LogitRow& row, Index likeliest) {
  std::vector<LikelyToken> found;
  if (const Answer* answer = row.answer) {
    require_a_choice(answer->highest);
    const double log_total = log_total_of(*answer);
    event.logprob = answer->logit - log_total;
    for (Index i = 0; i < answer->likely_count; ++i) {
      found.push_back({answer->likely_tokens[i], answer->likely_logits[i] - log_total});
    }
  } else {
    const std::span<const float> logits = row.logits;
    const float highest = highest_logit(logits);
    const double log_total = highest + std::log(SoftmaxSums(logits, highest).total());
    event.logprob = logits[*event.token] - log_total;
    if (likeliest == 0) return;
    const float least = bound_below_highest(logits, likeliest);
    for (Token token = 0; token < std::ssize(logits); ++token) {
      if (logits[token] >= least) found.push_back({token, logits[token] - log_total});
    }
  }
  std::ranges::sort(found, {}, [](const auto& one) { return std::pair(-one.logprob, one.token); });
  event.likeliest.assign(found.begin(),
                         found.begin() + std::min<Index>(likeliest, std::ssize(found)));
}

std::optional<double> surprise_at(const LogitRow& row, Token token) {
  if (row.answer != nullptr) {
    if (!std::isfinite(row.answer->highest)) return std::nullopt;
    return log_total_of(*row.answer) - row.answer->logit;
  }
  const Eigen::Map<const Eigen::ArrayXf> logits(row.logits.data(), std::ssize(row.logits));
  const float best = logits.maxCoeff<Eigen::PropagateNaN>();
  if (!std::isfinite(best)) return std::nullopt;
  return std::log(static_cast<double>((logits - best).exp().sum())) + best - logits[token];
}

}  // namespace retain::detail
