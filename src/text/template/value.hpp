// The Python objects that a template can meet.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/template/text.hpp"

namespace retain::detail::jinja {

/// Each kind from `string` on has an object behind it, of the type that stands beside it.
enum class Kind : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,      ///< Text
  markup,      ///< Text that has been through `safe`
  list,        ///< Items
  tuple,       ///< Items
  range,       ///< Items
  view,        ///< Items, of a dict
  dict,        ///< Dict
  generator,   ///< Generator
  name_space,  ///< Dict, the only one that changes
  loop,        ///< Loop*, which is null once the loop has ended
  macro,       ///< Macro
  method,      ///< Items: the object, and the method's name
  function,    ///< Text: its name
};

/// What a budget is charged for a place in a list, with the least that an object behind it takes.
constexpr std::size_t kBytesPerValue = 128;

class Dict;
class Items;

/// Cheap to copy.
class Value {
 public:
  /// What has no value, and not even a name.
  Value() = default;
  explicit Value(Text text, Kind kind = Kind::string);
  explicit Value(Items items, Kind kind = Kind::list);
  explicit Value(Dict dict);
  /// `depth` counts the levels of values that `object` owns, which are freed by recursion.
  Value(Kind kind, std::shared_ptr<void> object, int depth = 0);

  /// A `name` that is a string goes into messages.
  static Value undefined(const Value& name);
  static Value none() { return {Kind::none, nullptr}; }
  static Value of_bool(bool truth);
  static Value of_integer(std::int64_t number);
  /// Throws Error unless it is finite.
  static Value of_real(double number);
  static Value of_string(std::string_view bytes) { return Value(Text(bytes)); }

  Kind kind() const { return kind_; }
  int depth() const { return depth_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool is_string() const { return is(Kind::string) || is(Kind::markup); }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::view; }
  bool is_true() const;
  bool is_same_object(const Value& other) const { return object_ == other.object_; }
  bool is_only_owner() const { return object_.use_count() == 1; }

  // These four throw Error on another kind.
  std::int64_t integer() const;
  double real() const;
  const Text& text() const;
  const Dict& dict() const;

  std::string_view bytes() const { return text().bytes(); }
  /// Unchecked.
  template <class Object>
  Object& as() const {
    return *static_cast<Object*>(object_.get());
  }
  const Items& items() const { return as<Items>(); }

  /// As "a list", or "the undefined `x`".
  std::string description() const;
  /// Throws "expected `wanted`, but found a list".
  [[noreturn]] void reject(std::string_view wanted) const;

 private:
  Kind kind_ = Kind::undefined;
  int depth_ = 0;
  union {
    std::int64_t integer_ = 0;
    double real_;
  };
  std::shared_ptr<void> object_;
};

class Items {
 public:
  Items() = default;
  Items(const Value& first, const Value& second);

  std::size_t size() const { return values_.size(); }
  int depth() const { return depth_; }
  const Value& operator[](std::size_t i) const { return values_[i]; }
  auto begin() const { return values_.begin(); }
  auto end() const { return values_.end(); }

  void push(Value value);
  void replace(std::size_t i, Value value);

 private:
  std::vector<Value> values_;
  int depth_ = 0;
  Holding holding_;
};

/// It keeps the order in which the keys came.
class Dict {
 public:
  const Items& keys() const { return keys_; }
  const Items& values() const { return values_; }
  /// As tuples.
  Items pairs() const;

  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);
  /// For those who know where a key stands: at the end, if it is new.
  void set_at(std::size_t place, const Value& key, Value value);

 private:
  std::size_t place_of(const Value& key) const;

  Items keys_;
  Items values_;
};

/// Gives the next value, or returns false.
using Iterator = std::function<bool(Value&)>;

/// What filters such as `map` return. As in Python, it works when asked, and gives each value once.
struct Generator {
  Iterator next;
  bool is_running = false;
  Holding holding;
};

/// `depth` is that of the deepest value that `next` owns, and `values` is how many it owns.
Value make_generator(Iterator next, int depth, std::size_t values = 1);

/// Python's ==.
bool equal(const Value& left, const Value& right);
/// Whether it can be a dict's key.
bool is_hashable(const Value& value);

/// Throws "`what` is not supported", for what jinja2 has and we do not.
[[noreturn]] void refuse(std::string_view what);
/// In backticks, shortened and safe for a terminal.
std::string in_backticks(std::string_view name);

}  // namespace retain::detail::jinja
