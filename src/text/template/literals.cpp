#include "text/template/literals.hpp"

#include <charconv>

#include "text/template/strings.hpp"

namespace retain::detail::jinja {
namespace {

/// Takes an octal or hexadecimal escape from `rest`, which starts after the backslash.
char32_t take_code(std::string_view& rest, int line) {
  const bool is_octal = rest[0] <= '7';
  const std::size_t width = is_octal ? 3 : rest[0] == 'x' ? 2 : rest[0] == 'u' ? 4 : 8;
  if (!is_octal) rest.remove_prefix(1);
  std::uint32_t code = 0;
  const char* end = rest.data() + std::min(width, rest.size());
  const std::size_t length =
      std::from_chars(rest.data(), end, code, is_octal ? 8 : 16).ptr - rest.data();
  if ((!is_octal && length < width) || code > 0x10FFFF) fail_at(line, "a string has a bad escape");
  rest.remove_prefix(length);
  return code;
}

Lexeme unescaped(std::string_view rest, int line) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  constexpr std::string_view kStartsOfCodes = "01234567xuU";
  std::string text;
  for (std::size_t place = 0; (place = rest.find('\\')) != std::string_view::npos;) {
    text += rest.substr(0, place);
    rest.remove_prefix(place + 1);
    if (rest[0] == 'N') return {Lexeme::Type::unsupported, line, "the escape `\\N`"};
    if (kStartsOfCodes.find(rest[0]) != std::string_view::npos) {
      const char32_t code = take_code(rest, line);
      if (code >= 0xD800 && code <= 0xDFFF) {
        return {Lexeme::Type::unsupported, line, "a surrogate in a string"};
      }
      text += utf8_of(code);
      continue;
    }
    const Character next = character_at(rest, 0);
    if (const std::size_t letter = kLetters.find(rest[0]); letter != std::string_view::npos) {
      text += kMeanings[letter];
    } else if (next.length > 1) {
      text += escape_of(next.code);  // jinja2 escapes it first, and the two backslashes make one.
    } else if (rest[0] != '\n') {
      text += {'\\', rest[0]};
    }
    rest.remove_prefix(next.length);
  }
  return {Lexeme::Type::string, line, text.append(rest)};
}

/// Where the digits end that start at `place`. One underscore may stand between two.
std::size_t end_of_digits(std::string_view source, std::size_t place,
                          std::string_view digits = "0123456789") {
  const auto is_digit = [&](std::size_t i) {
    return i < source.size() && digits.find(source[i]) != std::string_view::npos;
  };
  while (is_digit(place)) {
    ++place;
    if (is_digit(place + 1) && source[place] == '_') ++place;
  }
  return place;
}

/// Where the digits end that follow one of `marks` at `place`, or `place` if there are none.
std::size_t end_of_suffix(std::string_view source, std::size_t place,
                          std::initializer_list<std::string_view> marks) {
  for (const std::string_view mark : marks) {
    if (!source.substr(place).starts_with(mark)) continue;
    const std::size_t end = end_of_digits(source, place + mark.size());
    if (end > place + mark.size()) return end;
  }
  return place;
}

std::string without_underscores(std::string_view number) {
  std::string digits(number);
  std::erase(digits, '_');
  return digits;
}

Literal read_integer(std::string_view source, int line) {
  const char letter = source[0] == '0' && source.size() > 1 ? source[1] | 0x20 : '\0';
  const int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
  const std::size_t begin = base == 10 ? 0 : source.substr(2).starts_with('_') ? 3 : 2;
  const bool is_zero = base == 10 && source[0] == '0';
  const std::size_t kinds = is_zero ? 1 : base == 16 ? 22 : base;
  const std::size_t end = end_of_digits(source, begin, {"0123456789abcdefABCDEF", kinds});
  if (end == begin) return {{Lexeme::Type::integer, line, "0"}, 1};
  const std::string digits = without_underscores(source.substr(begin, end - begin));
  std::int64_t number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number, base).ec !=
      std::errc()) {
    return {{Lexeme::Type::unsupported, line, "an integer of more than 64 bits"}, end};
  }
  return {{Lexeme::Type::integer, line, std::to_string(number)}, end};
}

}  // namespace

Literal read_string_literal(std::string_view source, int line) {
  std::size_t end = 1;
  while (end < source.size() && source[end] != source[0]) end += source[end] == '\\' ? 2 : 1;
  if (end >= source.size()) fail_at(line, "a string has no end");
  return {unescaped(source.substr(1, end - 1), line), end + 1};
}

Literal read_number(std::string_view source, int line, bool follows_dot) {
  const std::size_t whole = end_of_digits(source, 0);
  const std::size_t fraction = end_of_suffix(source, whole, {"."});
  const std::size_t end = end_of_suffix(source, fraction, {"e", "e+", "e-", "E", "E+", "E-"});
  if (follows_dot || end == whole) return read_integer(source, line);
  return {{Lexeme::Type::real, line, without_underscores(source.substr(0, end))}, end};
}

}  // namespace retain::detail::jinja
