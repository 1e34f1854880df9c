// Reaching into values, as jinja2's immutable sandbox allows it.
#pragma once

#include "text/template/value.hpp"

namespace retain::detail::jinja {

/// `object.name`: an attribute if there is one, and else an item.
Value attribute_of(const Value& object, const Value& name);
/// `object[key]`: the other way round.
Value item_of(const Value& object, const Value& key);
/// What is left out is none.
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

std::size_t length_of(const Value& value);
bool is_iterable(const Value& value);
Iterator iterate(const Value& value);
Items items_of(const Value& value);

}  // namespace retain::detail::jinja
