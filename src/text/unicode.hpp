// Properties of characters, as Hugging Face's tokenizers has them.
#pragma once

#include <string>
#include <string_view>

#include "base/strings/utf8.hpp"

namespace retain::detail {

// Each is false where there is no character.

/// A regular expression's \s.
bool is_white_space(Character character);
/// A regular expression's \w.
bool is_word_character(Character character);
/// Whether NFC could move it, or combine it with what stands before it.
bool can_attach(Character character);

/// `text` is valid UTF-8. The time grows as the square of a run of accents.
void append_nfc(std::string_view text, std::string& result);

}  // namespace retain::detail
