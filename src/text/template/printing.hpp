// Values as text, in Python's three manners.
#pragma once

#include <optional>

#include "text/template/value.hpp"

namespace retain::detail::jinja {

/// Appends what `str` gives, which for a list or a dict has the `repr` of what is inside.
void write_value(const Value& value, Text& out);
/// A string stays as it is.
Value to_string(const Value& value);

/// The options of `json.dumps`.
struct JsonStyle {
  bool is_ascii = false;
  bool sorts_keys = false;
  std::optional<Value> indent;
  Value item_separator;
  Value key_separator;
};

void write_json(const Value& value, const JsonStyle& style, Text& out);

}  // namespace retain::detail::jinja
