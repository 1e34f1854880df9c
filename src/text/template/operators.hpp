// Python's operators. An integer that would outgrow 64 bits is refused.
#pragma once

#include "text/template/value.hpp"

namespace retain::detail::jinja {

enum class Operator : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  equal,
  not_equal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  in,
  not_in,
};

/// For the operators up to `power`.
Value calculate(Operator op, Value left, const Value& right);
/// For the others.
bool compare(Operator op, const Value& left, const Value& right);
/// With a minus or a plus before it.
Value with_sign(const Value& number, bool is_minus);

/// `items` in the order of `keys`. Those with equal keys keep theirs.
Items sorted(const Items& items, const Items& keys, bool is_descending);

}  // namespace retain::detail::jinja
