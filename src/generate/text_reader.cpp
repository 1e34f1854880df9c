#include "generate/text_reader.hpp"

#include <utility>

namespace retain::detail {

std::vector<Token> begin_tokens(const Model& model) {
  return model.tokenizer().tokens_before_text(model.info().begin_token);
}

bool has_begun(const Stream& stream) {
  return stream.position() > begin_tokens(stream.model()).size();
}

TextReader::TextReader(const Stream& stream)
    : encoder_(stream.model().tokenizer(), {.continues = has_begun(stream)}) {
  std::vector<Token> begin = begin_tokens(stream.model());
  if (begin.size() == 1 && !has_begun(stream)) repeated_ = begin.front();
  if (stream.position() == 0) opening_ = std::move(begin);
}

void TextReader::push(std::string_view bytes, bool is_last, std::vector<Token>& tokens) {
  const Index first = std::ssize(tokens);
  encoder_.push(bytes, tokens);
  if (is_last) encoder_.finish(tokens);
  if (std::ssize(tokens) > first && std::exchange(repeated_, std::nullopt) == tokens[first]) {
    tokens.erase(tokens.begin() + first);
  }
}

}  // namespace retain::detail
