#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "openai/call.hpp"
#include "openai/choice.hpp"

namespace retain::detail::openai {

struct ServedModel {
  Model model;
  std::string name;
  std::int64_t created;  ///< In seconds since 1970.
  bool has_chat_template;
};

/// Turns the events of a call's jobs, one for each prompt, into its response.
class Answer {
 public:
  /// One that is already known.
  Answer(int status, std::string body);
  Answer(const ServedModel& served, const AnswerFormat& format, std::vector<Job> jobs);

  // As in OpenAiResponse.
  bool is_stream() const { return format_.is_stream; }
  int status() const { return status_; }
  std::string take(double seconds);
  bool is_done() const { return has_ended_ && unsent_.empty(); }
  void cancel();

 private:
  bool gather(std::size_t prompt, double seconds);
  void send_chunk(ChoiceWriter& choice);
  std::string usage() const;
  void end();
  void end_with_error(int status, const std::string& message);

  AnswerFormat format_;
  int status_ = 200;
  std::vector<Job> jobs_;
  std::vector<ChoiceWriter> choices_;  ///< [prompts, choices]
  std::string opening_;                ///< What the body, or each chunk, starts with.
  std::string unsent_;
  bool has_ended_ = false;
};

}  // namespace retain::detail::openai
