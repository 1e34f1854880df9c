#include "text/template/access.hpp"

#include <algorithm>
#include <optional>

#include "base/fail.hpp"
#include "text/template/builtins.hpp"
#include "text/template/loop.hpp"
#include "text/template/strings.hpp"

namespace retain::detail::jinja {
namespace {

bool has_places(const Value& value) {
  return value.is_string() || (value.has_items() && !value.is(Kind::view));
}

std::optional<Value> find_attribute(const Value& object, const Value& name) {
  if (object.is(Kind::loop)) return Loop::of(object).attribute(object, name);
  if (!object.is(Kind::name_space)) return find_method(object, name);
  const Value* found = object.as<Dict>().find(name);
  if (found == nullptr) return std::nullopt;
  if (name.bytes().starts_with('_')) refuse("an attribute that starts with `_`");
  return *found;
}

/// `count` characters, from the one at `first` on, `step` apart.
Value characters_of(const Value& string, std::int64_t first, std::int64_t count,
                    std::int64_t step) {
  const Text& text = string.text();
  std::size_t place = 0;
  const auto advance = [&](std::int64_t characters) {
    for (; characters > 0; --characters) place += character_at(text.bytes(), place).length;
    for (; characters < 0; ++characters) place = character_start(text.bytes(), place - 1);
  };
  Text result;
  const std::int64_t run = step == 1 ? count : 1;
  for (std::int64_t done = 0; done < count; done += run) {
    advance(done == 0 ? first : step - 1);
    const std::size_t begin = place;
    advance(run);
    result.append(text, {begin, place});
  }
  return Value(std::move(result), string.kind());
}

std::optional<Value> find_item(const Value& object, const Value& key) {
  if (object.is(Kind::dict) && is_hashable(key)) {
    const Value* found = object.dict().find(key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (!has_places(object) || !key.is_whole()) return std::nullopt;
  const auto length = static_cast<std::int64_t>(length_of(object));
  const std::int64_t place = key.integer() + (key.integer() < 0 ? length : 0);
  if (place < 0 || place >= length) return std::nullopt;
  return object.is_string() ? characters_of(object, place, 1, 1) : object.items()[place];
}

void require_defined(const Value& object, const Value& key) {
  if (!object.is(Kind::undefined)) return;
  fail("cannot take ", key.is_string() ? in_backticks(key.bytes()) : "an item", " from ",
       object.description());
}

bool advance_generator(Generator& generator, Value& item) {
  const Deeper deeper;
  require(!generator.is_running, "a generator reads from itself");
  generator.is_running = true;
  const bool has_item = generator.next(item);
  generator.is_running = false;
  return has_item;
}

}  // namespace

Value attribute_of(const Value& object, const Value& name) {
  require_defined(object, name);
  std::optional<Value> found = find_attribute(object, name);
  if (!found) found = find_item(object, name);
  return found ? std::move(*found) : Value::undefined(name);
}

Value item_of(const Value& object, const Value& key) {
  require_defined(object, key);
  std::optional<Value> found = find_item(object, key);
  if (!found && key.is_string()) found = find_attribute(object, key);
  return found ? std::move(*found) : Value::undefined(key);
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!has_places(object)) object.reject("a list or a string to slice");
  const auto length = static_cast<std::int64_t>(length_of(object));
  const std::int64_t stride =
      step.is(Kind::none) ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  require(stride != 0, "a slice has a step of 0");
  const std::int64_t least = stride < 0 ? -1 : 0;
  const std::int64_t most = length + least;
  const auto place = [&](const Value& given, std::int64_t fallback) {
    if (given.is(Kind::none)) return fallback;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), least, most);
  };
  const std::int64_t first = place(start, stride < 0 ? most : least);
  const std::int64_t end = place(stop, stride < 0 ? least : most);
  const std::int64_t count = (end - first + stride + (stride < 0 ? 1 : -1)) / stride;
  if (object.is_string()) return characters_of(object, first, count, stride);
  Items items;
  for (std::int64_t i = 0; i < count; ++i) items.push(object.items()[first + i * stride]);
  return Value(std::move(items), object.kind());
}

std::size_t length_of(const Value& value) {
  if (value.is_string()) return count_characters(value.bytes());
  if (value.has_items()) return value.items().size();
  if (value.is(Kind::dict)) return value.dict().keys().size();
  if (value.is(Kind::loop)) return Loop::of(value).length();
  if (!value.is(Kind::undefined)) value.reject("something with a length");
  return 0;
}

bool is_iterable(const Value& value) {
  return value.is_string() || value.has_items() || value.is(Kind::dict) ||
         value.is(Kind::generator) || value.is(Kind::undefined) || value.is(Kind::loop);
}

Iterator iterate(const Value& value) {
  if (!is_iterable(value)) value.reject("something to loop over");
  if (value.is(Kind::loop)) refuse("looping over `loop`");
  return [value, place = std::size_t{0}](Value& item) mutable {
    spend(1);
    if (value.is(Kind::undefined)) return false;
    if (value.is(Kind::generator)) return advance_generator(value.as<Generator>(), item);
    if (value.is_string()) {
      if (place == value.text().size()) return false;
      const std::size_t begin = place;
      place += character_at(value.bytes(), begin).length;
      item = Value(value.text().part({begin, place}));
      return true;
    }
    const Items& items = value.is(Kind::dict) ? value.dict().keys() : value.items();
    if (place == items.size()) return false;
    item = items[place++];
    return true;
  };
}

Items items_of(const Value& value) {
  Items items;
  const Iterator next = iterate(value);
  for (Value item; next(item);) items.push(item);
  return items;
}

}  // namespace retain::detail::jinja
