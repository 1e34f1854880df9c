#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace retain::detail {

/// Lets text through up to the first stop string, however the text is cut. What may be the start of
/// one is held back until later text decides it.
///
/// A special token is never let through. It is spelled out for a stop string that holds its whole
/// spelling, and the others do not see it.
class StopFilter {
 public:
  struct Passed {
    std::string text;
    bool has_stopped = false;
  };
  struct Special {
    std::size_t place;  ///< How much of the held text comes before it.
    std::string spelling;
  };
  struct Held {
    std::string text;
    std::vector<Special> specials;
  };

  /// Empty stop strings are ignored. Throws Error unless all the text is valid UTF-8.
  explicit StopFilter(std::vector<std::string> stops = {}, Held held = {});

  /// Takes whole characters. A stop string and the rest of `text` after it are dropped.
  Passed push(std::string_view text);
  Passed push_special(std::string_view spelling);
  /// Gives up what is held.
  std::string release();

  const std::vector<std::string>& stops() const { return stops_; }
  const Held& held() const { return held_; }

 private:
  /// What one stop string sees of the held text.
  struct View {
    std::string bytes;
    std::vector<std::size_t> places;  ///< In the held text, of each byte and of the end.
  };

  View seen_by(const std::string& stop) const;

  std::vector<std::string> stops_;
  Held held_;
};

}  // namespace retain::detail
