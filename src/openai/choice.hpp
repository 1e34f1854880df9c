#pragma once

#include <deque>
#include <string>

#include "openai/call.hpp"
#include "retain/tokenizer.hpp"

namespace retain::detail::openai {

/// Gathers the events of one choice, and writes them as an element of `choices`.
class ChoiceWriter {
 public:
  ChoiceWriter(Tokenizer tokenizer, const AnswerFormat& format, Index index);

  void add(const Event& event);
  /// Whether `take` has anything to tell.
  bool has_news() const;
  /// All that has come since the last call, as JSON.
  std::string take();

 private:
  void release_logprobs(const Event& latest);
  void write_logprob(const Event& event);
  std::string chat_logprob(Token token, double logprob) const;
  std::string take_logprobs();

  Tokenizer tokenizer_;
  AnswerFormat format_;
  Index index_;
  bool is_first_ = true;
  std::string text_;
  Ending ending_ = Ending::none;

  /// Tokens whose text has not come yet. They may turn out to be a stop string, which is not sent.
  std::deque<Event> held_;
  Index unclaimed_bytes_ = 0;  ///< Of text, less those of the tokens that have been released.
  bool has_text_ = false;
  Index characters_ = 0;  ///< Before the next token.
  // The elements of JSON lists. A chat has only the first.
  std::string tokens_, logprobs_, likeliest_, offsets_;
};

/// Adds an element to those of a JSON list.
inline void append_element(std::string& elements, std::string_view element) {
  elements.append(elements.empty() ? "" : ",").append(element);
}

}  // namespace retain::detail::openai
