// Rows of logits on any backend. The CPU hands over the numbers. A GPU keeps them, and answers in
// the launch that computes them, so what will be wanted of a row is said beforehand.
#pragma once

#include <span>
#include <vector>

#include "backend/question.hpp"
#include "retain/stream.hpp"

namespace retain::detail {

inline bool keeps_its_logits(const Model& model) { return model.backend() != Backend::cpu; }

/// Either of the two. generate/choosing.hpp has what can be done with it.
struct LogitRow {
  std::span<const float> logits = {};
  const Answer* answer = nullptr;

  bool empty() const { return logits.empty() && answer == nullptr; }
};

/// Those of one batch at a time.
class LogitRows {
 public:
  /// Before the questions about the next batch.
  void clear() { questions_.clear(); }
  /// By rising row. What it points to must last until `feed`.
  void ask(const Question& question) { questions_.push_back(question); }
  Index questions() const { return std::ssize(questions_); }

  /// As Stream::feed_batch of tokens. Only `outputs.logits` makes a GPU hand the numbers over.
  void feed(Context& context, std::span<const StreamItem> batch, StreamOutputs outputs = {});

  // These two are valid until the next `feed`.
  /// The row that a question was about.
  LogitRow operator[](Index question) const;
  /// Empty if the backend keeps them.
  std::span<const float> last_logits() const { return logits_.last(row_floats_); }

 private:
  std::vector<Question> questions_;
  std::vector<Answer> answers_;
  std::vector<float> own_logits_;
  std::span<const float> logits_;
  Index row_floats_ = 0;
};

}  // namespace retain::detail
