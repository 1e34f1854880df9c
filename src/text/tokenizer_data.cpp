#include "text/tokenizer_data.hpp"

#include <charconv>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"

namespace retain::detail {

TokenizerData::Entry& TokenizerDraft::entry(Token token) {
  if (token >= std::ssize(vocabulary)) vocabulary.resize(token + 1);
  return vocabulary[token];
}

std::string TokenizerDraft::with_spaces(std::string_view spelling) const {
  std::string bytes;
  append_replacing(spelling, space, " ", bytes);
  return bytes;
}

void TokenizerDraft::add(const Added& added) {
  const std::string sought = added.is_normalized ? normalizer.apply(added.content) : added.content;
  AddedToken token = added.token;
  token.is_special = added.is_special;
  token.lead = added.is_normalized ? normalizer.prefix.size() : 0;
  (added.is_normalized ? added_to_normalized : added_to_raw).add(sought, token);
  // The model gives a token of the vocabulary too, and there "Ġof" stands for " of".
  const auto known = ids.find(sought);
  const bool keeps_bytes = known != ids.end() && known->second == added.token.token;
  Entry& target = entry(added.token.token);
  target.is_special = added.is_special;
  if (added.is_special) {
    target.bytes = added.content;
  } else if (!keeps_bytes) {
    target.bytes = with_spaces(sought);
  }
  added_contents.insert(added.content);
  ids[added.content] = added.token.token;
}

std::optional<char> byte_named_by(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling.back() != '>') return {};
  unsigned char byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return static_cast<char>(byte);
}

std::string read_token_content(const Json& content) {
  std::string text = content.string();
  if (text.empty() || text.size() > TokenizerDraft::kLongestToken) {
    content.reject(concat("but must have 1 to ", TokenizerDraft::kLongestToken, " bytes"));
  }
  return text;
}

Token read_token_id(const Json& id) {
  return static_cast<Token>(id.integer(0, TokenizerDraft::kHighestId));
}

TokenizerDraft::Added read_added_token(const Json& added, Token token, bool is_special) {
  TokenizerDraft::Added result = {read_token_content(added["content"])};
  result.token = {.token = token,
                  .is_single_word = added["single_word"].boolean(false),
                  .strips_left = added["lstrip"].boolean(false),
                  .strips_right = added["rstrip"].boolean(false)};
  result.is_special = added["special"].boolean(false) || is_special;
  result.is_normalized = added["normalized"].boolean(!result.is_special);
  result.has_options = true;
  result.states_normalized = !added["normalized"].is_null();
  return result;
}

}  // namespace retain::detail
