#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace retain::detail {

/// The length of the longest prefix that is valid UTF-8.
std::size_t valid_prefix(std::string_view bytes);

/// For bytes that start with no whole character: how many of them could be the start of one.
std::size_t unfinished_prefix(std::string_view bytes);

inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

/// `bytes` with control characters and invalid UTF-8 written as \xNN, to stay text on one line.
std::string printable(std::string_view bytes);

/// The first character of `bytes`, and its length. The length is 0 if there is none.
struct Character {
  char32_t code;
  std::size_t length;
};
Character first_character(std::string_view bytes);

}  // namespace retain::detail
