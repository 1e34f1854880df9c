#include "text/word_model.hpp"

#include <algorithm>

#include "base/strings/utf8.hpp"

namespace retain::detail {
namespace {

/// No part is longer, so that memory stays bounded.
constexpr std::size_t kLongestPart = std::size_t{64} << 10;
/// How much of a word is looked at beyond a forced cut.
constexpr std::size_t kLookAhead = 1024;

}  // namespace

void WordModel::Stage::feed(std::string_view text, bool is_last, std::vector<Token>& tokens) {
  held_ += text;
  std::string_view rest = held_;
  const auto encode = [&](std::size_t length) {
    if (length > 0) after_ = model_->encode(rest.substr(0, length), after_, tokens);
    is_word_whole_ = is_word_whole_ && length == 0;
    uncut_ -= std::min(uncut_, length);
    rest.remove_prefix(length);
  };
  while (rest.size() > kLongestPart) {
    const std::size_t cut = last_cut(rest, kLongestPart);
    encode(cut > 0 ? cut : force_cut(rest));
  }
  const bool may_be_token = is_word_whole_ && rest.size() <= model_->longest_whole_word();
  if (is_last) {
    if (const auto token = may_be_token ? model_->whole_word(rest) : std::nullopt) {
      tokens.push_back(*token);
      rest = {};
    }
    encode(rest.size());
    after_ = After::word;
    is_word_whole_ = true;
    uncut_ = 0;
  } else if (!rest.empty() && !may_be_token && model_->cuts_freely()) {
    encode(last_cut(rest, rest.size() - 1));
    uncut_ = rest.size();
  }
  held_.erase(0, held_.size() - rest.size());
}

/// The last place up to `most` that no token can span, or 0.
std::size_t WordModel::Stage::last_cut(std::string_view word, std::size_t most) const {
  std::size_t cut = character_start(word, most);
  for (; cut > 0 && cut >= uncut_; cut = character_start(word, cut - 1)) {
    if (model_->can_cut(word, cut)) return cut;
  }
  return 0;
}

/// Between two tokens of the word's start, well before its end. That changes no id unless what
/// follows reaches back this far, which few vocabularies allow.
std::size_t WordModel::Stage::force_cut(std::string_view word) const {
  const std::string_view part = word.substr(0, character_start(word, kLongestPart));
  const std::size_t most = kLongestPart - kLookAhead;
  std::size_t cut = character_start(word, most);
  for (const std::size_t start : model_->token_starts(part, after_)) {
    // Going at least half way keeps the time linear.
    if (start > most / 2 && start <= most && start == character_start(word, start)) cut = start;
  }
  return cut;
}

}  // namespace retain::detail
