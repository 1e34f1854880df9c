#pragma once

#include <span>
#include <vector>

#include "runtime/logit_rows.hpp"

namespace retain::detail {

/// Feeds a stream a token at a time, and has its layers take guesses at the next tokens in the same
/// pass. A right guess then costs no pass. The stream shows nothing of this: its position is that
/// of the tokens that were fed, and whatever else is done with it first takes the guesses back.
class Lookahead {
 public:
  /// Lets a stream at its start take up to `most` guesses at a time, if its form allows any.
  static void allow(Stream& stream, Index most);
  /// How many can go with its next token, for which it must have room.
  static Index room_in(const Stream& stream);

  /// If `token` is the next guess, the stream moves past it as in Stream::feed.
  bool confirm(Stream& stream, Token token);
  /// As Stream::feed of the first token, if there is one. The others are guesses. A backend that
  /// keeps its logits needs a question for the row after each, or one if there is no token.
  void feed(Context& context, Stream& stream, std::span<const Token> tokens,
            std::span<const Question> questions = {});
  /// The row for the stream's next token, after either of those two.
  LogitRow next_row(const Stream& stream) const;
  /// Frees the memory that guesses needed, unless some are open. Only just after a token.
  void rest(Stream& stream);

 private:
  void run_ahead(Context& context, Stream& stream, std::span<const Token> tokens,
                 std::span<const Question> questions);
  void show_row(StreamData& stream);

  // Of the last pass that had guesses. Those that are open are its last StreamData::ahead.
  std::vector<Token> tokens_;
  LogitRows rows_;
  Answer answer_ = {};  ///< In place of StreamData::logits, if the backend keeps those.
  Index passes_since_ = 0;
};

}  // namespace retain::detail
