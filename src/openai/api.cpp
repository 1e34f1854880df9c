#include <ctime>
#include <new>
#include <utility>

#include "formats/bytes.hpp"
#include "formats/json_text.hpp"
#include "openai/answer.hpp"
#include "openai/refusal.hpp"
#include "retain/openai.hpp"

namespace retain {
namespace detail::openai {
namespace {

/// A response that is not streamed is held until its end. It may take about so much.
constexpr Index kMostHeldBytes = Index{16} << 20;
constexpr Index kBytesOfToken = 8;
constexpr Index kBytesOfLogprob = 64;

Index held_bytes(const Request& request, Index prompt_tokens) {
  const Index tokens = *request.max_tokens + (request.echo ? prompt_tokens : 0);
  const Index logprobs = request.logprobs ? 1 + *request.logprobs : 0;
  return request.choices * tokens * (kBytesOfToken + logprobs * kBytesOfLogprob);
}

Job submit_one_more(Scheduler& scheduler, const Request& request, Index submitted) {
  try {
    return scheduler.submit(request);
  } catch (const Busy&) {
    // If its own prompts fill the queue, trying later is no use.
    const SchedulerStatistics now = scheduler.statistics();
    if (submitted == 0 || now.live + now.queued > submitted) throw;
    throw Refusal(400, "there are more prompts than this server runs and queues at once", "prompt");
  }
}

std::vector<Job> submit_prompts(Scheduler& scheduler, Call& call) {
  std::vector<Job> jobs;
  Index held = 0;
  for (Call::Prompt& prompt : call.prompts) {
    call.request.prompt = std::move(prompt);
    jobs.push_back(submit_one_more(scheduler, call.request, std::ssize(jobs)));
    held += held_bytes(call.request, jobs.back().usage().prompt_tokens);
    if (!call.format.is_stream && held > kMostHeldBytes) {
      throw Refusal(413, concat("the response could take over ", kMostHeldBytes >> 20,
                                " MiB; set 'stream', or ask for fewer tokens or logprobs"));
    }
  }
  return jobs;
}

std::unique_ptr<Answer> refused(const Refusal& refusal) {
  return std::make_unique<Answer>(refusal.status(), refusal.body());
}

std::unique_ptr<Answer> answer_call(Scheduler& scheduler, const ServedModel& served,
                                    Endpoint endpoint, std::string_view body,
                                    std::string_view tenant) {
  try {
    Call call = parse_call(endpoint, body, served.model.info().vocabulary);
    call.request.tenant = tenant;
    return std::make_unique<Answer>(served, call.format, submit_prompts(scheduler, call));
  } catch (const Refusal& refusal) {
    return refused(refusal);
  } catch (const Busy& busy) {
    return refused({429, busy.what()});
  } catch (const Error& error) {
    return refused({400, error.what()});
  } catch (const std::bad_alloc&) {
    return refused({503, "the server is out of memory"});
  }
}

bool has_chat_template(const Tokenizer& tokenizer) {
  try {
    const ChatTemplate usable(tokenizer);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace
}  // namespace detail::openai

namespace openai = detail::openai;
using detail::concat;

OpenAiResponse::OpenAiResponse(std::unique_ptr<openai::Answer> answer)
    : answer_(std::move(answer)) {}
OpenAiResponse::OpenAiResponse(OpenAiResponse&&) noexcept = default;
OpenAiResponse& OpenAiResponse::operator=(OpenAiResponse&&) noexcept = default;
OpenAiResponse::~OpenAiResponse() = default;

bool OpenAiResponse::is_stream() const { return answer_->is_stream(); }
int OpenAiResponse::status() const { return answer_->status(); }
std::string OpenAiResponse::take(double seconds) { return answer_->take(seconds); }
bool OpenAiResponse::is_done() const { return answer_->is_done(); }
void OpenAiResponse::cancel() { answer_->cancel(); }

OpenAiApi::OpenAiApi(Scheduler& scheduler, const Model& model, std::string name)
    : scheduler_(&scheduler),
      served_(std::make_shared<openai::ServedModel>(
          openai::ServedModel{model, std::move(name), std::time(nullptr),
                              openai::has_chat_template(model.tokenizer())})) {
  model.fingerprint();  // Or the first request would wait for it.
}

OpenAiResponse OpenAiApi::chat(std::string_view body, std::string_view tenant) const {
  return OpenAiResponse(
      openai::answer_call(*scheduler_, *served_, openai::Endpoint::chat, body, tenant));
}

OpenAiResponse OpenAiApi::completions(std::string_view body, std::string_view tenant) const {
  return OpenAiResponse(
      openai::answer_call(*scheduler_, *served_, openai::Endpoint::completions, body, tenant));
}

OpenAiResponse OpenAiApi::models(std::string_view name) const {
  if (!name.empty() && name != served_->name) {
    const std::string message = concat("the model '", detail::shorten(name, 100),
                                       "' is not served here, but '", served_->name, "' is");
    return OpenAiResponse(openai::refused({404, message, "model", "model_not_found"}));
  }
  const std::string model =
      concat(R"({"id":)", detail::json_text(served_->name), R"(,"object":"model","created":)",
             served_->created, R"(,"owned_by":"retain","has_chat_template":)",
             detail::json_text(served_->has_chat_template), "}");
  return OpenAiResponse(std::make_unique<openai::Answer>(
      200, name.empty() ? concat(R"({"object":"list","data":[)", model, "]}") : model));
}

std::string OpenAiApi::error(int status, std::string_view message) {
  return openai::Refusal(status, std::string(message)).body();
}

}  // namespace retain
