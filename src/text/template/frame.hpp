#pragma once

#include "text/template/syntax.hpp"

namespace retain::detail::jinja {

class Frame;

struct Macro {
  const Statement* definition;
  const Frame* home;  ///< Null once that has ended.
};

/// The variables of one run of a scope, such as one round of a loop.
class Frame {
 public:
  Frame(const Frame* outer, const Block& block, bool is_macro = false);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  bool is_in_macro() const { return is_in_macro_; }
  /// Here, or in the frames around it.
  const Value* find(const Value& name) const;
  void set(const Value& name, Value value) { variables_.set(name, std::move(value)); }
  void define(const Statement& macro);

 private:
  const Frame* outer_;
  bool is_in_macro_;
  Dict variables_;
  Items macros_;
};

}  // namespace retain::detail::jinja
