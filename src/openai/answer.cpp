#include "openai/answer.hpp"

#include <algorithm>
#include <ctime>
#include <random>
#include <utility>

#include "formats/json_text.hpp"
#include "openai/refusal.hpp"

namespace retain::detail::openai {
namespace {

/// The longest that one prompt's stream is kept waiting for another's.
constexpr double kTurnSeconds = 0.02;

/// Random, since a count would tell one tenant how busy the others are.
std::string new_response_id(Endpoint endpoint) {
  std::random_device entropy;
  return concat(endpoint == Endpoint::chat ? "chatcmpl-" : "cmpl-", entropy(), entropy(),
                entropy());
}

const char* object_name(const AnswerFormat& format) {
  if (format.endpoint == Endpoint::completions) return "text_completion";
  return format.is_stream ? "chat.completion.chunk" : "chat.completion";
}

std::string server_sent(std::string_view data) { return concat("data: ", data, "\n\n"); }

}  // namespace

Answer::Answer(int status, std::string body)
    : status_(status), unsent_(std::move(body)), has_ended_(true) {}

Answer::Answer(const ServedModel& served, const AnswerFormat& format, std::vector<Job> jobs)
    : format_(format),
      jobs_(std::move(jobs)),
      opening_(concat(R"({"id":")", new_response_id(format.endpoint), R"(","object":")",
                      object_name(format), R"(","created":)", std::time(nullptr), R"(,"model":)",
                      json_text(served.name), R"(,"system_fingerprint":"fp_)",
                      served.model.fingerprint(), R"(","choices":[)")) {
  for (Index index = 0; index < std::ssize(jobs_) * format.choices; ++index) {
    choices_.emplace_back(served.model.tokenizer(), format, index);
    if (format.is_stream && format.endpoint == Endpoint::chat) send_chunk(choices_.back());
  }
}

std::string Answer::take(double seconds) {
  if (has_ended_) return std::exchange(unsent_, {});
  const auto first_unfinished = [&] { return std::ranges::find(jobs_, false, &Job::is_done); };
  try {
    bool has_news = !unsent_.empty();
    for (std::size_t prompt = 0; prompt < jobs_.size(); ++prompt) has_news |= gather(prompt, 0);
    if (const auto awaited = first_unfinished(); !has_news && awaited != jobs_.end()) {
      const bool takes_turns = format_.is_stream && jobs_.size() > 1;
      gather(awaited - jobs_.begin(), takes_turns ? std::min(seconds, kTurnSeconds) : seconds);
    }
    if (first_unfinished() == jobs_.end()) end();
  } catch (const Refusal& refusal) {
    end_with_error(refusal.status(), refusal.what());
  } catch (const Error& failure) {
    end_with_error(500, failure.what());
  }
  return std::exchange(unsent_, {});
}

void Answer::cancel() {
  for (Job& job : jobs_) job.cancel();
}

bool Answer::gather(std::size_t prompt, double seconds) {
  const std::vector<Event> events = jobs_[prompt].take(seconds);
  const std::span choices = std::span(choices_).subspan(prompt * format_.choices, format_.choices);
  for (const Event& event : events) {
    if (event.ending == Ending::cancelled) {
      throw Refusal(503, "the request was cut short, as the server or the client is stopping");
    }
    for (ChoiceWriter& choice : event.is_prompt ? choices : choices.subspan(event.choice, 1)) {
      choice.add(event);
      if (format_.is_stream && choice.has_news()) send_chunk(choice);
    }
  }
  return !events.empty();
}

void Answer::send_chunk(ChoiceWriter& choice) {
  unsent_ += server_sent(
      concat(opening_, choice.take(), format_.streams_usage ? R"(],"usage":null})" : "]}"));
}

std::string Answer::usage() const {
  Usage total;
  for (const Job& job : jobs_) {
    const Usage one = job.usage();
    total.prompt_tokens += one.prompt_tokens;
    total.cached_tokens += one.cached_tokens;
    total.completion_tokens += one.completion_tokens;
    total.tokens_out_of_sight += one.tokens_out_of_sight;
    total.state_bytes += one.state_bytes;
  }
  return concat(R"({"prompt_tokens":)", total.prompt_tokens, R"(,"completion_tokens":)",
                total.completion_tokens, R"(,"total_tokens":)",
                total.prompt_tokens + total.completion_tokens,
                R"(,"prompt_tokens_details":{"cached_tokens":)", total.cached_tokens,
                R"(},"tokens_out_of_sight":)", total.tokens_out_of_sight, R"(,"state_bytes":)",
                total.state_bytes, "}");
}

void Answer::end() {
  has_ended_ = true;
  if (format_.is_stream) {
    if (format_.streams_usage) {
      unsent_ += server_sent(concat(opening_, R"(],"usage":)", usage(), "}"));
    }
    unsent_ += server_sent("[DONE]");
    return;
  }
  std::string choices;
  for (ChoiceWriter& choice : choices_) append_element(choices, choice.take());
  unsent_ = concat(opening_, choices, R"(],"usage":)", usage(), "}");
}

void Answer::end_with_error(int status, const std::string& message) {
  cancel();
  has_ended_ = true;
  const std::string body = Refusal(status, message).body();
  unsent_ += format_.is_stream ? server_sent(body) : body;
  if (!format_.is_stream) status_ = status;
}

}  // namespace retain::detail::openai
