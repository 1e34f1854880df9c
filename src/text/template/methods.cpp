#include "base/fail.hpp"
#include "text/template/access.hpp"
#include "text/template/builtins.hpp"
#include "text/template/loop.hpp"
#include "text/template/strings.hpp"

namespace retain::detail::jinja {
namespace {

// All that Python's types have, each between spaces.
constexpr std::string_view kOfStrings =
    " capitalize casefold center count encode endswith expandtabs find format format_map index "
    "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace "
    "istitle isupper join ljust lower lstrip maketrans partition removeprefix removesuffix "
    "replace rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip "
    "swapcase title translate upper zfill ";
constexpr std::string_view kOfDicts = " copy fromkeys get items keys values ";
constexpr std::string_view kOfLists = " copy count index ";
constexpr std::string_view kOfTuples = " count index ";
/// The sandbox makes these undefined.
constexpr std::string_view kChangingDicts = " clear pop popitem setdefault update ";
/// Of numbers and ranges, where they are values and no methods.
constexpr std::string_view kProperties = " denominator imag numerator real start step stop ";

bool is_among(std::string_view names, std::string_view name) {
  if (name.empty() || name.size() > names.size() || name.find(' ') != std::string_view::npos) {
    return false;
  }
  for (std::size_t i = 0; (i = names.find(name, i + 1)) != std::string_view::npos;) {
    if (names[i - 1] == ' ' && names[i + name.size()] == ' ') return true;
  }
  return false;
}

bool has_affix(std::string_view bytes, const Value& affixes, bool is_prefix) {
  const auto has = [&](const Value& affix) {
    spend_on_bytes(affix.text().size());
    return is_prefix ? bytes.starts_with(affix.bytes()) : bytes.ends_with(affix.bytes());
  };
  if (!affixes.is(Kind::tuple)) return has(affixes);
  return std::any_of(affixes.items().begin(), affixes.items().end(), has);
}

Value join_strings(const Text& separator, const Value& parts) {
  Text result;
  bool is_first = true;
  for (const Value& part : items_of(parts)) {
    if (!std::exchange(is_first, false)) result.append(separator);
    result.append(part.text());
  }
  return Value(std::move(result));
}

std::int64_t count_of(std::string_view bytes, std::string_view sought) {
  if (sought.empty()) return static_cast<std::int64_t>(count_characters(bytes)) + 1;
  std::int64_t count = 0;
  for (std::size_t i = 0; (i = search(bytes, sought, i)) != std::string_view::npos; ++count) {
    i += sought.size();
  }
  return count;
}

std::optional<Value> call_on_string(const Text& text, std::string_view name,
                                    const Arguments& arguments) {
  const std::string_view bytes = text.bytes();
  const auto only_argument = [&]() -> const Value& { return *arguments.bind({"value"}, 1)[0]; };
  const auto in_case = [&](LetterCase wanted) {
    arguments.bind({});
    return Value(recased(text, wanted));
  };
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const Ends ends = name[0] == 'l' ? Ends::left : name[0] == 'r' ? Ends::right : Ends::both;
    return Value(text.part(stripped(bytes, ends, optional_string(arguments.bind({"chars"})[0]))));
  }
  if (name == "startswith" || name == "endswith") {
    return Value::of_bool(has_affix(bytes, only_argument(), name == "startswith"));
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const bool is_prefix = name == "removeprefix";
    const std::size_t length = only_argument().text().size();
    const std::size_t cut = has_affix(bytes, only_argument(), is_prefix) ? length : 0;
    return Value(text.part({is_prefix ? cut : 0, bytes.size() - (is_prefix ? 0 : cut)}));
  }
  if (name == "split") {
    const auto given = arguments.bind({"sep", "maxsplit"});
    const std::int64_t most = given[1] != nullptr ? given[1]->integer() : -1;
    return Value(split(text, optional_string(given[0]), most));
  }
  if (name == "replace") {
    const auto given = arguments.bind({"old", "new", "count"}, 2);
    const std::int64_t most = given[2] != nullptr ? given[2]->integer() : -1;
    return Value(replaced(text, given[0]->bytes(), given[1]->text(), most));
  }
  if (name == "find") {
    const std::size_t place = search(bytes, only_argument().bytes());
    if (place == std::string_view::npos) return Value::of_integer(-1);
    return Value::of_integer(static_cast<std::int64_t>(count_characters(bytes.substr(0, place))));
  }
  if (name == "count") return Value::of_integer(count_of(bytes, only_argument().bytes()));
  if (name == "splitlines")
    return Value(split_lines(text, is_set(arguments.bind({"keepends"})[0])));
  if (name == "join") return join_strings(text, only_argument());
  if (name == "lower") return in_case(LetterCase::lower);
  if (name == "upper") return in_case(LetterCase::upper);
  if (name == "capitalize") return in_case(LetterCase::capitalized);
  if (name == "title") return in_case(LetterCase::title);
  return std::nullopt;
}

std::optional<Value> call_on_dict(const Value& object, std::string_view name,
                                  const Arguments& arguments) {
  const Dict& dict = object.dict();
  if (name == "get") {
    const auto given = arguments.bind({"key", "default"}, 1);
    if (const Value* found = dict.find(*given[0])) return *found;
    return given[1] != nullptr ? *given[1] : Value::none();
  }
  if (name == "fromkeys") return std::nullopt;
  arguments.bind({});
  if (name == "copy") return object;
  if (name == "items") return Value(dict.pairs(), Kind::view);
  Items view;
  for (const Value& item : name == "keys" ? dict.keys() : dict.values()) view.push(item);
  return Value(std::move(view), Kind::view);
}

}  // namespace

std::optional<Value> find_method(const Value& object, const Value& name) {
  if (object.is(Kind::dict) && is_among(kChangingDicts, name.bytes())) {
    return Value::undefined(name);
  }
  if ((object.is_number() || object.is(Kind::range)) && is_among(kProperties, name.bytes())) {
    refuse("the attribute " + in_backticks(name.bytes()));
  }
  const std::string_view names = object.is_string()                             ? kOfStrings
                                 : object.is(Kind::dict)                        ? kOfDicts
                                 : object.is(Kind::list)                        ? kOfLists
                                 : object.has_items() && !object.is(Kind::view) ? kOfTuples
                                                                                : "";
  if (!is_among(names, name.bytes())) return std::nullopt;
  return Value(Items(object, name), Kind::method);
}

Value call_method(const Value& method, const Arguments& arguments) {
  const Value& object = method.items()[0];
  const std::string_view name = method.items()[1].bytes();
  if (object.is(Kind::loop)) return Loop::of(object).call(name, arguments);
  std::optional<Value> result;
  if (object.is(Kind::string)) result = call_on_string(object.text(), name, arguments);
  if (object.is(Kind::dict)) result = call_on_dict(object, name, arguments);
  if (!result) refuse(concat("the method ", in_backticks(name), " of ", object.description()));
  return std::move(*result);
}

}  // namespace retain::detail::jinja
