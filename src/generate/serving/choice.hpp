#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "generate/serving/plan.hpp"

namespace retain::detail {

/// Memory that the draws of all choices share.
struct DrawScratch {
  Sampler sampler;
  std::vector<float> logits;
};

/// Fills in the log-probability of the event's token, and so many of the likeliest.
void add_logprobs(Event& event, std::span<const float> logits, Index likeliest);

/// One of a request's answers.
class Choice {
 public:
  /// `plan` must outlive this.
  Choice(const Plan& plan, Index index, Writer writer)
      : plan_(&plan), index_(index), writer_(std::move(writer)) {}

  /// Draws its next token, which may be its last.
  Event write(std::span<const float> logits, DrawScratch& scratch);
  /// Ends it with no further token.
  Event end(Ending ending);

  bool has_ended() const { return has_ended_; }
  const std::vector<Token>& written() const { return written_; }

  /// It has yet to take the last token that was written. Empty until the prompt has been read,
  /// except in the first choice.
  std::optional<Stream> stream;

 private:
  std::span<const float> penalised(std::span<const float> logits, std::vector<float>& copy) const;

  const Plan* plan_;
  Index index_;
  Writer writer_;
  std::vector<Token> written_;
  std::map<Token, Index> counts_;  ///< Of those, if a penalty asks for them.
  bool has_ended_ = false;
};

}  // namespace retain::detail
