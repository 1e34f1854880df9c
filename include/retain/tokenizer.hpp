#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "retain/error.hpp"
#include "retain/types.hpp"

namespace retain {

namespace detail {
struct TokenizerAccess;
struct TokenizerData;
}  // namespace detail

struct EncodeOptions {
  /// The text goes on from an earlier one, so it gets none of the space that some tokenizers put
  /// before a text.
  bool continues = false;
};

/// A Hugging Face or SentencePiece tokenizer. It is immutable and cheap to copy, and threads may
/// share it.
class RETAIN_API Tokenizer {
 public:
  /// From whatever Model::load accepts, or from a tokenizer.json or tokenizer.model itself. Throws
  /// Error if that asks for a step that is not implemented.
  static Tokenizer load(const std::filesystem::path& path);
  /// From the bytes of a converted model, a tokenizer.json or a tokenizer.model. It keeps none.
  static Tokenizer load(std::span<const std::byte> bytes);

  /// One more than the highest id.
  Index vocabulary() const;

  /// Adds no begin or end token; an added token written out in the text gets its id.
  std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const;

  /// A whole text, as TextDecoder gives it.
  std::string decode(std::span<const Token> tokens) const;

  /// What the checkpoint puts before a text. If the tokenizer's files do not say, that is the
  /// model's `begin_token`, provided it is special.
  std::vector<Token> tokens_before_text(std::optional<Token> begin_token = {}) const;
  /// What it puts after a whole text, which is usually nothing.
  std::vector<Token> tokens_after_text() const;
  /// The special token with which a model ends its text, if the tokenizer's files name one.
  std::optional<Token> end_token() const;

  /// What a token stands for, which may be part of a character. Empty for an id not in use.
  std::string_view bytes(Token token) const;
  /// Whether it is a marker, such as the begin token, and not text.
  bool is_special(Token token) const;

 private:
  friend struct detail::TokenizerAccess;
  friend class ChatTemplate;
  friend class TextEncoder;
  friend class TextDecoder;
  RETAIN_INTERNAL explicit Tokenizer(std::shared_ptr<const detail::TokenizerData> data);

  std::shared_ptr<const detail::TokenizerData> data_;
};

/// Tokenizes text as it arrives, cut anywhere, to the ids that Tokenizer::encode gives the whole.
/// It holds back what later bytes could change: usually one word, and never more than a fixed
/// amount.
class RETAIN_API TextEncoder {
 public:
  explicit TextEncoder(const Tokenizer& tokenizer, EncodeOptions options = {});
  TextEncoder(TextEncoder&&) noexcept;
  TextEncoder& operator=(TextEncoder&&) noexcept;
  ~TextEncoder();

  /// Appends to `tokens` those that are now certain.
  void push(std::string_view bytes, std::vector<Token>& tokens);
  /// Appends the rest, and is ready for another text.
  void finish(std::vector<Token>& tokens);

 private:
  class RETAIN_INTERNAL Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

/// All that a decoder remembers. Any value is valid.
struct DecoderState {
  std::string held = {};    ///< The start of a character.
  bool is_at_start = true;  ///< If not, as after a prompt, a leading space is kept.
};

/// Turns tokens into text as they arrive. What it returns is always valid UTF-8: half a character
/// waits for its other half, and bytes that make no character become U+FFFD. Special tokens are
/// left out, and so is the space that the tokenizer puts before a text.
class RETAIN_API TextDecoder {
 public:
  explicit TextDecoder(Tokenizer tokenizer, DecoderState state = {});

  const DecoderState& state() const { return state_; }

  /// The text that `token` completes, valid until the next call.
  std::string_view push(Token token);
  /// U+FFFD if half a character is still waiting. It is then ready for another text.
  std::string_view finish();

 private:
  RETAIN_INTERNAL void make_room(std::size_t bytes);
  RETAIN_INTERNAL std::string_view drain(bool is_last);

  Tokenizer tokenizer_;
  DecoderState state_;
  std::string text_;
};

}  // namespace retain
