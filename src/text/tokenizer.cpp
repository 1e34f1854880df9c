#include "retain/tokenizer.hpp"

#include <system_error>
#include <utility>

#include "text/tokenizer_data.hpp"

namespace retain {

Tokenizer::Tokenizer(std::shared_ptr<const detail::TokenizerData> data) : data_(std::move(data)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& path) {
  std::error_code reported_on_opening;
  const bool is_folder = std::filesystem::is_directory(path, reported_on_opening);
  return Tokenizer(std::make_shared<const detail::TokenizerData>(
      detail::read_tokenizer_json(is_folder ? path / "tokenizer.json" : path)));
}

Index Tokenizer::size() const { return std::ssize(data_->vocabulary); }

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  std::vector<Token> tokens;
  TextEncoder encoder(*this);
  encoder.push(text, tokens);
  encoder.finish(tokens);
  return tokens;
}

std::string_view Tokenizer::bytes(Token token) const {
  return token >= 0 && token < size() ? data_->vocabulary[token].bytes : std::string_view();
}

bool Tokenizer::is_special(Token token) const {
  return token >= 0 && token < size() && data_->vocabulary[token].is_special;
}

}  // namespace retain
