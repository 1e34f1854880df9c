#include "text/template/value.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"
#include "formats/bytes.hpp"

namespace retain::detail::jinja {
namespace {

/// A little more than JSON may have, so that a template can wrap any message.
constexpr int kDeepestValue = 80;

constexpr std::array kKindNames = {"an undefined value",
                                   "none",
                                   "a boolean",
                                   "an integer",
                                   "a float",
                                   "a string",
                                   "a safe string",
                                   "a list",
                                   "a tuple",
                                   "a range",
                                   "a view of a dict",
                                   "a dict",
                                   "a generator",
                                   "a namespace",
                                   "a loop",
                                   "a macro",
                                   "a method",
                                   "a function"};

bool equal_items(const Items& left, const Items& right) {
  const Deeper deeper;
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), equal);
}

bool equal_dicts(const Dict& left, const Dict& right) {
  const Deeper deeper;
  if (left.keys().size() != right.keys().size()) return false;
  for (std::size_t i = 0; i < left.keys().size(); ++i) {
    const Value* other = right.find(left.keys()[i]);
    if (other == nullptr || !equal(left.values()[i], *other)) return false;
  }
  return true;
}

}  // namespace

Value::Value(Kind kind, std::shared_ptr<void> object, int depth)
    : kind_(kind), depth_(depth), object_(std::move(object)) {
  require(depth <= kDeepestValue, "a value nests more than ", kDeepestValue, " deep");
}

Value::Value(Text text, Kind kind) : Value(kind, std::make_shared<Text>(std::move(text))) {}

Value::Value(Items items, Kind kind) : Value(kind, nullptr, items.depth() + 1) {
  object_ = std::make_shared<Items>(std::move(items));
}

Value::Value(Dict dict)
    : Value(Kind::dict, nullptr, std::max(dict.keys().depth(), dict.values().depth()) + 1) {
  object_ = std::make_shared<Dict>(std::move(dict));
}

Value Value::undefined(const Value& name) {
  return {Kind::undefined, name.is_string() ? name.object_ : nullptr};
}

Value Value::of_bool(bool truth) {
  Value value = of_integer(truth ? 1 : 0);
  value.kind_ = Kind::boolean;
  return value;
}

Value Value::of_integer(std::int64_t number) {
  Value value;
  value.kind_ = Kind::integer;
  value.integer_ = number;
  return value;
}

Value Value::of_real(double number) {
  if (!std::isfinite(number)) refuse("a float that is not finite");
  Value value;
  value.kind_ = Kind::real;
  value.real_ = number;
  return value;
}

bool Value::is_true() const {
  if (is_number()) return real() != 0;
  if (is_string()) return !bytes().empty();
  if (has_items()) return items().size() > 0;
  if (is(Kind::dict)) return dict().keys().size() > 0;
  return !is(Kind::undefined) && !is(Kind::none);
}

std::int64_t Value::integer() const {
  if (!is_whole()) reject("an integer");
  return integer_;
}

double Value::real() const {
  if (!is_number()) reject("a number");
  return is_whole() ? static_cast<double>(integer_) : real_;
}

const Text& Value::text() const {
  if (!is_string()) reject("a string");
  return as<Text>();
}

const Dict& Value::dict() const {
  if (!is(Kind::dict)) reject("a dict");
  return as<Dict>();
}

std::string Value::description() const {
  if (is(Kind::undefined) && object_) return "the undefined " + in_backticks(as<Text>().bytes());
  return kKindNames[static_cast<std::size_t>(kind_)];
}

void Value::reject(std::string_view wanted) const {
  fail("expected ", wanted, ", but found ", description());
}

Items::Items(const Value& first, const Value& second) {
  push(first);
  push(second);
}

void Items::push(Value value) {
  spend(1);
  holding_.add(kBytesPerValue);
  depth_ = std::max(depth_, value.depth());
  values_.push_back(std::move(value));
}

void Items::replace(std::size_t i, Value value) {
  depth_ = std::max(depth_, value.depth());
  values_[i] = std::move(value);
}

Items Dict::pairs() const {
  Items pairs;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    pairs.push(Value(Items(keys_[i], values_[i]), Kind::tuple));
  }
  return pairs;
}

std::size_t Dict::place_of(const Value& key) const {
  if (!is_hashable(key)) key.reject("a key");
  std::size_t place = 0;
  while (place < keys_.size() && !equal(keys_[place], key)) ++place;
  return place;
}

const Value* Dict::find(const Value& key) const {
  const std::size_t place = place_of(key);
  return place < keys_.size() ? &values_[place] : nullptr;
}

void Dict::set(const Value& key, Value value) { set_at(place_of(key), key, std::move(value)); }

void Dict::set_at(std::size_t place, const Value& key, Value value) {
  if (place < keys_.size()) return values_.replace(place, std::move(value));
  keys_.push(key);
  values_.push(std::move(value));
}

Value make_generator(Iterator next, int depth, std::size_t values) {
  auto generator = std::make_shared<Generator>();
  generator->holding.add(std::uint64_t{kBytesPerValue} * (values + 1));
  generator->next = std::move(next);
  return {Kind::generator, std::move(generator), depth + 1};
}

bool equal(const Value& left, const Value& right) {
  spend(1);
  if (left.is_whole() && right.is_whole()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.real() == right.real();
  if (left.is_string() && right.is_string()) {
    if (left.text().size() == right.text().size()) spend(left.text().size() / 256);
    return left.bytes() == right.bytes();
  }
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::view) || left.is(Kind::method)) refuse("comparing " + left.description());
  if (left.is(Kind::undefined) || left.is_same_object(right)) return true;
  if (left.has_items()) return equal_items(left.items(), right.items());
  return left.is(Kind::dict) && equal_dicts(left.dict(), right.dict());
}

bool is_hashable(const Value& value) {
  if (!value.is(Kind::tuple)) {
    return !value.is(Kind::list) && !value.is(Kind::view) && !value.is(Kind::dict);
  }
  const Deeper deeper;
  spend(value.items().size());
  return std::all_of(value.items().begin(), value.items().end(), is_hashable);
}

void refuse(std::string_view what) { fail(what, " is not supported"); }

std::string in_backticks(std::string_view name) {
  return concat("`", printable(shorten(name, 60)), "`");
}

}  // namespace retain::detail::jinja
