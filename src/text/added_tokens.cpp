#include "text/added_tokens.hpp"

namespace retain::detail {

void AddedTokens::add(const std::string& content, Token token) {
  tokens_[content] = token;
  first_bytes_.set(static_cast<unsigned char>(content.front()));
}

AddedTokens::Match AddedTokens::find(std::string_view text, bool is_complete) const {
  for (std::size_t begin = 0; begin < text.size(); ++begin) {
    if (!first_bytes_[static_cast<unsigned char>(text[begin])]) continue;
    Match longest = {begin, begin, std::nullopt};
    for (std::size_t end = begin + 1; end <= text.size(); ++end) {
      const std::string_view prefix = text.substr(begin, end - begin);
      auto next = tokens_.lower_bound(prefix);
      if (next != tokens_.end() && next->first == prefix) longest = {begin, end, (next++)->second};
      const bool can_grow = next != tokens_.end() && next->first.starts_with(prefix);
      if (!can_grow) break;
      if (end == text.size() && !is_complete) return {begin, begin, std::nullopt};
    }
    if (longest.token) return longest;
  }
  return {text.size(), text.size(), std::nullopt};
}

}  // namespace retain::detail
