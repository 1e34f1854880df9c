// The C library's strftime follows the host program's locale, and its flags differ by system.
#include <ctime>

#include "base/fail.hpp"
#include "text/template/builtins.hpp"

namespace retain::detail::jinja {
namespace {

constexpr std::array<std::string_view, 7> kDays = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                                   "Thursday", "Friday", "Saturday"};
constexpr std::array<std::string_view, 12> kMonths = {
    "January", "February", "March",     "April",   "May",      "June",
    "July",    "August",   "September", "October", "November", "December"};

/// `directive` is as "%d" or "%-d".
std::string time_field(std::string_view directive, const std::tm& time) {
  const auto number = [&](int value, std::size_t width, char padding = '0') {
    std::string digits = std::to_string(value);
    if (directive[1] != '-' && digits.size() < width) {
      digits.insert(0, width - digits.size(), padding);
    }
    return digits;
  };
  const auto field = [&](std::string_view other) { return time_field(other, time); };
  const char letter = directive.size() > 1 ? directive.back() : '\0';
  if (letter == 'a' || letter == 'A') {
    return std::string(kDays[time.tm_wday].substr(0, letter == 'a' ? 3 : 9));
  }
  if (letter == 'b' || letter == 'B') {
    return std::string(kMonths[time.tm_mon].substr(0, letter == 'b' ? 3 : 9));
  }
  if (letter == 'Y') return number(time.tm_year + 1900, 1);
  if (letter == 'y') return number((time.tm_year + 1900) % 100, 2);
  if (letter == 'm') return number(time.tm_mon + 1, 2);
  if (letter == 'd') return number(time.tm_mday, 2);
  if (letter == 'e') return number(time.tm_mday, 2, ' ');
  if (letter == 'j') return number(time.tm_yday + 1, 3);
  if (letter == 'H') return number(time.tm_hour, 2);
  if (letter == 'I') return number((time.tm_hour + 11) % 12 + 1, 2);
  if (letter == 'M') return number(time.tm_min, 2);
  if (letter == 'S') return number(time.tm_sec, 2);
  if (letter == 'p') return time.tm_hour < 12 ? "AM" : "PM";
  if (letter == 'F') return concat(field("%Y"), "-", field("%m"), "-", field("%d"));
  if (letter == 'T') return concat(field("%H"), ":", field("%M"), ":", field("%S"));
  if (letter == 'z' || letter == 'Z') return "";  // Python's `now` has no zone.
  if (letter == '%') return "%";
  refuse("the time format " + in_backticks(directive));
}

}  // namespace

Text format_time(const Text& format, std::int64_t wall_clock) {
  constexpr std::int64_t kYear1 = -62'135'596'800;
  constexpr std::int64_t kYear10000 = 253'402'300'800;
  require(wall_clock >= kYear1 && wall_clock < kYear10000, "the clock shows ", wall_clock,
          " seconds, which is not in the years 1 to 9999");
  const auto seconds = static_cast<std::time_t>(wall_clock);
  std::tm time = {};
  gmtime_r(&seconds, &time);

  Text result;
  for (std::size_t place = 0; place < format.size();) {
    const std::string_view rest = format.bytes().substr(place);
    const bool is_directive = rest.starts_with('%');
    const std::string_view part =
        rest.substr(0, is_directive ? (rest.starts_with("%-") ? 3 : 2) : rest.find('%'));
    if (is_directive) {
      result.append(time_field(part, time), format.origin(place));
    } else {
      result.append(format, {place, place + part.size()});
    }
    place += part.size();
  }
  return result;
}

}  // namespace retain::detail::jinja
