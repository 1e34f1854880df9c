#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace retain::detail {

/// The length of the longest prefix that is valid UTF-8.
std::size_t valid_prefix(std::string_view bytes);

/// For bytes that start with no whole character: how many of them could be the start of one.
std::size_t unfinished_prefix(std::string_view bytes);

/// How many bytes at the end could be the start of a character that is not yet whole.
std::size_t unfinished_suffix(std::string_view bytes);

inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

/// `bytes` with control characters and invalid UTF-8 written as \xNN, to stay text on one line.
std::string printable(std::string_view bytes);

/// The first character of `bytes`, and its length. If there is none, the length is 0 and the
/// code is past Unicode.
struct Character {
  char32_t code;
  std::size_t length;
};
Character first_character(std::string_view bytes);
Character last_character(std::string_view bytes);
std::string utf8_of(char32_t code);

/// Where the character that covers `place` starts, or `place` itself if none does.
std::size_t character_start(std::string_view bytes, std::size_t place);

/// Appends `text` to `result`, with `to` in place of each `from`, which is not empty.
void append_replacing(std::string_view text, std::string_view from, std::string_view to,
                      std::string& result);

}  // namespace retain::detail
