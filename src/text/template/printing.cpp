#include "text/template/printing.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.hpp"
#include "text/template/operators.hpp"
#include "text/template/strings.hpp"

namespace retain::detail::jinja {
namespace {

/// The fewest digits that give the same number back.
std::string repr_of_real(double number) {
  std::array<char, 32> buffer = {};
  std::to_chars(buffer.data(), &buffer.back(), std::abs(number), std::chars_format::scientific);
  const std::string_view scientific = buffer.data();
  const char* sign = std::signbit(number) ? "-" : "";
  const std::size_t end = scientific.find('e');
  const int exponent = std::stoi(std::string(scientific.substr(end + 1)));
  if (exponent < -4 || exponent >= 16) return concat(sign, scientific);
  std::string digits(scientific.substr(0, end));
  std::erase(digits, '.');
  if (exponent < 0) return concat(sign, "0.", std::string(-exponent - 1, '0'), digits);
  digits.resize(std::max<std::size_t>(digits.size(), exponent + 2), '0');
  return concat(sign, digits.insert(exponent + 1, 1, '.'));
}

/// `escape` gives what to write for a character, or nothing if it stays.
template <class Escape>
void write_quoted(const Text& text, char quote, const Escape& escape, Text& out) {
  spend(text.size() / 4);
  out.append({&quote, 1});
  std::size_t done = 0;
  for (std::size_t next = 0; next < text.size();) {
    const std::size_t place = next;
    const auto [code, length] = character_at(text.bytes(), place);
    next += length;
    const bool takes_backslash = code == '\\' || code == static_cast<char32_t>(quote);
    const std::string escaped = takes_backslash ? concat('\\', text.bytes()[place])
                                : code == '\n'  ? "\\n"
                                : code == '\r'  ? "\\r"
                                : code == '\t'  ? "\\t"
                                                : escape(code);
    if (escaped.empty()) continue;
    out.append(text, {done, place});
    out.append(escaped, text.origin(place));
    done = next;
  }
  out.append(text, {done, text.size()});
  out.append({&quote, 1});
}

void write_string_repr(const Text& text, Text& out) {
  const auto has = [&](char sign) { return text.bytes().find(sign) != std::string_view::npos; };
  write_quoted(
      text, has('\'') && !has('"') ? '"' : '\'',
      [](char32_t code) { return is_python_printable(code) ? std::string() : escape_of(code); },
      out);
}

void write_repr(const Value& value, Text& out) {
  if (value.is(Kind::undefined)) return out.append("Undefined");
  if (!value.is_string()) return write_value(value, out);
  if (value.is(Kind::markup)) out.append("Markup(");
  write_string_repr(value.text(), out);
  if (value.is(Kind::markup)) out.append(")");
}

void write_container(const Value& value, Text& out) {
  const Deeper deeper;
  const bool is_dict = value.is(Kind::dict);
  const bool is_tuple = value.is(Kind::tuple);
  const Items& items = is_dict ? value.dict().values() : value.items();
  out.append(is_dict ? "{" : is_tuple ? "(" : "[");
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.append(", ");
    if (is_dict) {
      write_repr(value.dict().keys()[i], out);
      out.append(": ");
    }
    write_repr(items[i], out);
  }
  if (is_tuple && items.size() == 1) out.append(",");
  out.append(is_dict ? "}" : is_tuple ? ")" : "]");
}

std::string json_escape_of(char32_t code) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code > 0x10FFFF) return "\\ufffd";
  if (code > 0xFFFF) {
    return json_escape_of(0xD800 + ((code - 0x10000) >> 10)) +
           json_escape_of(0xDC00 + (code & 0x3FF));
  }
  return code < 0x100 ? escape_of(code).replace(1, 1, "u00") : escape_of(code);
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    if (value.is(Kind::dict)) return write_members(value.dict());
    if (value.is(Kind::list) || value.is(Kind::tuple)) return write_items(value.items(), false);
    write_scalar(value);
  }

 private:
  void write_scalar(const Value& value) {
    if (value.is(Kind::none)) return out_.append("null");
    if (value.is(Kind::boolean)) return out_.append(value.is_true() ? "true" : "false");
    if (value.is_number()) return write_value(value, out_);
    if (!value.is_string()) value.reject("what JSON can hold");
    const auto escape = [&](char32_t code) {
      return code < ' ' || (style_.is_ascii && code > '~') ? json_escape_of(code) : std::string();
    };
    write_quoted(value.text(), '"', escape, out_);
  }

  void write_members(const Dict& dict) {
    write_items(style_.sorts_keys ? sorted(dict.pairs(), dict.keys(), false) : dict.pairs(), true);
  }

  void write_items(const Items& items, bool are_members) {
    const Deeper deeper;
    out_.append(are_members ? "{" : "[");
    ++level_;
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i > 0) out_.append(style_.item_separator.text());
      start_line();
      if (are_members) write_key(items[i].items()[0]);
      write(are_members ? items[i].items()[1] : items[i]);
    }
    --level_;
    if (items.size() > 0) start_line();
    out_.append(are_members ? "}" : "]");
  }

  void write_key(const Value& key) {
    if (!key.is_string()) out_.append("\"");
    write_scalar(key);
    if (!key.is_string()) out_.append("\"");
    out_.append(style_.key_separator.text());
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(style_.indent->text());
  }

  const JsonStyle& style_;
  Text& out_;
  int level_ = 0;
};

}  // namespace

void write_value(const Value& value, Text& out) {
  switch (value.kind()) {
    case Kind::undefined:
      return;
    case Kind::none:
      return out.append("None");
    case Kind::boolean:
      return out.append(value.is_true() ? "True" : "False");
    case Kind::integer:
      return out.append(std::to_string(value.integer()));
    case Kind::real:
      return out.append(repr_of_real(value.real()));
    case Kind::string:
    case Kind::markup:
      return out.append(value.text());
    case Kind::list:
    case Kind::tuple:
    case Kind::dict:
      return write_container(value, out);
    default:
      refuse("writing " + value.description());
  }
}

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  Text text;
  write_value(value, text);
  return Value(std::move(text));
}

void write_json(const Value& value, const JsonStyle& style, Text& out) {
  JsonWriter(style, out).write(value);
}

}  // namespace retain::detail::jinja
