#include <algorithm>
#include <utility>

#include "retain/tokenizer.hpp"
#include "text/utf8.hpp"

namespace retain {

TextDecoder::TextDecoder(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

std::string_view TextDecoder::push(Token token) {
  if (!tokenizer_.is_special(token)) held_ += tokenizer_.bytes(token);
  return drain(false);
}

std::string_view TextDecoder::finish() { return drain(true); }

std::string_view TextDecoder::drain(bool is_last) {
  text_.clear();
  while (true) {
    const std::size_t valid = detail::valid_prefix(held_);
    text_.append(held_, 0, valid);
    held_.erase(0, valid);
    const std::size_t unfinished = detail::unfinished_prefix(held_);
    if (held_.empty() || (unfinished == held_.size() && !is_last)) return text_;
    text_ += "\uFFFD";
    held_.erase(0, std::max<std::size_t>(unfinished, 1));
  }
}

}  // namespace retain
