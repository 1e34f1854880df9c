// All that a template can call, but for its own macros. An unknown name throws Error.
#pragma once

#include <array>
#include <deque>
#include <initializer_list>
#include <optional>
#include <utility>

#include "retain/error.hpp"
#include "text/template/value.hpp"

namespace retain::detail::jinja {

struct Arguments {
  /// Each is null if it was not given.
  using Bound = std::array<const Value*, 4>;

  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> named;

  /// Python's matching of arguments to parameters, of which the first `required` must be given.
  Bound bind(std::initializer_list<std::string_view> parameters, std::size_t required = 0) const;
  /// Without the first `count` positional ones.
  Arguments after(std::size_t count) const;
};

inline bool is_set(const Value* flag) { return flag != nullptr && flag->is_true(); }
inline bool is_given(const Value* value) { return value != nullptr && !value->is(Kind::none); }
inline std::optional<std::string_view> optional_string(const Value* value) {
  return is_given(value) ? std::optional(value->bytes()) : std::nullopt;
}

struct Filter {
  std::string_view name;
  Value (*apply)(const Value& input, const Arguments& arguments);
};

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments);
/// Those of the filters that go through a sequence. Null if it is none of them.
const Filter* find_sequence_filter(std::string_view name);

bool apply_test(std::string_view name, const Value& input, const Arguments& arguments);

/// Finds also those that Python has and we refuse to call, since they hide a dict's items.
std::optional<Value> find_method(const Value& object, const Value& name);
Value call_method(const Value& method, const Arguments& arguments);

/// From `raise_exception`.
struct Raised : Error {
  using Error::Error;
};

/// The global functions, for one rendering.
class Functions {
 public:
  explicit Functions(std::int64_t wall_clock);

  const Dict& by_name() const { return by_name_; }
  Value call(const Value& function, const Arguments& arguments);

 private:
  std::int64_t wall_clock_;
  Dict by_name_;
  /// No value owns one, since they can hold each other in a circle.
  std::deque<Dict> namespaces_;
  Holding holding_;
};

/// Python's `strftime` in the C locale.
Text format_time(const Text& format, std::int64_t wall_clock);

}  // namespace retain::detail::jinja
