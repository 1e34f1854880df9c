#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "generate/serving/cache_store.hpp"
#include "generate/serving/choice.hpp"

namespace retain::detail {

/// How far one request has got. One thread at a time may use it.
class Task {
 public:
  /// The model, the store and `arithmetic`, which is the store's for it, must outlive this.
  Task(RequestPlan plan, const Model& model, CacheStore& store, const std::string& arithmetic);
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() = default;

  const RequestPlan& plan() const { return plan_; }
  std::span<Choice> choices() { return choices_; }
  bool has_started() const { return choices_.front().stream.has_value(); }
  bool has_ended() const;
  bool was_cancelled() const { return was_cancelled_; }
  const std::optional<std::string>& failure() const { return failure_; }
  Usage usage() const;

  /// Whether a state must be found, kept, forked or grown before it can go on.
  bool needs_tending() const;
  /// Does that, which takes too long for a step.
  void tend();

  /// How many tokens of the prompt its first stream has taken.
  Index read() const { return read_; }
  Index unread() const { return std::ssize(plan_.prompt) - read_; }
  /// The next of the prompt: at most so many, and none past a place where it must be tended.
  std::span<const Token> next_to_read(Index most) const;
  /// Asks about a row after each of so many next tokens of a prompt that is scored.
  void ask_of_prompt(Index tokens, LogitRows& rows) const;
  /// If the prompt is scored, `rows` has had those questions, from number `first` on.
  void note_read(Index tokens, const LogitRows& rows, Index first = 0);
  /// Those that draw from the row of `choice`. The first token of all comes from the first one's.
  std::span<Choice> drawing_with(Choice& choice) {
    return choice.written().empty() ? choices() : std::span(&choice, 1);
  }
  void write(Choice& choice, const LogitRow& row, DrawScratch& scratch) {
    events_.push_back(choice.write(row, scratch));
  }

  void cancel();
  /// Calls `work`, and fails if that throws. For want of device memory it is called again, as long
  /// as the cache can give some up.
  void attempt(const std::function<void()>& work);
  void fail(const char* reason) { failure_ = reason; }
  /// Once it has ended, hands its stream to the cache.
  void leave_state();
  std::vector<Event> take_events() { return std::exchange(events_, {}); }

 private:
  void start();
  Index room_for(Index position) const;
  bool is_at_mark() const;
  Prefix prefix_of(Stream stream) const;
  void keep_mark();
  void echo(Index index, const LogitRow& row);
  void end_all(Ending ending);

  RequestPlan plan_;
  const Model& model_;
  CacheStore& store_;
  const std::string& arithmetic_;
  std::vector<Choice> choices_;
  Scope scope_;
  TextDecoder echo_decoder_;
  Index cached_ = 0;
  Index read_ = 0;
  std::size_t left_bytes_ = 0;  ///< Of the stream that has gone to the cache.
  std::optional<Sight> sight_;
  std::vector<Event> events_;
  bool was_cancelled_ = false;
  std::optional<std::string> failure_;
};

}  // namespace retain::detail
