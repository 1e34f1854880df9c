#include "text/template/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/fail.hpp"
#include "text/unicode.hpp"

namespace retain::detail::jinja {
namespace {

constexpr char32_t kNoCharacter = 0x110000;

Character character_before(std::string_view bytes, std::size_t place) {
  const Character last = last_character(bytes.substr(0, place));
  return last.length > 0 ? last : Character{kNoCharacter, 1};
}

/// Where the run ends that starts at `place` and is all white space, or has none.
std::size_t end_of_run(std::string_view bytes, std::size_t place, bool of_space) {
  const std::size_t start = place;
  while (place < bytes.size()) {
    const Character character = character_at(bytes, place);
    if (is_python_space(character.code) != of_space) break;
    place += character.length;
  }
  spend((place - start) / 4);
  return place;
}

Items split_at_spaces(const Text& text, std::int64_t most) {
  Items parts;
  for (std::size_t begin = end_of_run(text.bytes(), 0, true); begin < text.size();) {
    const bool is_rest = static_cast<std::int64_t>(parts.size()) == most;
    const std::size_t end = is_rest ? text.size() : end_of_run(text.bytes(), begin, false);
    parts.push(Value(text.part({begin, end})));
    begin = end_of_run(text.bytes(), end, true);
  }
  return parts;
}

bool ends_line(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

}  // namespace

Character character_at(std::string_view bytes, std::size_t place) {
  const auto byte = static_cast<unsigned char>(bytes[place]);
  if (byte < 0x80) return {byte, 1};
  const Character first = first_character(bytes.substr(place));
  return first.length > 0 ? first : Character{kNoCharacter, 1};
}

std::size_t count_characters(std::string_view bytes) {
  spend(bytes.size() / 8);
  std::size_t count = 0;
  for (std::size_t i = 0; i < bytes.size(); i += character_at(bytes, i).length) ++count;
  return count;
}

std::string escape_of(char32_t code) {
  std::array<char, 12> text = {};
  const char* format = code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x";
  std::snprintf(text.data(), text.size(), format, static_cast<unsigned>(code));
  return text.data();
}

bool is_python_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return is_white_space({code, 1});
}

bool is_python_printable(char32_t code) {
  if (code == ' ' || code == kNoCharacter) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO;
}

std::size_t search(std::string_view bytes, std::string_view sought, std::size_t from) {
  if (sought.empty()) return from;
  if (sought.size() > bytes.size() - from) return std::string_view::npos;
  const auto* found = static_cast<const char*>(
      memmem(bytes.data() + from, bytes.size() - from, sought.data(), sought.size()));
  const std::size_t place = found != nullptr ? found - bytes.data() : bytes.size();
  spend(1 + (place - from + sought.size()) / 16);
  return found != nullptr ? place : std::string_view::npos;
}

ByteRange stripped(std::string_view bytes, Ends ends, std::optional<std::string_view> characters) {
  const auto goes = [&](Character character, std::size_t place) {
    spend(1);
    if (!characters) return is_python_space(character.code);
    return search(*characters, bytes.substr(place, character.length)) != std::string_view::npos;
  };
  ByteRange rest = {0, bytes.size()};
  while (ends != Ends::right && rest.begin < rest.end) {
    const Character first = character_at(bytes, rest.begin);
    if (!goes(first, rest.begin)) break;
    rest.begin += first.length;
  }
  while (ends != Ends::left && rest.begin < rest.end) {
    const Character last = character_before(bytes.substr(rest.begin), rest.end - rest.begin);
    if (!goes(last, rest.end - last.length)) break;
    rest.end -= last.length;
  }
  return rest;
}

Items split(const Text& text, std::optional<std::string_view> separator, std::int64_t most) {
  if (!separator) return split_at_spaces(text, most);
  require(!separator->empty(), "the separator is empty");
  Items parts;
  std::size_t begin = 0;
  while (static_cast<std::int64_t>(parts.size()) != most) {
    const std::size_t end = search(text.bytes(), *separator, begin);
    if (end == std::string_view::npos) break;
    parts.push(Value(text.part({begin, end})));
    begin = end + separator->size();
  }
  parts.push(Value(text.part({begin, text.size()})));
  return parts;
}

Text replaced(const Text& text, std::string_view from, const Text& to, std::int64_t most) {
  Text result;
  std::size_t done = 0;
  for (std::int64_t count = 0; count != most; ++count) {
    std::size_t place = search(text.bytes(), from, done);
    if (from.empty() && count > 0) {
      if (done == text.size()) break;
      place += character_at(text.bytes(), done).length;
    }
    if (place == std::string_view::npos) break;
    result.append(text, {done, place});
    result.append(to);
    done = place + from.size();
  }
  result.append(text, {done, text.size()});
  return result;
}

Items split_lines(const Text& text, bool keeps_ends) {
  spend(text.size() / 4);
  Items lines;
  std::size_t begin = 0;
  for (std::size_t next = 0; next < text.size();) {
    const std::size_t place = next;
    const Character character = character_at(text.bytes(), place);
    next += text.bytes().substr(place).starts_with("\r\n") ? 2 : character.length;
    if (!ends_line(character.code)) continue;
    lines.push(Value(text.part({begin, keeps_ends ? next : place})));
    begin = next;
  }
  if (begin < text.size()) lines.push(Value(text.part({begin, text.size()})));
  return lines;
}

Text html_escaped(const Text& text) {
  constexpr std::string_view kSigns = "&<>'\"";
  constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  Text result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::size_t sign = kSigns.find(text.bytes()[i]);
    result.append(sign < kSigns.size() ? kEntities[sign] : text.bytes().substr(i, 1),
                  text.origin(i));
  }
  return result;
}

double real_of(std::string_view digits) {
  // The point is what depends on the locale, so it goes into the exponent.
  constexpr long long kHuge = 1'000'000'000;
  const std::size_t end = std::min(digits.find_first_of("eE"), digits.size());
  const std::string power(digits.substr(std::min(end + 1, digits.size())));
  long long exponent = std::clamp(std::strtoll(power.c_str(), nullptr, 10), -kHuge, kHuge);
  std::string whole(digits.substr(0, end));
  if (const std::size_t point = whole.find('.'); point != std::string::npos) {
    whole.erase(point, 1);
    exponent -= static_cast<long long>(whole.size() - point);
  }
  return std::strtod(concat(whole, "e", exponent).c_str(), nullptr);
}

}  // namespace retain::detail::jinja
