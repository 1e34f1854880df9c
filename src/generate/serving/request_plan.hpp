// All that can be worked out about a request before it is served.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "generate/writer.hpp"
#include "retain/scheduler.hpp"

namespace retain::detail {

/// The places where a state is worth keeping, and whether each is a Prefix::is_landmark.
using Marks = std::map<Index, bool>;

struct RequestPlan {
  Request request = {};  ///< Without its prompt.
  std::vector<Token> prompt = {};
  bool is_chat = false;
  Index begin_tokens = 0;  ///< How many the model reads before any text.
  Index added_tokens = 0;  ///< How many of those a text did not spell out itself.
  Index max_tokens = 0;
  std::vector<Writer> writers = {};  ///< One for each choice.
  StreamOptions stream = {};
  std::size_t bytes = 0;  ///< That its streams may reach.
  Index longest_to_cut = 0;
  Marks marks = {};
  // As in Prefix.
  Index lasting = 0;
  std::vector<Index> branches = {};

  bool scores_prompt() const { return request.echo && request.logprobs; }
};

/// Threads may share it.
class RequestPlanner {
 public:
  /// States of up to `small_state` bytes are also kept at some of a conversation's earlier
  /// messages.
  RequestPlanner(const Model& model, const SchedulerOptions& options, std::size_t small_state);

  /// Throws Error if the request is wrong.
  RequestPlan plan(const Request& request) const;

 private:
  void read_text(RequestPlan& plan, std::string_view text) const;
  void read_messages(RequestPlan& plan, const std::vector<Message>& messages) const;
  void mark_messages(RequestPlan& plan, const std::vector<Message>& messages,
                     std::int64_t clock) const;
  Index firm_place(const RequestPlan& plan, Index place) const;
  void choose_length(RequestPlan& plan) const;
  void choose_writers(RequestPlan& plan) const;
  std::size_t stream_bytes(const RequestPlan& plan, Index tokens) const;

  Model model_;
  Stream fresh_;
  std::size_t small_state_;
  std::optional<ChatTemplate> template_;
  std::string template_fault_;
};

}  // namespace retain::detail
