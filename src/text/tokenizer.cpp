#include "retain/tokenizer.hpp"

#include <utility>

#include "formats/bytes.hpp"
#include "text/tokenizer_config.hpp"

namespace retain {

Tokenizer::Tokenizer(std::shared_ptr<const detail::TokenizerData> data) : data_(std::move(data)) {}

struct detail::TokenizerAccess {
  static Tokenizer make(TokenizerData data) {
    return Tokenizer(std::make_shared<const TokenizerData>(std::move(data)));
  }
};

Tokenizer detail::make_tokenizer(const TokenizerFiles& files, const std::filesystem::path& origin) {
  return TokenizerAccess::make(parse_tokenizer(files, origin));
}

Tokenizer Tokenizer::load(const std::filesystem::path& path) {
  const std::filesystem::path found = detail::locate_tokenizer(path);
  return detail::make_tokenizer(detail::read_tokenizer_files(found), found);
}

Tokenizer Tokenizer::load(std::span<const std::byte> bytes) {
  const std::filesystem::path name = "the buffer";
  return detail::make_tokenizer(tokenizer_files_in(detail::SharedBytes::borrow(bytes), name), name);
}

Index Tokenizer::vocabulary() const { return std::ssize(data_->vocabulary); }

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  std::vector<Token> tokens;
  TextEncoder encoder(*this, options);
  encoder.push(text, tokens);
  encoder.finish(tokens);
  return tokens;
}

std::vector<Token> Tokenizer::tokens_before_text(std::optional<Token> begin_token) const {
  if (data_->before_text) return *data_->before_text;
  // A config.json often keeps a default id that its tokenizer uses for ordinary text.
  if (begin_token && is_special(*begin_token)) return {*begin_token};
  return {};
}

std::vector<Token> Tokenizer::tokens_after_text() const { return data_->after_text; }

std::optional<Token> Tokenizer::end_token() const { return data_->end_token; }

std::string_view Tokenizer::bytes(Token token) const {
  return token >= 0 && token < vocabulary() ? data_->vocabulary[token].bytes : std::string_view();
}

bool Tokenizer::is_special(Token token) const {
  return token >= 0 && token < vocabulary() && data_->vocabulary[token].is_special;
}

}  // namespace retain
