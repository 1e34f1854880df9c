#include "base/strings/utf8.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace retain::detail {

Character first_character(std::string_view bytes) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &code);
  if (length <= 0) return {0x110000, 0};
  return {static_cast<char32_t>(code), static_cast<std::size_t>(length)};
}

Character last_character(std::string_view bytes) {
  if (bytes.empty()) return first_character(bytes);
  return first_character(bytes.substr(character_start(bytes, bytes.size() - 1)));
}

std::string utf8_of(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes = {};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

std::size_t character_start(std::string_view bytes, std::size_t place) {
  if (place >= bytes.size()) return place;
  std::size_t start = place;
  while (start > 0 && place - start < 3 && is_continuation(bytes[start])) --start;
  return start + first_character(bytes.substr(start)).length > place ? start : place;
}

std::size_t valid_prefix(std::string_view bytes) {
  std::size_t valid = 0;
  while (const std::size_t length = first_character(bytes.substr(valid)).length) valid += length;
  return valid;
}

std::size_t unfinished_prefix(std::string_view bytes) {
  // Whatever can be finished at all can be by the lowest continuation bytes, or by the highest.
  const auto can_finish = [&](std::size_t count, char filler) {
    return first_character(std::string(bytes.substr(0, count)).append(3, filler)).length > count;
  };
  std::size_t count = std::min<std::size_t>(bytes.size(), 3);
  while (count > 0 && !can_finish(count, '\x80') && !can_finish(count, '\xBF')) --count;
  return count;
}

std::size_t unfinished_suffix(std::string_view bytes) {
  for (std::size_t count = 1; count <= std::min<std::size_t>(bytes.size(), 3); ++count) {
    const std::string_view tail = bytes.substr(bytes.size() - count);
    if (is_continuation(tail[0])) continue;
    return first_character(tail).length == 0 && unfinished_prefix(tail) == count ? count : 0;
  }
  return 0;
}

void append_replacing(std::string_view text, std::string_view from, std::string_view to,
                      std::string& result) {
  for (std::size_t found = 0; (found = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  result += text;
}

std::string printable(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string text;
  while (!bytes.empty()) {
    const auto [code, length] = first_character(bytes);
    const bool is_plain = length > 0 && utf8proc_category(static_cast<utf8proc_int32_t>(code)) !=
                                            UTF8PROC_CATEGORY_CC;
    if (is_plain) {
      text += bytes.substr(0, length);
    } else {
      const auto byte = static_cast<unsigned char>(bytes[0]);
      text += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
    }
    bytes.remove_prefix(is_plain ? length : 1);
  }
  return text;
}

}  // namespace retain::detail
