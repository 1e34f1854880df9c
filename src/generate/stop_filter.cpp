#include "generate/stop_filter.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "text/utf8.hpp"

namespace retain::detail {
namespace {

// Each token is compared with every stop string, and what is held with each at every place.
constexpr std::size_t kMostStops = 1024;
constexpr std::size_t kLongestStop = 4096;

}  // namespace

StopFilter::StopFilter(std::vector<std::string> stops, std::string held)
    : stops_(std::move(stops)), held_(std::move(held)) {
  std::erase(stops_, "");
  require(stops_.size() <= kMostStops, "there are more than ", kMostStops, " stop strings");
  for (const std::string& stop : stops_) {
    require(stop.size() <= kLongestStop, "a stop string has more than ", kLongestStop, " bytes");
    require(valid_prefix(stop) == stop.size(), "the stop string '", printable(stop),
            "' is not valid UTF-8");
  }
  require(held_.size() <= kLongestStop, "more text was held back than a stop string can have");
  require(valid_prefix(held_) == held_.size(), "the text that was held back is not valid UTF-8");
}

StopFilter::Passed StopFilter::push(std::string_view text) {
  held_ += text;
  if (const std::size_t stop = first_stop(); stop != std::string::npos) {
    return {release().substr(0, stop), true};
  }
  Passed passed = {held_.substr(0, first_possible_stop())};
  held_.erase(0, passed.text.size());
  return passed;
}

std::string StopFilter::release() { return std::exchange(held_, {}); }

/// The start of the one that is complete first, and of those the longest.
std::size_t StopFilter::first_stop() const {
  std::pair end_and_start(std::string::npos, std::string::npos);
  for (const std::string& stop : stops_) {
    const std::size_t start = held_.find(stop);
    if (start != std::string::npos) {
      end_and_start = std::min(end_and_start, {start + stop.size(), start});
    }
  }
  return end_and_start.second;
}

std::size_t StopFilter::first_possible_stop() const {
  std::string_view rest = held_;
  const auto goes_on = [&](const std::string& stop) { return stop.starts_with(rest); };
  while (!rest.empty() && std::ranges::none_of(stops_, goes_on)) rest.remove_prefix(1);
  return held_.size() - rest.size();
}

}  // namespace retain::detail
