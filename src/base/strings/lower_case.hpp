#pragma once

#include <string>
#include <string_view>

namespace retain::detail {

/// Only ASCII letters change, whatever the locale.
inline std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

}  // namespace retain::detail
