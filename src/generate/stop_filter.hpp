#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace retain::detail {

/// Lets text through up to the first stop string, however the text is cut. What may be the start of
/// one is held back until later text decides it.
class StopFilter {
 public:
  struct Passed {
    std::string text;
    bool has_stopped = false;
  };

  /// Empty stop strings are ignored. Throws Error unless all the text is valid UTF-8.
  explicit StopFilter(std::vector<std::string> stops = {}, std::string held = {});

  /// Takes whole characters. A stop string and the rest of `text` after it are dropped.
  Passed push(std::string_view text);
  /// Gives up what is held.
  std::string release();

  const std::vector<std::string>& stops() const { return stops_; }
  const std::string& held() const { return held_; }

 private:
  std::size_t first_stop() const;
  std::size_t first_possible_stop() const;

  std::vector<std::string> stops_;
  std::string held_;
};

}  // namespace retain::detail
