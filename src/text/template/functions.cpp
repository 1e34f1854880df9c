#include "base/fail.hpp"
#include "base/strings/utf8.hpp"
#include "formats/bytes.hpp"
#include "text/template/access.hpp"
#include "text/template/builtins.hpp"
#include "text/template/printing.hpp"

namespace retain::detail::jinja {
namespace {

constexpr std::size_t kLongestRange = 100'000;  // The sandbox's own limit.
constexpr std::size_t kLongestRaised = 500;

Value make_range(const Arguments& arguments) {
  require(arguments.named.empty(), "`range` takes no named arguments");
  const auto [first, second, third, unused] = arguments.bind({"start", "stop", "step"}, 1);
  const std::int64_t stop = (second != nullptr ? second : first)->integer();
  const std::int64_t step = third != nullptr ? third->integer() : 1;
  require(step != 0, "a range has a step of 0");
  Items items;
  for (std::int64_t i = second != nullptr ? first->integer() : 0; step > 0 ? i < stop : i > stop;) {
    require(items.size() < kLongestRange, "a range has more than ", kLongestRange, " numbers");
    items.push(Value::of_integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value(std::move(items), Kind::range);
}

Dict make_dict(const Arguments& arguments) {
  require(arguments.positional.size() <= 1, "a dict is made from one value at most");
  Dict dict;
  for (const Value& source : arguments.positional) {
    if (source.is(Kind::undefined)) source.reject("a dict");
    for (const Value& entry : source.is(Kind::dict) ? source.dict().pairs() : items_of(source)) {
      const Items pair = items_of(entry);
      if (pair.size() != 2) entry.reject("a pair");
      dict.set(pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) dict.set(Value::of_string(name), value);
  return dict;
}

}  // namespace

Functions::Functions(std::int64_t wall_clock) : wall_clock_(wall_clock) {
  for (const char* name : {"namespace", "range", "raise_exception", "strftime_now", "dict",
                           "cycler", "joiner", "lipsum"}) {
    by_name_.set(Value::of_string(name), Value(Text(name), Kind::function));
  }
}

Value Functions::call(const Value& function, const Arguments& arguments) {
  const std::string_view name = function.as<Text>().bytes();
  if (name == "range") return make_range(arguments);
  if (name == "dict") return Value(make_dict(arguments));
  if (name == "namespace") {
    holding_.add(sizeof(Dict));
    Dict& dict = namespaces_.emplace_back(make_dict(arguments));
    return {Kind::name_space, std::shared_ptr<void>(std::shared_ptr<void>(), &dict)};
  }
  if (name == "strftime_now") {
    return Value(format_time(arguments.bind({"format"}, 1)[0]->text(), wall_clock_));
  }
  if (name == "raise_exception") {
    const Value message = to_string(*arguments.bind({"message"}, 1)[0]);
    throw Raised(printable(shorten(message.bytes(), kLongestRaised)));
  }
  refuse("the function " + in_backticks(name));
}

}  // namespace retain::detail::jinja
