#include "generate/stop_filter.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"

namespace retain::detail {
namespace {

// Each token is compared with every stop string, and what is held with each at every place.
constexpr std::size_t kMostStops = 1024;
constexpr std::size_t kLongestStop = 4096;

}  // namespace

StopFilter::StopFilter(std::vector<std::string> stops, Held held)
    : stops_(std::move(stops)), held_(std::move(held)) {
  std::erase(stops_, "");
  require(stops_.size() <= kMostStops, "there are more than ", kMostStops, " stop strings");
  for (const std::string& stop : stops_) {
    require(stop.size() <= kLongestStop, "a stop string has more than ", kLongestStop, " bytes");
    require(valid_prefix(stop) == stop.size(), "the stop string '", printable(stop),
            "' is not valid UTF-8");
  }
  const auto& [text, specials] = held_;
  require(text.size() <= kLongestStop && specials.size() <= kLongestStop,
          "more text was held back than a stop string can have");
  require(valid_prefix(text) == text.size(), "the text that was held back is not valid UTF-8");
  require(std::ranges::is_sorted(specials, {}, &Special::place) &&
              (specials.empty() || specials.back().place <= text.size()),
          "a special token that was held back is out of place");
}

StopFilter::Passed StopFilter::push(std::string_view text) {
  held_.text += text;
  // Of the stop string that is complete first, and of those the longest.
  std::pair end_and_start(std::string::npos, std::string::npos);
  std::size_t certain = held_.text.size();
  for (const std::string& stop : stops_) {
    const auto [bytes, places] = seen_by(stop);
    if (const std::size_t start = bytes.find(stop); start != std::string::npos) {
      end_and_start = std::min(end_and_start, {places[start + stop.size()], places[start]});
    }
    std::string_view rest = bytes;
    while (!stop.starts_with(rest)) rest.remove_prefix(1);
    certain = std::min(certain, places[bytes.size() - rest.size()]);
  }
  if (end_and_start.first != std::string::npos) {
    return {release().substr(0, end_and_start.second), true};
  }
  Passed passed = {held_.text.substr(0, certain)};
  held_.text.erase(0, certain);
  std::erase_if(held_.specials, [&](const Special& special) { return special.place < certain; });
  for (Special& special : held_.specials) special.place -= certain;
  return passed;
}

StopFilter::Passed StopFilter::push_special(std::string_view spelling) {
  const auto spells_it = [&](const std::string& stop) { return stop.find(spelling) != stop.npos; };
  if (std::ranges::none_of(stops_, spells_it)) return {};
  if (held_.specials.size() == kLongestStop) held_.specials.erase(held_.specials.begin());
  held_.specials.push_back({held_.text.size(), std::string(spelling)});
  return push("");
}

std::string StopFilter::release() { return std::exchange(held_, {}).text; }

StopFilter::View StopFilter::seen_by(const std::string& stop) const {
  View view;
  auto special = held_.specials.begin();
  for (std::size_t place = 0; place <= held_.text.size(); ++place) {
    for (; special != held_.specials.end() && special->place == place; ++special) {
      if (stop.find(special->spelling) != std::string::npos) view.bytes += special->spelling;
    }
    view.places.resize(view.bytes.size() + 1, place);
    if (place < held_.text.size()) view.bytes += held_.text[place];
  }
  return view;
}

}  // namespace retain::detail
