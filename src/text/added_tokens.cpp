#include "text/added_tokens.hpp"

#include "text/unicode.hpp"

namespace retain::detail {
namespace {

/// White space must be held while a token might still take it, so there is a bound on how much.
constexpr std::size_t kMostStripped = std::size_t{64} << 10;

std::string_view strip_left(std::string_view text) {
  while (is_white_space(first_character(text))) text.remove_prefix(first_character(text).length);
  return text;
}

std::string_view strip_right(std::string_view text) {
  for (std::size_t stripped = 0; stripped < kMostStripped;) {
    const Character last = last_character(text);
    if (!is_white_space(last)) break;
    text.remove_suffix(last.length);
    stripped += last.length;
  }
  return text;
}

}  // namespace

void AddedTokens::add(const std::string& content, AddedToken token) {
  tokens_[content] = token;
  first_bytes_.set(static_cast<unsigned char>(content.front()));
  any_strips_left_ = any_strips_left_ || token.strips_left;
}

AddedTokens::Match AddedTokens::find(std::string_view text, std::size_t from, bool is_last,
                                     std::span<const ByteRange> plain) const {
  for (std::size_t begin = from; begin < text.size(); ++begin) {
    if (!first_bytes_[static_cast<unsigned char>(text[begin])]) continue;
    Match longest = {begin, begin, nullptr};
    for (std::size_t end = begin + 1; end <= text.size(); ++end) {
      const std::string_view prefix = text.substr(begin, end - begin);
      auto next = tokens_.lower_bound(prefix);
      if (next != tokens_.end() && next->first == prefix) {
        const AddedToken& token = (next++)->second;
        if (!token.is_special || overlapping(plain, {begin + token.lead, end}).empty()) {
          longest = {begin, end, &token};
        }
      }
      const bool can_grow = next != tokens_.end() && next->first.starts_with(prefix);
      if (!can_grow) break;
      if (end == text.size() && !is_last) return {begin, begin, nullptr};
    }
    if (longest.token != nullptr) return longest;
  }
  return {text.size(), text.size(), nullptr};
}

AddedTokens::Match AddedTokens::Stage::find_next(bool is_last) const {
  const std::string_view text = held_;
  for (std::size_t from = searched_;;) {
    const Match match = added_->find(text, from, is_last, plain_);
    if (match.token == nullptr) return match;
    from = match.end;
    if (match.token->stays_text) continue;
    if (!match.token->is_single_word) return match;
    if (match.end == text.size() && !is_last) return {match.begin, match.begin, nullptr};
    if (!follows_word(match.begin) && !is_word_character(first_character(text.substr(match.end)))) {
      return match;
    }
  }
}

bool AddedTokens::Stage::follows_word(std::size_t place) const {
  return place == 0 ? follows_word_
                    : is_word_character(last_character(std::string_view(held_).substr(0, place)));
}

void AddedTokens::Stage::feed(std::string_view text, bool is_last, const NextStage& next,
                              std::vector<Token>& tokens) {
  if (added_->tokens_.empty()) return next(text, is_last);
  held_ += text;
  std::size_t done = 0;
  while (true) {
    const auto [begin, end, token] = find_next(is_last);
    searched_ = end;
    std::string_view stretch = std::string_view(held_).substr(done, begin - done);
    if (is_stripping_) stretch = strip_left(stretch);
    is_stripping_ = is_stripping_ && stretch.empty() && !is_last;
    done = stretch_start_ = begin - stretch.size();
    if (token != nullptr ? token->strips_left : added_->any_strips_left_ && !is_last) {
      stretch = strip_right(stretch);
    }
    next(stretch, is_last || token != nullptr);
    done += stretch.size();
    if (token == nullptr) break;
    tokens.push_back(token->token);
    is_stripping_ = token->strips_right;
    done = end;
  }
  follows_word_ = !is_last && follows_word(done);
  held_.erase(0, done);
  searched_ -= done;
}

}  // namespace retain::detail
