#include "generate/serving/choice.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "generate/softmax.hpp"

namespace retain::detail {

void add_logprobs(Event& event, std::span<const float> logits, Index likeliest) {
  const float highest = highest_logit(logits);
  const double log_total = highest + std::log(SoftmaxSums(logits, highest).total());
  event.logprob = logits[*event.token] - log_total;
  if (likeliest == 0) return;
  const float least = bound_below_highest(logits, likeliest);
  std::vector<LikelyToken> found;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] >= least) found.push_back({token, logits[token] - log_total});
  }
  std::ranges::stable_sort(found, std::greater(), &LikelyToken::logprob);
  event.likeliest.assign(found.begin(),
                         found.begin() + std::min<Index>(likeliest, std::ssize(found)));
}

Event Choice::write(std::span<const float> logits, DrawScratch& scratch) {
  const Request& request = plan_->request;
  const Index position = std::ssize(plan_->prompt) + std::ssize(written_);
  const bool starts_text = plan_->is_chat ? written_.empty() : position <= plan_->begin_tokens;
  const Writer::Drawn drawn =
      writer_.draw(scratch.sampler, penalised(logits, scratch.logits), starts_text);
  written_.push_back(drawn.token);
  if (request.presence_penalty != 0 || request.frequency_penalty != 0) ++counts_[drawn.token];

  Event event = drawn.has_ended ? end(Ending::stop)
                : std::ssize(written_) == plan_->max_tokens
                    ? end(Ending::length)
                    : Event{.choice = index_, .text = writer_.take_ready()};
  event.token = drawn.token;
  if (request.logprobs) add_logprobs(event, logits, *request.logprobs);
  return event;
}

Event Choice::end(Ending ending) {
  if (ending != Ending::stop) plan_->is_chat ? writer_.finish() : writer_.release();
  has_ended_ = true;
  return {.choice = index_, .text = writer_.take_ready(), .ending = ending};
}

std::span<const float> Choice::penalised(std::span<const float> logits,
                                         std::vector<float>& copy) const {
  const Request& request = plan_->request;
  if (counts_.empty() && request.logit_bias.empty()) return logits;
  copy.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : request.logit_bias) copy[token] += static_cast<float>(bias);
  for (const auto& [token, count] : counts_) {
    copy[token] -= static_cast<float>(request.presence_penalty +
                                      request.frequency_penalty * static_cast<double>(count));
  }
  return copy;
}

}  // namespace retain::detail
