#include "text/unicode.hpp"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>
#include <new>

namespace retain::detail {
namespace {

bool is_in(Character character, char32_t first, char32_t last) {
  return character.code >= first && character.code <= last;
}

bool is_of(Character character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category =
      utf8proc_category(static_cast<utf8proc_int32_t>(character.code));
  return category >= first && category <= last;
}

}  // namespace

bool is_white_space(Character character) {
  return is_in(character, '\t', '\r') || is_in(character, 0x85, 0x85) ||
         is_of(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(Character character) {
  const bool is_joiner = is_in(character, 0x200C, 0x200D);
  const bool is_enclosed_letter =
      is_in(character, 0x24B6, 0x24E9) || is_in(character, 0x1F130, 0x1F149) ||
      is_in(character, 0x1F150, 0x1F169) || is_in(character, 0x1F170, 0x1F189);
  // From LU to NL come the letters, the marks, the digits and the numerals that are letters.
  return is_of(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         is_of(character, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) || is_joiner ||
         is_enclosed_letter;
}

bool can_attach(Character character) {
  const bool is_hangul_vowel_or_final =
      is_in(character, 0x1161, 0x1175) || is_in(character, 0x11A8, 0x11C2);
  return is_hangul_vowel_or_final || is_of(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

void append_nfc(std::string_view text, std::string& result) {
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  if (length < 0) throw std::bad_alloc();
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  result.append(reinterpret_cast<const char*>(bytes), length);
}

}  // namespace retain::detail
