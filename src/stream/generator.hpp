#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "retain/state_file.hpp"
#include "retain/tokenizer.hpp"
#include "stream/stop_filter.hpp"

namespace retain::detail {

/// Text that an interrupted command could not write out.
constexpr const char* kUnwritten = "text.unwritten";

/// What a sampler goes on from, whether or not one was saved.
SamplerState sampler_state(const StreamExtras& extras);

/// A text that grows by prompts and by the model's own tokens. Stopped between any two tokens, and
/// made again from its stream and its extras, it writes what it would have written.
class Generator {
 public:
  struct Step {
    std::string text;        ///< Valid UTF-8, and often empty.
    bool has_ended = false;  ///< At an end token or a stop string. The stream has taken those too.
  };

  /// Goes on from `stream`, which must outlive it, and from `extras`, which must have a sampler.
  /// `has_begun` tells whether the stream has taken more than the tokens that come before any text.
  Generator(Stream& stream, const Tokenizer& tokenizer, const StreamExtras& extras, bool has_begun);

  /// In place of the earlier stop strings.
  void stop_at(std::vector<std::string> stops);

  /// The tokens of a prompt that are certain once `bytes` have come, for `take`. Half a character
  /// at its end waits for the next prompt, unless the model writes first.
  std::vector<Token> encode(std::string_view bytes, bool ends_prompt);
  void take(Context& context, std::span<const Token> tokens);

  /// Writes one token. Throws Error if nothing has come that could predict one. After any error,
  /// that token is still to be written.
  Step next(Context& context);
  /// The same in two halves, so that the text can be shown before the stream spends a step on it.
  /// Until `feed_drawn`, the generator must not go on, and the stream must not be saved.
  Step draw(Context& context);
  void feed_drawn(Context& context);

  /// What was held back as the possible start of a stop string.
  std::string release() { return filter_.release(); }
  /// The same, and U+FFFD for half a character, if nothing is to follow.
  std::string finish();

  /// Whether the last token ends in something other than white space.
  bool is_in_word() const { return is_in_word_; }
  const Sampler& sampler() const { return sampler_; }
  StreamExtras extras() const;
  /// One of those that came with the extras, which is then not passed on. Empty if it is missing.
  std::string remove_note(const std::string& name);

 private:
  template <class Change>
  auto all_or_nothing(const Change& change);
  void take_half_character(Context& context);
  void note_last(Token token);
  bool is_end(Token token) const;

  Stream& stream_;
  Tokenizer tokenizer_;
  Sampler sampler_;
  std::map<std::string, std::string> notes_;  ///< Those of others, which are passed on.
  bool has_begun_;
  bool is_in_word_;
  std::optional<TextEncoder> encoder_;  ///< During a prompt.
  std::string half_character_;
  TextDecoder decoder_;
  StopFilter filter_;
  Token drawn_ = 0;
  std::span<const float> logits_;  ///< The stream's, or empty if they are yet to be computed.
};

}  // namespace retain::detail
