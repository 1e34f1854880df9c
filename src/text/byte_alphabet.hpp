// Byte-level vocabularies spell a visible Latin-1 byte as itself, and the other 68, in order, as
// the characters from U+0100 on.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace retain::detail {

std::string spelling_of_bytes(std::string_view bytes);
/// Nothing if `spelling` is not in that alphabet, as an added token need not be.
std::optional<std::string> bytes_spelt_by(std::string_view spelling);

}  // namespace retain::detail
