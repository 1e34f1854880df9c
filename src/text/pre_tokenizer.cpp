#include "text/pre_tokenizer.hpp"

#include "text/utf8.hpp"

namespace retain::detail {
namespace {

/// What is held of an unfinished word: enough that the pattern goes on with the same run.
constexpr std::size_t kHeldOfWord = 32;

}  // namespace

PreTokenizer::Stage::Stage(const PreTokenizer& pre_tokenizer, bool is_at_start)
    : pre_tokenizer_(&pre_tokenizer),
      wants_prefix_(is_at_start && pre_tokenizer.prefix != Prefix::never) {
  if (pre_tokenizer.pattern) {
    matcher_ = std::make_shared<WordPattern::Matcher>(*pre_tokenizer.pattern);
  }
}

void PreTokenizer::Stage::feed(std::string_view text, bool is_last, const NextStage& next) {
  const std::string& space = pre_tokenizer_->space;
  if (wants_prefix_ && !text.empty() && !text.starts_with(' ') && !text.starts_with(space)) {
    held_ += space;
  }
  wants_prefix_ =
      is_last ? pre_tokenizer_->prefix == Prefix::always : wants_prefix_ && text.empty();
  append_replacing(text, " ", space, held_);
  held_.erase(0, matcher_ ? split_at_invalid(is_last, next) : split_before_spaces(is_last, next));
}

// Each of these returns how many bytes it has passed on.

std::size_t PreTokenizer::Stage::split_before_spaces(bool is_last, const NextStage& next) const {
  const std::string_view text = held_;
  std::size_t done = 0;
  for (std::size_t from = 0; pre_tokenizer_->splits_before_space; from = done + 1) {
    const std::size_t space = text.find(pre_tokenizer_->space, from);
    if (space == std::string_view::npos) break;
    next(text.substr(done, space - done), true);
    done = space;
  }
  next(text.substr(done), is_last);
  return text.size();
}

/// The pattern needs valid UTF-8, so each invalid byte is a word of its own.
std::size_t PreTokenizer::Stage::split_at_invalid(bool is_last, const NextStage& next) const {
  const std::string_view text = held_;
  for (std::size_t done = 0;; ++done) {
    const std::string_view valid = text.substr(done, valid_prefix(text.substr(done)));
    const bool is_all = done + valid.size() == text.size();
    done += split_by_pattern(valid, is_last || !is_all, next);
    if (is_all) return done;
    next(text.substr(done, 1), true);
  }
}

std::size_t PreTokenizer::Stage::split_by_pattern(std::string_view text, bool is_last,
                                                  const NextStage& next) const {
  for (std::size_t done = 0; done < text.size();) {
    const auto [length, is_certain] = matcher_->first_word(text.substr(done), is_last);
    if (!is_certain && length <= kHeldOfWord) return done;
    const std::size_t end =
        is_certain ? done + length : character_start(text, text.size() - kHeldOfWord);
    next(text.substr(done, end - done), is_certain);
    if (!is_certain) return end;
    done = end;
  }
  return text.size();
}

}  // namespace retain::detail
