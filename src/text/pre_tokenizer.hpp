#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/stage.hpp"
#include "text/word_pattern.hpp"

namespace retain::detail {

/// Cuts each stretch into words, which no token spans.
struct PreTokenizer {
  enum class Prefix { never, first, always };

  std::string space = " ";  ///< What each space becomes.
  /// Which stretches get a `space` in front if they start with none.
  Prefix prefix = Prefix::never;
  /// With neither of these, a stretch is one word.
  bool splits_before_space = false;
  std::optional<WordPattern> pattern;

  /// What it passes on are parts of words, and `is_last` ends a word.
  class Stage {
   public:
    Stage(const PreTokenizer& pre_tokenizer, bool is_at_start);

    void feed(std::string_view text, bool is_last, const NextStage& next);
    std::size_t held_bytes() const { return held_.size(); }

   private:
    std::size_t split_before_spaces(bool is_last, const NextStage& next) const;
    std::size_t split_at_invalid(bool is_last, const NextStage& next) const;
    std::size_t split_by_pattern(std::string_view text, bool is_last, const NextStage& next) const;

    const PreTokenizer* pre_tokenizer_;
    bool wants_prefix_;
    std::shared_ptr<WordPattern::Matcher> matcher_;  ///< Scratch, which copies may share.
    std::string held_;
  };
};

}  // namespace retain::detail
