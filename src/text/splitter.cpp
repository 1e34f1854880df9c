#include "text/splitter.hpp"

#include "base/strings/utf8.hpp"

namespace retain::detail {
namespace {

/// What is held of a run that is too long: enough that the pattern goes on with the same run.
constexpr std::size_t kHeldOfRun = 32;

}  // namespace

Splitter::Stage::Stage(const Splitter& splitter)
    : splitter_(&splitter), matcher_(std::make_shared<WordPattern::Matcher>(splitter.pattern)) {}

/// The pattern needs valid UTF-8, so each invalid byte is a word of its own.
void Splitter::Stage::feed(std::string_view text, bool is_last, const NextStage& next) {
  while (true) {
    const std::size_t valid = valid_prefix(text);
    held_ += text.substr(0, valid);
    if (valid == text.size()) break;
    split_held(true, next);
    next(text.substr(valid, 1), true);
    text.remove_prefix(valid + 1);
  }
  split_held(is_last, next);
}

void Splitter::Stage::split_held(bool is_last, const NextStage& next) {
  while (progress_.done < held_.size() && take_match(is_last, next)) {
  }
  if (is_last) {
    // An empty match at the very end leaves no trace in the words.
    next({}, true);
    held_.clear();
    progress_ = {};
  } else if (const std::size_t context = splitter_->pattern.context(); progress_.done > context) {
    const std::size_t spent = character_start(held_, progress_.done - context);
    held_.erase(0, spent);
    progress_.done -= spent;
  }
}

/// Passes on what stands up to the end of the next match. False if it must wait for more text.
/// What a match may see depends on its own start alone, and so not on how the text arrives.
bool Splitter::Stage::take_match(bool is_last, const NextStage& next) {
  using Kind = WordPattern::Match::Kind;
  const std::size_t from = progress_.done;
  const bool is_cut = held_.size() - from > splitter_->longest_match;
  const std::string_view text =
      std::string_view(held_).substr(0, character_start(held_, from + splitter_->longest_match));
  WordPattern::Match match = matcher_->find(text, from, is_last && !is_cut);
  const bool is_too_long = match.kind == Kind::undecided && match.begin == from;
  if (is_too_long && !is_cut) return false;
  if (is_too_long) match = matcher_->find(text, from, true);

  if (match.kind != Kind::certain || match.begin == text.size()) {
    pass_gap(match.begin, next);
  } else if (match.end == from && progress_.last != Last::nothing && progress_.last != Last::gap) {
    // As in Oniguruma, an empty match does not count right after another.
    pass_gap(from + first_character(text.substr(from)).length, next);
  } else {
    pass_gap(match.begin, next);
    const bool goes_on = is_too_long && match.end == text.size();
    pass_match(
        goes_on ? std::max(match.begin, character_start(text, match.end - kHeldOfRun)) : match.end,
        !goes_on, next);
  }
  return true;
}

void Splitter::Stage::pass_gap(std::size_t end, const NextStage& next) {
  if (end == progress_.done) return;
  pass(end, false, progress_.last != Last::gap, next);
  progress_.last = Last::gap;
}

void Splitter::Stage::pass_match(std::size_t end, bool is_whole, const NextStage& next) {
  if (!is_whole && end == progress_.done) return;
  pass(end, true, progress_.last != Last::unfinished_match, next);
  progress_.last = is_whole ? Last::match : Last::unfinished_match;
  if (is_whole && splitter_->behavior == Behavior::isolated) end_word(next);
}

/// The next bytes of a match or a gap, which start it if `is_new`.
void Splitter::Stage::pass(std::size_t end, bool is_match, bool is_new, const NextStage& next) {
  const Behavior behavior = splitter_->behavior;
  const bool is_delimiter = is_match != splitter_->is_inverted;
  const bool follows_delimiter = (progress_.last != Last::gap) != splitter_->is_inverted;
  const bool joins =
      (behavior == Behavior::contiguous && is_delimiter == follows_delimiter) ||
      (behavior == Behavior::merged_with_previous && is_delimiter && !follows_delimiter) ||
      (behavior == Behavior::merged_with_next && !is_delimiter && follows_delimiter);
  if (is_new && !joins) end_word(next);

  const std::string_view part =
      std::string_view(held_).substr(progress_.done, end - progress_.done);
  progress_.done = end;
  if (part.empty()) return;
  if (behavior == Behavior::removed && is_delimiter) {
    next({}, true);  // What follows is no longer at the start of the text.
  } else {
    next(part, false);
    progress_.is_word_open = true;
  }
}

void Splitter::Stage::end_word(const NextStage& next) {
  if (progress_.is_word_open) next({}, true);
  progress_.is_word_open = false;
}

}  // namespace retain::detail
