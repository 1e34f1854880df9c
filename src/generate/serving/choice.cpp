#include "generate/serving/choice.hpp"

namespace retain::detail {

Question Choice::question(Index row) {
  const Request& request = plan_->request;
  biases_.clear();
  for (const auto& [token, bias] : request.logit_bias) {
    biases_.push_back({token, static_cast<float>(bias)});
  }
  for (const auto& [token, count] : counts_) {
    const double penalty =
        request.presence_penalty + request.frequency_penalty * static_cast<double>(count);
    biases_.push_back({token, -static_cast<float>(penalty)});
  }
  return {.row = row, .draw = writer_.next_draw(biases_), .likeliest = request.logprobs};
}

Event Choice::write(const LogitRow& row, DrawScratch& scratch) {
  const Request& request = plan_->request;
  const Index position = std::ssize(plan_->prompt) + std::ssize(written_);
  const bool starts_text = plan_->is_chat ? written_.empty() : position <= plan_->begin_tokens;
  const Writer::Drawn drawn = writer_.draw(row, biases_, scratch, starts_text);
  written_.push_back(drawn.token);
  if (request.presence_penalty != 0 || request.frequency_penalty != 0) ++counts_[drawn.token];

  Event event = drawn.has_ended ? end(Ending::stop)
                : std::ssize(written_) == plan_->max_tokens
                    ? end(Ending::length)
                    : Event{.choice = index_, .text = writer_.take_ready()};
  event.token = drawn.token;
  if (request.logprobs) add_logprobs(event, row, *request.logprobs);
  return event;
}

Event Choice::end(Ending ending) {
  if (ending != Ending::stop) plan_->is_chat ? writer_.finish() : writer_.release();
  has_ended_ = true;
  return {.choice = index_, .text = writer_.take_ready(), .ending = ending};
}

}  // namespace retain::detail
