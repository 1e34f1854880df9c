// What is done with a row of logits. If a GPU has kept it, that must have been its Question. Each
// throws Error if a logit is NaN or +∞, or if all are −∞.
#pragma once

#include <vector>

#include "retain/scheduler.hpp"
#include "runtime/logit_rows.hpp"

namespace retain::detail {

/// Memory that any draws may share.
struct DrawScratch {
  Sampler sampler;
  std::vector<float> logits;
};

/// As Sampler::sample, after the biases. It moves `state` on.
Token draw_from(const LogitRow& row, const SamplerOptions& options, SamplerState& state,
                std::span<const Bias> biases, DrawScratch& scratch);

/// Fills in the log-probability of the event's token, and so many of the likeliest.
void add_logprobs(Event& event, const LogitRow& row, Index likeliest);

/// −ln p(token). In place of an Error it gives nothing.
std::optional<double> surprise_at(const LogitRow& row, Token token);

}  // namespace retain::detail
