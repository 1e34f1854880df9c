#include "text/template/operators.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "text/template/access.hpp"
#include "text/template/strings.hpp"

namespace retain::detail::jinja {
namespace {

std::int64_t calculate_whole(Operator op, std::int64_t left, std::int64_t right) {
  std::int64_t result = 0;
  bool overflows = false;
  if (op == Operator::add) {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (op == Operator::subtract) {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (op == Operator::multiply) {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (op == Operator::power) {
    // Past 64 factors, a power that has not overflowed only changes its sign.
    const std::int64_t factors = std::min(right, 64 + right % 2);
    result = 1;
    for (int i = 0; i < factors; ++i) overflows |= __builtin_mul_overflow(result, left, &result);
  } else if (right == -1) {
    overflows = op == Operator::floor_divide && __builtin_sub_overflow(0, left, &result);
  } else {
    const std::int64_t rest = left % right;
    const bool rounds_down = rest != 0 && (rest < 0) != (right < 0);
    result = op == Operator::modulo ? rest + (rounds_down ? right : 0)
                                    : left / right - (rounds_down ? 1 : 0);
  }
  if (overflows) refuse("an integer of more than 64 bits");
  return result;
}

double calculate_real(Operator op, double left, double right) {
  if (op == Operator::add) return left + right;
  if (op == Operator::subtract) return left - right;
  if (op == Operator::multiply) return left * right;
  if (op == Operator::divide) return left / right;
  if (op == Operator::power) return std::pow(left, right);
  const double rest = std::fmod(left, right);
  const bool rounds_down = rest != 0 && (rest < 0) != (right < 0);
  if (op == Operator::modulo) return std::copysign(rounds_down ? rest + right : rest, right);
  return std::copysign(std::round((left - rest) / right) - (rounds_down ? 1 : 0), left / right);
}

Value calculate_numbers(Operator op, const Value& left, const Value& right) {
  const bool divides = op >= Operator::divide && op <= Operator::modulo;
  require(!divides || right.real() != 0, "division by zero");
  const bool has_fraction = op == Operator::divide || (op == Operator::power && right.real() < 0);
  if (left.is_whole() && right.is_whole() && !has_fraction) {
    return Value::of_integer(calculate_whole(op, left.integer(), right.integer()));
  }
  return Value::of_real(calculate_real(op, left.real(), right.real()));
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }

/// A safe string escapes the HTML in what is added to it.
Value add_strings(Value left, const Value& right) {
  if (left.kind() != right.kind()) {
    const auto safe = [](const Value& one) {
      return one.is(Kind::markup) ? one : Value(html_escaped(one.text()), Kind::markup);
    };
    return add_strings(safe(left), safe(right));
  }
  if (!left.is_only_owner()) left = Value(left.text().part({0, left.text().size()}), left.kind());
  left.as<Text>().append(right.text());
  return left;
}

Value add_sequences(const Value& left, const Value& right) {
  Items sum;
  for (const Value& item : left.items()) sum.push(item);
  for (const Value& item : right.items()) sum.push(item);
  return Value(std::move(sum), left.kind());
}

Value repeated(const Value& sequence, std::int64_t times) {
  if (!sequence.is_true()) return sequence;
  if (sequence.is_string()) {
    Text text;
    for (std::int64_t i = 0; i < times; ++i) text.append(sequence.text());
    return Value(std::move(text), sequence.kind());
  }
  Items items;
  for (std::int64_t i = 0; i < times; ++i) {
    for (const Value& item : sequence.items()) items.push(item);
  }
  return Value(std::move(items), sequence.kind());
}

bool is_less(const Value& left, const Value& right) {
  const Deeper deeper;
  if (left.is_whole() && right.is_whole()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.real() < right.real();
  if (left.is_string() && right.is_string()) {
    spend_on_bytes(std::min(left.text().size(), right.text().size()));
    return left.bytes() < right.bytes();
  }
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) {
    fail("cannot order ", left.description(), " and ", right.description());
  }
  const auto [one, other] = std::mismatch(left.items().begin(), left.items().end(),
                                          right.items().begin(), right.items().end(), equal);
  if (other == right.items().end()) return false;
  return one == left.items().end() || is_less(*one, *other);
}

bool contains(const Value& container, const Value& sought) {
  if (container.is_string()) {
    return search(container.bytes(), sought.bytes()) != std::string_view::npos;
  }
  if (container.is(Kind::dict)) return container.dict().find(sought) != nullptr;
  const Iterator next = iterate(container);
  for (Value item; next(item);) {
    if (equal(item, sought)) return true;
  }
  return false;
}

}  // namespace

Value calculate(Operator op, Value left, const Value& right) {
  if (left.is_number() && right.is_number()) return calculate_numbers(op, left, right);
  if (op == Operator::add) {
    if (left.is_string() && right.is_string()) return add_strings(std::move(left), right);
    if (is_list_or_tuple(left) && left.kind() == right.kind()) return add_sequences(left, right);
    fail("cannot add ", left.description(), " and ", right.description());
  }
  if (op == Operator::multiply) {
    if (left.is_string() || is_list_or_tuple(left)) return repeated(left, right.integer());
    if (right.is_string() || is_list_or_tuple(right)) return repeated(right, left.integer());
  }
  if (op == Operator::modulo && left.is_string()) refuse("formatting a string with `%`");
  (left.is_number() ? right : left).reject("a number");
}

bool compare(Operator op, const Value& left, const Value& right) {
  if (op == Operator::equal) return equal(left, right);
  if (op == Operator::not_equal) return !equal(left, right);
  if (op == Operator::in) return contains(right, left);
  if (op == Operator::not_in) return !contains(right, left);
  const bool swaps = op == Operator::greater || op == Operator::less_or_equal;
  const bool is_strict = op == Operator::less || op == Operator::greater;
  return is_less(swaps ? right : left, swaps ? left : right) == is_strict;
}

Value with_sign(const Value& number, bool is_minus) {
  return calculate_numbers(Operator::multiply, number, Value::of_integer(is_minus ? -1 : 1));
}

Items sorted(const Items& items, const Items& keys, bool is_descending) {
  std::vector<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t one, std::size_t other) {
    return is_less(keys[is_descending ? other : one], keys[is_descending ? one : other]);
  });
  Items result;
  for (const std::size_t i : order) result.push(items[i]);
  return result;
}

}  // namespace retain::detail::jinja
