#include "text/template/loop.hpp"

#include <utility>

#include "base/fail.hpp"

namespace retain::detail::jinja {

Loop::Loop(Iterator source)
    : source_(std::move(source)), variable_(Kind::loop, std::make_shared<Loop*>(this)) {}

Loop& Loop::of(const Value& variable) {
  Loop* loop = variable.as<Loop*>();
  if (loop == nullptr) refuse("using `loop` after its end");
  return *loop;
}

bool Loop::look_ahead() {
  const Deeper deeper;
  require(!is_looking_, "a loop reads from itself");
  is_looking_ = true;
  Value item;
  const bool has_item = source_ && source_(item);
  is_looking_ = false;
  if (!has_item) {
    source_ = nullptr;
    return false;
  }
  if (taken_ == ahead_.size()) {
    ahead_ = {};
    taken_ = 0;
  }
  ahead_.push(std::move(item));
  return true;
}

bool Loop::advance() {
  if (!has_next()) return false;
  previous_ = std::exchange(item_, ahead_[taken_++]);
  ++round_;
  return true;
}

std::size_t Loop::length() {
  while (look_ahead()) continue;
  return round_ + ahead_.size() - taken_;
}

std::optional<Value> Loop::attribute(const Value& variable, const Value& name) {
  const auto number = [](std::size_t count) {
    return Value::of_integer(static_cast<std::int64_t>(count));
  };
  const std::string_view asked = name.bytes();
  if (asked == "index") return number(round_);
  if (asked == "index0") return number(round_ - 1);
  if (asked == "first") return Value::of_bool(round_ == 1);
  if (asked == "last") return Value::of_bool(!has_next());
  if (asked == "length") return number(length());
  if (asked == "revindex") return number(length() - round_ + 1);
  if (asked == "revindex0") return number(length() - round_);
  if (asked == "depth") return number(1);
  if (asked == "depth0") return number(0);
  if (asked == "previtem" && round_ > 1) return previous_;
  if (asked == "nextitem" && has_next()) return ahead_[taken_];
  if (asked == "cycle" || asked == "changed") return Value(Items(variable, name), Kind::method);
  return std::nullopt;
}

Value Loop::call(std::string_view method, const Arguments& arguments) const {
  if (method != "cycle") refuse("the method " + in_backticks(method));
  require(!arguments.positional.empty() && arguments.named.empty(), "`cycle` takes values");
  return arguments.positional[(round_ - 1) % arguments.positional.size()];
}

}  // namespace retain::detail::jinja
