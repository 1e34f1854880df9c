#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "retain/error.hpp"
#include "retain/types.hpp"

namespace retain {

namespace detail {
struct TokenizerData;
}

/// A byte-level BPE tokenizer. It is immutable and cheap to copy, and threads may share it.
class Tokenizer {
 public:
  /// From a Hugging Face tokenizer.json, or the directory that holds one. Throws Error if the file
  /// asks for a step that is not implemented.
  static Tokenizer load(const std::filesystem::path& path);

  /// One more than the highest id.
  Index size() const;

  /// Adds no begin or end token; an added token written out in the text gets its id. Nothing is
  /// changed or dropped, and each byte that is not valid UTF-8 gets a token of its own.
  std::vector<Token> encode(std::string_view text) const;

  /// What a token stands for, which may be part of a character. Empty for an id not in use.
  std::string_view bytes(Token token) const;
  /// Whether it is a marker, such as the begin token, and not text.
  bool is_special(Token token) const;

 private:
  friend class TextEncoder;
  explicit Tokenizer(std::shared_ptr<const detail::TokenizerData> data);

  std::shared_ptr<const detail::TokenizerData> data_;
};

/// Tokenizes text as it arrives, cut anywhere, to the ids that Tokenizer::encode gives the whole.
/// It holds back the word that later bytes could change, and after a very long word an eighth more.
class TextEncoder {
 public:
  explicit TextEncoder(const Tokenizer& tokenizer);
  TextEncoder(TextEncoder&&) noexcept;
  TextEncoder& operator=(TextEncoder&&) noexcept;
  ~TextEncoder();

  /// Appends to `tokens` those that are now certain.
  void push(std::string_view bytes, std::vector<Token>& tokens);
  /// Appends the rest, and is ready for another text.
  void finish(std::vector<Token>& tokens);

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

/// Turns tokens into text as they arrive. What it returns is always valid UTF-8: half a character
/// waits for its other half, and bytes that make no character become U+FFFD. Special tokens are
/// left out.
class TextDecoder {
 public:
  explicit TextDecoder(Tokenizer tokenizer);

  /// The text that `token` completes, valid until the next call.
  std::string_view push(Token token);
  /// U+FFFD if half a character is still waiting. It is then ready for another text.
  std::string_view finish();

 private:
  std::string_view drain(bool is_last);

  Tokenizer tokenizer_;
  std::string held_;
  std::string text_;
};

}  // namespace retain
