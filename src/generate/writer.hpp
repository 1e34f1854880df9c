#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "generate/choosing.hpp"
#include "generate/notes.hpp"
#include "generate/stop_filter.hpp"
#include "retain/session.hpp"
#include "retain/state_file.hpp"

namespace retain::detail {

/// All of a session that lies between logits and text: the options, the sampler's place, and what
/// is held back. It is cheap to copy, so a change is tried on a copy and kept once nothing can
/// fail.
class Writer {
 public:
  struct Drawn {
    Token token;
    bool has_ended;  ///< At an end token or a stop string.
  };

  /// Goes on from what was saved with a stream, whose options become the defaults.
  explicit Writer(Model model, StreamExtras saved = {});
  StreamExtras extras() const;

  /// Fills in the defaults, and throws Error if an option is out of range.
  void choose(const GenerateOptions& options);
  const SamplerOptions& options() const { return *options_; }

  /// The part of a prompt that is whole characters. The rest comes first in the next.
  std::string whole_characters(std::string_view bytes);
  const std::string& half_character() const { return unread_; }
  std::string take_half_character() { return std::exchange(unread_, {}); }

  /// Follows a stream that takes tokens which were not drawn here, or vectors.
  void follow(std::span<const Token> tokens);
  void follow_undo(Index tokens);
  /// Follows a stream whose text is now `tokens`, whatever it was.
  void start_after(std::span<const Token> tokens);

  /// What the next `draw` will ask of its row. It points into this.
  Draw next_draw(std::span<const Bias> biases = {}) const;
  /// The same for row 0, and for each later row if the draws so far give `guesses`. The questions
  /// point into `history`.
  std::vector<Question> next_draws(std::span<const Token> guesses,
                                   std::vector<Token>& history) const;
  /// The token's text, if it is certain, is then ready.
  Drawn draw(const LogitRow& row, std::span<const Bias> biases, DrawScratch& scratch,
             bool starts_text);
  /// Makes ready what was held back as the possible start of a stop string.
  void release() { ready_ += filter_.release(); }
  /// The same, and U+FFFD for half a character, since nothing is to follow.
  void finish();
  std::string take_ready() { return std::exchange(ready_, {}); }
  void put_back(std::string_view text) { ready_.insert(0, text); }

  bool is_in_word() const { return is_in_word_; }

 private:
  Index remembered() const;
  void note_last(Token token);
  bool is_end(Token token) const;

  Model model_;
  const Tokenizer* tokenizer_;  ///< The model's. Null if it takes only ids.
  std::shared_ptr<const Notes> others_notes_;
  std::optional<SamplerOptions> saved_options_;
  std::vector<std::string> saved_stops_;

  std::optional<SamplerOptions> options_;  ///< Empty until some have been chosen.
  SamplerState sampler_;
  std::string unread_;     ///< The start of a character, which the stream has not taken.
  std::string undecoded_;  ///< One that it has taken.
  StopFilter filter_;
  std::string ready_;  ///< To be shown.
  bool is_in_word_ = false;
};

}  // namespace retain::detail
