#pragma once

#include <sstream>
#include <string>
#include <string_view>

#include "retain/error.hpp"

namespace retain::detail {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] __attribute__((cold, noinline)) void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

/// Throws unless `condition` holds. The message is put together only then, so a check that passes
/// allocates nothing.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(parts...);
}

}  // namespace retain::detail
