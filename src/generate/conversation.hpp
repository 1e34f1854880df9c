#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "generate/notes.hpp"
#include "retain/chat.hpp"
#include "retain/stream.hpp"

namespace retain::detail {

/// Keeps a stream equal to one that has read the template's text for all the messages, while it
/// reads only what each turn adds.
///
/// A template may write a turn otherwise once it is past, and a reply may tokenize otherwise than
/// the model wrote it. So after each reply the next turn is rendered with a stand-in for its
/// message, and the stream goes back to where the two part.
class Conversation {
 public:
  /// Throws Error if the model has no template, or if that refuses the system prompt.
  Conversation(const Model& model, const std::optional<std::string>& system);
  /// Goes on from a stream that has been loaded, and takes its own out of the `notes`.
  Conversation(const Stream& stream, Notes& notes);
  static bool is_in(const Notes& notes);
  /// Only between replies.
  void write_notes(Notes& notes) const;

  /// An empty stream that keeps the system prompt in sight, and can take a reply back.
  Stream make_stream(const Model& model, StreamOptions options) const;
  /// `options`, with the undo for that.
  static StreamOptions with_undo(const Model& model, StreamOptions options);

  /// Adds a user's message, and opens the reply to it.
  void ask(Stream& stream, std::string_view message);
  bool is_replying() const { return reply_.has_value(); }
  /// Has the stream take more of the prompt, and returns how many tokens: 0 once it has all.
  Index read_some(Context& context, Stream& stream, Index most);
  /// Call this before the stream takes a token of the reply, so that `note` cannot fail.
  void prepare(Stream& stream, bool has_token, std::size_t bytes);
  void note(std::optional<Token> token, std::string_view text);
  /// Makes the reply a message, and takes back what the next turn will not start with.
  void close_reply(Stream& stream);

  const std::vector<Message>& messages() const { return messages_; }
  std::optional<std::string> system() const;
  /// The prompt and the reply so far.
  const std::vector<Token>& tokens() const { return tokens_; }

 private:
  std::vector<Token> prompt_for(std::vector<Message> messages, std::string_view next) const;
  void stay_within_reach(Stream& stream, Index more);
  void go_back(Stream& stream, Index place);
  void let_go_of_oldest(const Stream& stream, const std::vector<Token>& next_prompt);

  ChatTemplate template_;
  /// When it began, so that a template which writes the date does not rewrite its start each day.
  std::int64_t wall_clock_ = 0;
  std::vector<Message> messages_;
  std::vector<Token> tokens_;  ///< Of `messages_`, which may have lost their oldest.
  Index read_ = 0;             ///< How many of those the stream has taken.

  std::optional<std::string> reply_;  ///< So far, while one is open.
  Index settled_ = 0;                 ///< How many tokens no later turn will change.
  std::optional<Stream> fork_;        ///< At that place, once undo no longer reaches it.
};

}  // namespace retain::detail
