#pragma once

#include <optional>

#include "text/template/builtins.hpp"
#include "text/template/value.hpp"

namespace retain::detail::jinja {

/// A `for` while it runs. It looks ahead only when asked, since the condition of a loop sees what
/// earlier rounds have done.
class Loop {
 public:
  explicit Loop(Iterator source);
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() { variable_.as<Loop*>() = nullptr; }

  /// The variable `loop`, and the way back from it.
  const Value& variable() const { return variable_; }
  static Loop& of(const Value& variable);

  bool advance();
  const Value& item() const { return item_; }

  std::size_t length();
  std::optional<Value> attribute(const Value& variable, const Value& name);
  Value call(std::string_view method, const Arguments& arguments) const;

 private:
  bool look_ahead();
  bool has_next() { return taken_ < ahead_.size() || look_ahead(); }

  Iterator source_;
  bool is_looking_ = false;
  Items ahead_;
  std::size_t taken_ = 0;  ///< Of those.
  std::size_t round_ = 0;  ///< From 1.
  Value item_;
  Value previous_;
  Value variable_;
};

}  // namespace retain::detail::jinja
