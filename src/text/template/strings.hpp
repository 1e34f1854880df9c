// What Python's str does, on UTF-8. A byte that is part of no character counts as one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/strings/utf8.hpp"
#include "text/template/value.hpp"

namespace retain::detail::jinja {

/// The character at `place`, which is before the end. Its length is at least 1.
Character character_at(std::string_view bytes, std::size_t place);
std::size_t count_characters(std::string_view bytes);
/// How Python writes it in a string: "\xe9", "\u20ac" or "\U0001f600".
std::string escape_of(char32_t code);

bool is_python_space(char32_t code);
bool is_python_printable(char32_t code);

/// In linear time. It returns npos if there is none.
std::size_t search(std::string_view bytes, std::string_view sought, std::size_t from = 0);

enum class Ends { left, right, both };
/// What is left without `characters`, or by default white space, at the ends.
ByteRange stripped(std::string_view bytes, Ends ends,
                   std::optional<std::string_view> characters = {});

// A negative `most` is no limit.
Items split(const Text& text, std::optional<std::string_view> separator, std::int64_t most);
Text replaced(const Text& text, std::string_view from, const Text& to, std::int64_t most);
Items split_lines(const Text& text, bool keeps_ends);
Text html_escaped(const Text& text);

enum class LetterCase { lower, upper, capitalized, title };
Text recased(const Text& text, LetterCase wanted);

/// From decimal digits, with a point or an exponent or both, whatever the locale.
double real_of(std::string_view digits);

}  // namespace retain::detail::jinja
