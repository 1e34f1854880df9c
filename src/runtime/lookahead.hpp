#pragma once

#include <span>
#include <vector>

#include "retain/stream.hpp"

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
  /// As Stream::feed of the first token. The others are guesses.
  void feed(Context& context, Stream& stream, std::span<const Token> tokens);
  /// Frees the memory that guesses needed, unless some are open. Only just after one of those two.
  void rest(Stream& stream);

 private:
  void run_ahead(Context& context, Stream& stream, std::span<const Token> tokens);
  void show_logits(StreamData& stream) const;

  // Of the last pass that had guesses. Those that are open are its last StreamData::ahead.
  std::vector<Token> tokens_;
  std::vector<float> logits_;  ///< [tokens, vocabulary]
  Index passes_since_ = 0;
};

}  // namespace retain::detail
