#pragma once

#include <string>
#include <string_view>

#include "text/stage.hpp"

namespace retain::detail {

/// Rewrites each stretch of text. The steps stand in the order in which they apply.
struct Normalizer {
  bool is_nfc = false;
  std::string space = " ";  ///< What each space becomes.
  std::string prefix;       ///< Goes before a stretch that is not empty.

  std::string apply(std::string_view stretch) const;

  class Stage {
   public:
    Stage(const Normalizer& normalizer, bool is_at_start)
        : normalizer_(&normalizer), is_at_start_(is_at_start) {}

    void feed(std::string_view text, bool is_last, const NextStage& next);
    std::size_t held_bytes() const { return held_.size(); }

   private:
    std::string compose(std::string_view text, bool is_last);

    const Normalizer* normalizer_;
    bool is_at_start_;
    std::string held_;
  };
};

}  // namespace retain::detail
