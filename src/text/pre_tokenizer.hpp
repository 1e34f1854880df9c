#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/splitter.hpp"
#include "text/stage.hpp"

namespace retain::detail {

/// Rewrites spaces, and may put one before a word.
struct Spacing {
  enum class Prefix { never, first, always };

  std::string space = " ";  ///< What each space becomes.
  /// Which words get a `space` in front if they start with none.
  Prefix prefix = Prefix::never;
  bool splits_before_space = false;

  class Stage {
   public:
    Stage(const Spacing& spacing, bool is_at_start)
        : spacing_(&spacing), wants_prefix_(is_at_start && spacing.prefix != Prefix::never) {}

    void feed(std::string_view text, bool is_last, const NextStage& next);

   private:
    const Spacing* spacing_;
    bool wants_prefix_;
  };
};

/// The steps after a ByteLevel see the text as text/byte_alphabet.hpp spells it.
struct Respelling {
  bool is_back_to_bytes = false;

  void feed(std::string_view text, bool is_last, const NextStage& next) const;
};

/// Cuts each stretch into words, which no token spans.
struct PreTokenizer {
  /// Each takes the words of the one before, and the first takes a stretch as one word.
  std::vector<std::variant<Spacing, Splitter, Respelling>> steps;

  /// What it passes on are parts of words, and `is_last` ends a word.
  class Stage {
   public:
    Stage(const PreTokenizer& pre_tokenizer, bool is_at_start);

    void feed(std::string_view text, bool is_last, const NextStage& next) {
      feed_from(0, text, is_last, next);
    }
    std::size_t held_bytes() const;

   private:
    void feed_from(std::size_t step, std::string_view text, bool is_last, const NextStage& next);

    std::vector<std::variant<Spacing::Stage, Splitter::Stage, Respelling>> stages_;
  };
};

}  // namespace retain::detail
