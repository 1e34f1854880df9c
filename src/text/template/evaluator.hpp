#pragma once

#include "text/template/builtins.hpp"
#include "text/template/frame.hpp"

namespace retain::detail::jinja {

/// Runs a template once. Each kind of node has a function of its own, kept out of line, so that a
/// level of recursion takes only the stack that it needs.
class Evaluator {
 public:
  Evaluator(const Dict& variables, std::int64_t wall_clock)
      : variables_(variables), functions_(wall_clock) {}

  Text render(const Block& root);
  /// Where it was last at work.
  int line() const { return line_; }

 private:
  enum class Flow { onward, stop, skip };

  // statements.cpp
  Flow run(const Block& block, Frame& frame, Text& out);
  Flow run(const Statement& statement, Frame& frame, Text& out);
  [[gnu::noinline]] Flow run_loop(const Statement& statement, Frame& frame, Text& out);
  [[gnu::noinline]] Flow run_capture(const Statement& statement, Frame& frame, Text& out);
  [[gnu::noinline]] Flow run_with(const Statement& statement, Frame& frame, Text& out);
  [[gnu::noinline]] Value run_macro(const Macro& macro, const Arguments& arguments);
  void assign(const Expression& target, const Value& value, Frame& frame);

  // expressions.cpp
  Value evaluate(const Expression& node, const Frame& frame);
  [[gnu::noinline]] Value look_up(const Value& name, const Frame& frame) const;
  [[gnu::noinline]] Value evaluate_container(const Expression& node, const Frame& frame);
  [[gnu::noinline]] Value evaluate_postfix(const Expression& node, const Frame& frame);
  [[gnu::noinline]] Value evaluate_chain(const Expression& node, const Frame& frame);
  [[gnu::noinline]] Value evaluate_joined(const Expression& node, const Frame& frame);

  const Dict& variables_;
  Functions functions_;
  Value loop_name_ = Value::of_string("loop");
  Value captured_;
  int line_ = 1;
};

}  // namespace retain::detail::jinja
