// OpenAI's API on a Scheduler, from a request's body to a response's. It knows nothing of sockets,
// headers or keys, so any HTTP server can carry it. docs/serve.md lists what it takes.
//
//     retain::OpenAiResponse response = api.chat(body);
//     while (!response.is_done()) send(response.take(1));
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "retain/scheduler.hpp"

namespace retain {

namespace detail::openai {
class Answer;
struct ServedModel;
}  // namespace detail::openai

/// Destroying it cancels the request. One thread at a time may use it, but any may `cancel`.
class RETAIN_API OpenAiResponse {
 public:
  OpenAiResponse(OpenAiResponse&&) noexcept;
  OpenAiResponse& operator=(OpenAiResponse&&) noexcept;
  ~OpenAiResponse();

  /// Whether the body is server-sent events. The status is then 200, and a later failure is the
  /// last event. Otherwise the body is JSON, and comes whole from the last `take`.
  bool is_stream() const;
  /// HTTP's. Unless it is a stream, it is final only once the response is done.
  int status() const;
  /// The next part of the body, which may be empty. It waits up to `seconds` for one.
  std::string take(double seconds = 0);
  bool is_done() const;
  /// No later step works on it, and it ends with an error.
  void cancel();

 private:
  friend class OpenAiApi;
  RETAIN_INTERNAL explicit OpenAiResponse(std::unique_ptr<detail::openai::Answer> answer);

  std::unique_ptr<detail::openai::Answer> answer_;
};

/// A request that is wrong, or that finds no place, gets a response with OpenAI's error and its
/// status. Threads may share this. The scheduler must outlive it.
class RETAIN_API OpenAiApi {
 public:
  static constexpr std::size_t kMostBodyBytes = std::size_t{4} << 20;

  /// `model` is the scheduler's, and `name` is what responses call it.
  OpenAiApi(Scheduler& scheduler, const Model& model, std::string name);

  /// POST /v1/chat/completions
  OpenAiResponse chat(std::string_view body, std::string_view tenant = {}) const;
  /// POST /v1/completions
  OpenAiResponse completions(std::string_view body, std::string_view tenant = {}) const;
  /// GET /v1/models, or with a name GET /v1/models/NAME
  OpenAiResponse models(std::string_view name = {}) const;

  /// The body for a server's own refusal.
  static std::string error(int status, std::string_view message);

 private:
  Scheduler* scheduler_;
  std::shared_ptr<const detail::openai::ServedModel> served_;
};

}  // namespace retain
