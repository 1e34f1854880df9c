// Upper and lower case as Python has them, where one letter may become several.
#include <utf8proc.h>

#include <array>

#include "text/template/strings.hpp"

namespace retain::detail::jinja {
namespace {

using Code = utf8proc_int32_t;

bool is_cased(Code code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) ||
         utf8proc_tolower(code) != code || utf8proc_toupper(code) != code || code == 0xAA ||
         code == 0xBA;
}

bool is_case_ignorable(Code code) {
  constexpr std::u32string_view kWithinWords = U"'.:\u00B7\u0387\u2018\u2019\u2024\u2027";
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         kWithinWords.find(static_cast<char32_t>(code)) != std::u32string_view::npos;
}

bool word_goes_on(std::string_view bytes, std::size_t place) {
  while (place < bytes.size()) {
    const Character next = character_at(bytes, place);
    if (!is_case_ignorable(static_cast<Code>(next.code))) {
      return is_cased(static_cast<Code>(next.code));
    }
    place += next.length;
  }
  return false;
}

std::string lower_of(Code code) {
  return code == 0x130 ? "i\u0307" : utf8_of(utf8proc_tolower(code));
}

/// The letters with no capital of their own, such as ß and ﬁ, are those that fold to several.
std::string upper_of(Code code, bool is_title) {
  std::array<Code, 4> folded = {};
  const bool is_capital = utf8proc_category(code) == UTF8PROC_CATEGORY_LU;
  const auto count = is_capital ? 1
                                : utf8proc_decompose_char(code, folded.data(), folded.size(),
                                                          UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1) return utf8_of(is_title ? utf8proc_totitle(code) : utf8proc_toupper(code));
  if (is_title) refuse("the title case of " + in_backticks(utf8_of(code)));
  std::string letters;
  for (int i = 0; i < count; ++i) letters += utf8_of(utf8proc_toupper(folded[i]));
  return letters;
}

}  // namespace

Text recased(const Text& text, LetterCase wanted) {
  Text result;
  bool follows_letter = false;
  bool is_in_word = false;  // The same, but it looks past accents and apostrophes.
  for (std::size_t place = 0; place < text.size();) {
    const Character character = character_at(text.bytes(), place);
    const auto code = static_cast<Code>(character.code);
    const std::size_t next = place + character.length;
    const bool starts = wanted == LetterCase::title
                            ? !follows_letter
                            : wanted == LetterCase::capitalized && place == 0;
    follows_letter = is_cased(code);
    if (!follows_letter) {
      result.append(text, {place, next});
    } else if (starts || wanted == LetterCase::upper) {
      result.append(upper_of(code, starts), text.origin(place));
    } else {
      const bool is_final_sigma = code == 0x3A3 && is_in_word && !word_goes_on(text.bytes(), next);
      result.append(is_final_sigma ? "\u03C2" : lower_of(code), text.origin(place));
    }
    if (!is_case_ignorable(code)) is_in_word = follows_letter;
    place = next;
  }
  return result;
}

}  // namespace retain::detail::jinja
