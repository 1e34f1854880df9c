// Serves many requests at once. Each gets the tokens and log-probabilities, to the bit, that it
// would get alone and with no cache, and with a seed the text that a Session would write.
//
//     retain::Scheduler scheduler(model);
//     retain::Job job = scheduler.submit({.prompt = "It is a truth"});
//     while (scheduler.step()) {
//       for (const retain::Event& event : job.take()) std::cout << event.text;
//     }
//
// A server gives `run` a thread, and each client's thread calls `submit` and `take`.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "retain/prefix_cache.hpp"
#include "retain/session.hpp"

namespace retain {

namespace detail {
struct Mailbox;
class Dispatcher;
}  // namespace detail

struct Request {
  static constexpr Index kMostLikeliest = 20;

  /// Text, which gets the begin token once; ids, which are taken as they are; or messages, which go
  /// through the chat template and stay text whatever special tokens they spell.
  std::variant<std::string, std::vector<Token>, std::vector<Message>> prompt = {};
  // These three are as in GenerateOptions, with a reply's defaults for messages.
  std::optional<Index> max_tokens = {};
  Sampling sampling = {};
  std::vector<std::string> stop = {};
  /// From −2 to 2. It comes off the logit of each token that the choice has written.
  double presence_penalty = 0;
  double frequency_penalty = 0;             ///< The same, once for each time that it was written.
  std::map<Token, double> logit_bias = {};  ///< From −100 to 100, added to those tokens' logits.
  /// How many answers to write from one reading of the prompt. Choice i has the seed plus i.
  Index choices = 1;
  /// Asks for each token's log-probability, and for so many of the likeliest tokens in its place.
  /// They are the model's own, before any penalty, bias or temperature.
  std::optional<Index> logprobs = {};
  /// The prompt's tokens come first, as events of choice 0. With `logprobs` all of them must be
  /// read, so the cache is not used.
  bool echo = false;
  std::string tenant = {};  ///< One of PrefixCacheOptions::tenants.
  /// The request pauses while so many events wait to be taken. 0 means never.
  Index most_unread = 0;
};

struct LikelyToken {
  Token token = 0;
  double logprob = 0;

  bool operator==(const LikelyToken&) const = default;
};

/// One token of a choice, or its ending, or both.
struct Event {
  Index choice = 0;
  bool is_prompt = false;
  /// An end token and those of a stop string come too, with no text.
  std::optional<Token> token = {};
  /// Whole characters. What may be the start of a stop string comes with a later event.
  std::string text = {};
  std::optional<double> logprob = {};       ///< The first token of a prompt has none.
  std::vector<LikelyToken> likeliest = {};  ///< The likeliest first.
  Ending ending = Ending::none;             ///< Set in the last event of each choice.

  bool operator==(const Event&) const = default;
};

struct Usage {
  Index prompt_tokens = 0;
  Index cached_tokens = 0;      ///< Those of the prompt that did not have to be read.
  Index completion_tokens = 0;  ///< Of all choices.
  /// Those that attention no longer sees, in the longest choice. A system prompt is never one.
  Index tokens_out_of_sight = 0;
  std::size_t state_bytes = 0;  ///< Of one choice's stream.
};

/// The scheduler is full or is stopping. The same request may be taken later.
class RETAIN_API Busy : public Error {
 public:
  using Error::Error;
};

/// A request that has been taken. Destroying it cancels the request. Threads may share it, and it
/// may outlive the scheduler.
class RETAIN_API Job {
 public:
  Job(Job&&) noexcept;
  Job& operator=(Job&&) noexcept;
  ~Job();

  /// The events since the last call. If there are none and it is not done, it waits up to `seconds`
  /// for one. Throws Error, after the earlier events have been taken, if the request has failed.
  std::vector<Event> take(double seconds = 0);
  /// Whether it has ended, and `take` has given all that there is.
  bool is_done() const;
  /// No later step works on it. Its unfinished choices end as Ending::cancelled.
  void cancel();
  /// So far. It is final once the job is done.
  Usage usage() const;

 private:
  friend class Scheduler;
  RETAIN_INTERNAL explicit Job(std::shared_ptr<detail::Mailbox> mailbox);

  std::shared_ptr<detail::Mailbox> mailbox_;
};

struct SchedulerOptions {
  ContextOptions context = {};
  /// How many choices are worked on at once. Other requests wait, in order.
  Index most_live = 64;
  /// Requests beyond `most_live` + `most_queued` are refused.
  Index most_queued = 256;
  /// For the streams of live requests, each counted at the size that `max_tokens` lets it reach.
  /// 0 means 4 GiB, or a quarter of the machine's or the GPU's memory if that is less.
  std::size_t live_bytes = 0;
  /// A step reads as much of the prompts as it expects to fit in this time.
  double step_seconds = 0.1;
  // As in StreamOptions. For messages, `keep` is by default the length of the system prompt.
  Index token_limit = 0;
  std::optional<Index> keep = {};
};

struct SchedulerStatistics {
  // Now.
  Index live = 0;  ///< Requests.
  Index queued = 0;
  std::size_t live_bytes = 0;  ///< As SchedulerOptions counts them.
  // Since it was made.
  Index completed = 0;
  Index cancelled = 0;
  Index failed = 0;
  Index refused = 0;  ///< With Busy.
  Index tokens_cached = 0;
  Index tokens_read = 0;  ///< Of prompts.
  Index tokens_written = 0;
  Index steps = 0;
  double step_seconds = 0;  ///< Of them all.
};

/// Threads may share it. It has threads of its own to copy and load states, so that no step waits
/// for those. Destroying it cancels what is unfinished; no call on it may then be in progress.
class RETAIN_API Scheduler {
 public:
  /// Throws Error if the model has no tokenizer.
  explicit Scheduler(const Model& model, const SchedulerOptions& options = {},
                     const PrefixCache& cache = PrefixCache());
  Scheduler(Scheduler&&) noexcept;
  Scheduler& operator=(Scheduler&&) noexcept;
  ~Scheduler();

  /// Tokenizes and checks the request on the caller's thread. Throws Busy if there is no place for
  /// it now, and Error if it is wrong or could never fit.
  Job submit(const Request& request);

  /// Writes a token for each choice that is being written, and reads some of the prompts. Returns
  /// false, at once, if there is no request, or if all wait for their events to be taken.
  bool step();
  /// Steps whenever there is work, until `stop` has been called and every request has ended.
  void run();
  /// Refuses new requests, and cancels those that are unfinished after `seconds`. It does not wait.
  void stop(double seconds = 0);

  SchedulerStatistics statistics() const;

 private:
  std::unique_ptr<detail::Dispatcher> dispatcher_;
};

}  // namespace retain
