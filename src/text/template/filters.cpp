// The filters that take a value whole.
#include <cmath>

#include "base/fail.hpp"
#include "base/strings/counts.hpp"
#include "text/template/access.hpp"
#include "text/template/builtins.hpp"
#include "text/template/operators.hpp"
#include "text/template/printing.hpp"
#include "text/template/strings.hpp"

namespace retain::detail::jinja {
namespace {

/// A width, or the string itself.
Value indentation(const Value& width) {
  return width.is_string() ? width : calculate(Operator::multiply, Value::of_string(" "), width);
}

Value filter_default(const Value& input, const Arguments& arguments) {
  const auto given = arguments.bind({"default_value", "boolean"});
  if (is_set(given[1]) ? input.is_true() : !input.is(Kind::undefined)) return input;
  return given[0] != nullptr ? *given[0] : Value::of_string("");
}

Value filter_length(const Value& input, const Arguments& arguments) {
  arguments.bind({});
  return Value::of_integer(static_cast<std::int64_t>(length_of(input)));
}

Value filter_string(const Value& input, const Arguments& arguments) {
  arguments.bind({});
  return to_string(input);
}

Value filter_safe(const Value& input, const Arguments& arguments) {
  arguments.bind({});
  Text text;
  write_value(input, text);
  return Value(std::move(text), Kind::markup);
}

Value filter_escape(const Value& input, const Arguments& arguments) {
  const Value string = filter_string(input, arguments);
  return string.is(Kind::markup) ? string : Value(html_escaped(string.text()), Kind::markup);
}

Value filter_trim(const Value& input, const Arguments& arguments) {
  const Value string = to_string(input);
  const auto characters = optional_string(arguments.bind({"chars"})[0]);
  return Value(string.text().part(stripped(string.bytes(), Ends::both, characters)), string.kind());
}

template <LetterCase kWanted>
Value filter_case(const Value& input, const Arguments& arguments) {
  const Value string = filter_string(input, arguments);
  return Value(recased(string.text(), kWanted), string.kind());
}

/// Its words are not those of the method.
Value filter_title(const Value& input, const Arguments& arguments) {
  constexpr std::u32string_view kBeforeWords = U"-({[<";
  const Value string = filter_string(input, arguments);
  const Text& text = string.text();
  const auto parts_words = [&](std::size_t place) {
    const char32_t code = character_at(text.bytes(), place).code;
    return is_python_space(code) || kBeforeWords.find(code) != std::u32string_view::npos;
  };
  Text result;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    const std::size_t second = end = begin + character_at(text.bytes(), begin).length;
    while (end < text.size() && !parts_words(begin) && !parts_words(end)) {
      end += character_at(text.bytes(), end).length;
    }
    result.append(recased(text.part({begin, second}), LetterCase::upper));
    result.append(recased(text.part({second, end}), LetterCase::lower));
  }
  return Value(std::move(result));
}

Value filter_replace(const Value& input, const Arguments& arguments) {
  const auto given = arguments.bind({"old", "new", "count"}, 2);
  return Value(replaced(to_string(input).text(), to_string(*given[0]).bytes(),
                        to_string(*given[1]).text(),
                        is_given(given[2]) ? given[2]->integer() : -1));
}

Value filter_indent(const Value& input, const Arguments& arguments) {
  const auto [width, first, blank, unused] = arguments.bind({"width", "first", "blank"});
  const Value margin = indentation(width != nullptr ? *width : Value::of_integer(4));
  if (margin.is(Kind::markup)) refuse("indenting with a safe string");
  Text ended = input.text().part({0, input.text().size()});
  ended.append("\n");
  const Items lines = split_lines(ended, false);
  Text result;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n");
    if (i == 0 ? is_set(first) : is_set(blank) || lines[i].is_true()) result.append(margin.text());
    result.append(lines[i].text());
  }
  return Value(std::move(result), input.kind());
}

/// As transformers has it, which is `json.dumps` and escapes no HTML.
Value filter_tojson(const Value& input, const Arguments& arguments) {
  const auto [ascii, indent, separators, sorts] =
      arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style = {is_set(ascii), is_set(sorts), std::nullopt,
                     Value::of_string(is_given(indent) ? "," : ", "), Value::of_string(": ")};
  if (is_given(indent) && !input.is_string()) style.indent = indentation(*indent);
  if (is_given(separators)) {
    const Items pair = items_of(*separators);
    if (pair.size() != 2) separators->reject("two separators");
    style.item_separator = pair[0];
    style.key_separator = pair[1];
  }
  Text text;
  write_json(input, style, text);
  return Value(std::move(text));
}

Value filter_abs(const Value& input, const Arguments& arguments) {
  arguments.bind({});
  return with_sign(input, std::signbit(input.real()));
}

/// Nothing if it is plainly no number.
std::optional<std::int64_t> integer_in(std::string_view bytes) {
  const ByteRange range = stripped(bytes, Ends::both);
  spend(bytes.size() / 8);
  const std::string_view digits = bytes.substr(range.begin, range.end - range.begin);
  if (const auto number = parse_number<std::int64_t>(digits)) return number;
  const auto could_be_digit = [](unsigned char byte) {
    return (byte >= '0' && byte <= '9') || byte >= 0x80;
  };
  if (std::ranges::none_of(bytes, could_be_digit)) return std::nullopt;
  refuse("the filter `int` on " + in_backticks(bytes));
}

Value filter_int(const Value& input, const Arguments& arguments) {
  const Value* fallback = arguments.bind({"default"})[0];
  if (input.is(Kind::undefined)) input.reject("a number");
  if (input.is_whole()) return Value::of_integer(input.integer());
  if (input.is(Kind::real)) {
    if (std::abs(input.real()) >= 0x1p63) refuse("an integer of more than 64 bits");
    return Value::of_integer(static_cast<std::int64_t>(input.real()));
  }
  if (const auto number = input.is_string() ? integer_in(input.bytes()) : std::nullopt) {
    return Value::of_integer(*number);
  }
  return fallback != nullptr ? *fallback : Value::of_integer(0);
}

constexpr auto kFilters = std::to_array<Filter>({
    {"abs", filter_abs},
    {"capitalize", filter_case<LetterCase::capitalized>},
    {"count", filter_length},
    {"d", filter_default},
    {"default", filter_default},
    {"e", filter_escape},
    {"escape", filter_escape},
    {"indent", filter_indent},
    {"int", filter_int},
    {"length", filter_length},
    {"lower", filter_case<LetterCase::lower>},
    {"replace", filter_replace},
    {"safe", filter_safe},
    {"string", filter_string},
    {"title", filter_title},
    {"tojson", filter_tojson},
    {"trim", filter_trim},
    {"upper", filter_case<LetterCase::upper>},
});

}  // namespace

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments) {
  const Deeper deeper;
  for (const Filter& filter : kFilters) {
    if (filter.name == name) return filter.apply(input, arguments);
  }
  const Filter* filter = find_sequence_filter(name);
  if (filter == nullptr) refuse("the filter " + in_backticks(name));
  return filter->apply(input, arguments);
}

}  // namespace retain::detail::jinja
