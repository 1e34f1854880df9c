#include <algorithm>
#include <utility>

#include "base/strings/utf8.hpp"
#include "retain/tokenizer.hpp"
#include "text/tokenizer_data.hpp"

namespace retain {

TextDecoder::TextDecoder(Tokenizer tokenizer, DecoderState state)
    : tokenizer_(std::move(tokenizer)), state_(std::move(state)) {}

std::string_view TextDecoder::push(Token token) {
  std::string_view bytes = tokenizer_.is_special(token) ? "" : tokenizer_.bytes(token);
  make_room(bytes.size());
  if (!bytes.empty() && std::exchange(state_.is_at_start, false)) {
    if (tokenizer_.data_->strips_first_space && bytes[0] == ' ') bytes.remove_prefix(1);
  }
  state_.held += bytes;
  return drain(false);
}

std::string_view TextDecoder::finish() {
  make_room(0);
  state_.is_at_start = true;
  return drain(true);
}

/// Ahead of any change, so that running out of memory makes none. A byte may become U+FFFD.
void TextDecoder::make_room(std::size_t bytes) {
  state_.held.reserve(state_.held.size() + bytes);
  text_.reserve(3 * (state_.held.size() + bytes));
}

std::string_view TextDecoder::drain(bool is_last) {
  text_.clear();
  std::string_view rest = state_.held;
  while (true) {
    const std::size_t valid = detail::valid_prefix(rest);
    text_ += rest.substr(0, valid);
    rest.remove_prefix(valid);
    const std::size_t unfinished = detail::unfinished_prefix(rest);
    if (rest.empty() || (unfinished == rest.size() && !is_last)) break;
    text_ += "\uFFFD";
    rest.remove_prefix(std::max<std::size_t>(unfinished, 1));
  }
  state_.held.erase(0, state_.held.size() - rest.size());
  return text_;
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  TextDecoder decoder(*this);
  std::string text;
  for (const Token token : tokens) text += decoder.push(token);
  return text.append(decoder.finish());
}

}  // namespace retain
