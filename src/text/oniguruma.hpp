// Hugging Face's regular expressions are Oniguruma's, in its Ruby syntax. PCRE2 would take most of
// them as they are, but mean something else by some.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace retain::detail {

struct Pcre2Expression {
  std::string text;
  std::size_t lookbehinds = 0;
};

/// Throws Error, which names the construct, unless the meaning is known to carry over.
Pcre2Expression translate_oniguruma(std::string_view expression);

/// What matches `text` itself, in both syntaxes.
std::string escape_for_pattern(std::string_view text);

}  // namespace retain::detail
