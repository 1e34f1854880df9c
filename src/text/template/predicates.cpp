// What may follow `is`, which Jinja calls tests.
#include "text/template/access.hpp"
#include "text/template/builtins.hpp"
#include "text/template/operators.hpp"

namespace retain::detail::jinja {
namespace {

constexpr auto kComparisonTests = std::to_array<std::pair<std::string_view, Operator>>({
    {"==", Operator::equal},
    {"eq", Operator::equal},
    {"equalto", Operator::equal},
    {"!=", Operator::not_equal},
    {"ne", Operator::not_equal},
    {"<", Operator::less},
    {"lt", Operator::less},
    {"lessthan", Operator::less},
    {"<=", Operator::less_or_equal},
    {"le", Operator::less_or_equal},
    {">", Operator::greater},
    {"gt", Operator::greater},
    {"greaterthan", Operator::greater},
    {">=", Operator::greater_or_equal},
    {"ge", Operator::greater_or_equal},
    {"in", Operator::in},
});

bool leaves_remainder(const Value& number, const Value& divisor, std::int64_t remainder) {
  return equal(calculate(Operator::modulo, number, divisor), Value::of_integer(remainder));
}

std::optional<bool> test_alone(std::string_view name, const Value& input) {
  if (name == "defined") return !input.is(Kind::undefined);
  if (name == "undefined") return input.is(Kind::undefined);
  if (name == "none") return input.is(Kind::none);
  if (name == "string") return input.is_string();
  if (name == "mapping") return input.is(Kind::dict);
  if (name == "iterable") return is_iterable(input);
  if (name == "boolean") return input.is(Kind::boolean);
  if (name == "true") return input.is(Kind::boolean) && input.is_true();
  if (name == "false") return input.is(Kind::boolean) && !input.is_true();
  if (name == "number") return input.is_number();
  if (name == "integer") return input.is(Kind::integer);
  if (name == "float") return input.is(Kind::real);
  if (name == "even") return leaves_remainder(input, Value::of_integer(2), 0);
  if (name == "odd") return leaves_remainder(input, Value::of_integer(2), 1);
  if (name == "callable") return input.is(Kind::undefined) || input.kind() >= Kind::loop;
  if (name == "sequence") {
    return is_iterable(input) && !input.is(Kind::view) && input.kind() < Kind::generator;
  }
  return std::nullopt;
}

/// For other values than these, Python's answer depends on how it stores them.
bool is_same(const Value& left, const Value& right) {
  if (left.kind() != right.kind()) return false;
  if (!left.is(Kind::none) && !left.is(Kind::boolean)) {
    refuse("the test `sameas` on " + left.description());
  }
  return equal(left, right);
}

}  // namespace

bool apply_test(std::string_view name, const Value& input, const Arguments& arguments) {
  if (const std::optional<bool> result = test_alone(name, input)) {
    arguments.bind({});
    return *result;
  }
  const auto other = [&]() -> const Value& { return *arguments.bind({"other"}, 1)[0]; };
  for (const auto& [known, op] : kComparisonTests) {
    if (name == known) return compare(op, input, other());
  }
  if (name == "divisibleby") return leaves_remainder(input, other(), 0);
  if (name == "sameas") return is_same(input, other());
  refuse("the test " + in_backticks(name));
}

}  // namespace retain::detail::jinja
