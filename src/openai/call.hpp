// A request's body, as requests to the scheduler.
#pragma once

#include <string_view>
#include <vector>

#include "retain/scheduler.hpp"

namespace retain::detail::openai {

enum class Endpoint { chat, completions };

/// What a call asks of its response. It holds for each of its prompts.
struct AnswerFormat {
  Endpoint endpoint = Endpoint::chat;
  bool is_stream = false;
  bool streams_usage = false;
  bool has_logprobs = false;
  bool has_stops = false;
  Index choices = 1;
};

struct Call {
  using Prompt = decltype(Request::prompt);

  std::vector<Prompt> prompts;
  Request request;  ///< But for its prompt and its tenant.
  AnswerFormat format;
};

/// Throws a Refusal.
Call parse_call(Endpoint endpoint, std::string_view body, Index vocabulary);

}  // namespace retain::detail::openai
