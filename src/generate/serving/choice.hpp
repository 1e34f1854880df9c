#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "generate/serving/request_plan.hpp"

namespace retain::detail {

/// One of a request's answers.
class Choice {
 public:
  /// `plan` must outlive this.
  Choice(const RequestPlan& plan, Index index, Writer writer)
      : plan_(&plan), index_(index), writer_(std::move(writer)) {}

  /// What it wants of the row for its next token. It points into this.
  Question question(Index row);
  /// After that, draws its next token, which may be its last.
  Event write(const LogitRow& row, DrawScratch& scratch);
  /// Ends it with no further token.
  Event end(Ending ending);

  bool has_ended() const { return has_ended_; }
  const std::vector<Token>& written() const { return written_; }

  /// It has yet to take the last token that was written. Empty until the prompt has been read,
  /// except in the first choice.
  std::optional<Stream> stream;

 private:
  const RequestPlan* plan_;
  Index index_;
  Writer writer_;
  std::vector<Token> written_;
  std::map<Token, Index> counts_;  ///< Of those, if a penalty asks for them.
  std::vector<Bias> biases_;       ///< Of the next draw.
  bool has_ended_ = false;
};

}  // namespace retain::detail
