// Numbers, as people read and write them.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "base/fail.hpp"
#include "retain/types.hpp"

namespace retain::detail {

/// The whole of `text` as a decimal number, if it is one and fits.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

/// As "4,096", rounded to a whole number.
template <class Number>
std::string format_count(Number count) {
  std::string digits = format_number(static_cast<double>(count), 'f', 0);
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(place, 1, ',');
  return digits;
}

/// As "1 stream" or "4,096 tokens".
inline std::string count_of(Index count, const char* noun) {
  return concat(format_count(count), " ", noun, count == 1 ? "" : "s");
}

inline std::string format_fixed(double value, int decimals) {
  return format_number(value, 'f', decimals);
}

inline std::string format_bytes(double bytes) {
  if (bytes < 0x1p10) return format_count(bytes) + " bytes";
  return bytes < 0x1p20 ? format_count(bytes / 0x1p10) + " KiB"
                        : format_fixed(bytes / 0x1p20, 1) + " MiB";
}

}  // namespace retain::detail
