#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/stage.hpp"
#include "text/word_pattern.hpp"

namespace retain::detail {

/// Cuts each word further, at the matches of a pattern.
struct Splitter {
  /// What becomes of a match.
  enum class Behavior { isolated, removed, contiguous, merged_with_previous, merged_with_next };

  WordPattern pattern;
  Behavior behavior = Behavior::isolated;
  bool is_inverted = false;  ///< The gaps between matches count as the matches.
  /// How many bytes are held for one match. A longer one is taken for a run, which the pattern
  /// goes on with from near the end of those.
  std::size_t longest_match = std::size_t{64} << 10;

  class Stage {
   public:
    explicit Stage(const Splitter& splitter);

    void feed(std::string_view text, bool is_last, const NextStage& next);
    std::size_t held_bytes() const { return held_.size() - progress_.done; }

   private:
    void split_held(bool is_last, const NextStage& next);
    bool take_match(bool is_last, const NextStage& next);
    void pass_gap(std::size_t end, const NextStage& next);
    void pass_match(std::size_t end, bool is_whole, const NextStage& next);
    void pass(std::size_t end, bool is_match, bool is_new, const NextStage& next);
    void end_word(const NextStage& next);

    const Splitter* splitter_;
    std::shared_ptr<WordPattern::Matcher> matcher_;  ///< Scratch, which copies may share.
    std::string held_;

    enum class Last { nothing, gap, match, unfinished_match };
    struct Progress {
      std::size_t done = 0;  ///< Of held_. These bytes stay only for the pattern to look back at.
      Last last = Last::nothing;
      bool is_word_open = false;
    } progress_;
  };
};

}  // namespace retain::detail
