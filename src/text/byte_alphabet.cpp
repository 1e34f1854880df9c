#include "text/byte_alphabet.hpp"

#include <algorithm>
#include <array>

#include "base/strings/utf8.hpp"

namespace retain::detail {
namespace {

constexpr bool spells_itself(char32_t code) {
  return (code > 0x20 && code < 0x7F) || (code > 0xA0 && code < 0x100 && code != 0xAD);
}

constexpr std::array<char, 68> kInvisibleBytes = [] {
  std::array<char, 68> bytes = {};
  for (char32_t code = 0, rank = 0; code < 0x100; ++code) {
    if (!spells_itself(code)) bytes[rank++] = static_cast<char>(code);
  }
  return bytes;
}();

}  // namespace

std::string spelling_of_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    char32_t code = static_cast<unsigned char>(byte);
    if (!spells_itself(code)) {
      code = 0x100 + (std::ranges::find(kInvisibleBytes, byte) - kInvisibleBytes.begin());
    }
    if (code >= 0x80) spelling += static_cast<char>(0xC0 | code >> 6);
    spelling += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3F));
  }
  return spelling;
}

std::optional<std::string> bytes_spelt_by(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const auto [code, length] = first_character(spelling);
    if (spells_itself(code)) {
      bytes += static_cast<char>(code);
    } else if (code >= 0x100 && code < 0x100 + kInvisibleBytes.size()) {
      bytes += kInvisibleBytes[code - 0x100];
    } else {
      return std::nullopt;
    }
    spelling.remove_prefix(length);
  }
  return bytes;
}

}  // namespace retain::detail
