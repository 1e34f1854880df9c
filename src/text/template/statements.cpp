#include <algorithm>

#include "base/fail.hpp"
#include "text/template/access.hpp"
#include "text/template/evaluator.hpp"
#include "text/template/loop.hpp"
#include "text/template/printing.hpp"

namespace retain::detail::jinja {

Text Evaluator::render(const Block& root) {
  Frame frame(nullptr, root);
  Text out;
  run(root, frame, out);
  return out;
}

Evaluator::Flow Evaluator::run(const Block& block, Frame& frame, Text& out) {
  const Deeper deeper;
  for (const Statement& statement : block.statements) {
    line_ = statement.line;
    if (const Flow flow = run(statement, frame, out); flow != Flow::onward) return flow;
  }
  return Flow::onward;
}

Evaluator::Flow Evaluator::run(const Statement& statement, Frame& frame, Text& out) {
  switch (statement.type) {
    case Statement::Type::output:
      write_value(evaluate(*statement.expressions[0], frame), out);
      break;
    case Statement::Type::branch:
      for (std::size_t i = 0; i < statement.blocks.size(); ++i) {
        const bool is_else = i == statement.expressions.size();
        if (is_else || evaluate(*statement.expressions[i], frame).is_true()) {
          return run(statement.blocks[i], frame, out);
        }
      }
      break;
    case Statement::Type::assign:
      assign(*statement.targets[0], evaluate(*statement.expressions[0], frame), frame);
      break;
    case Statement::Type::macro:
      frame.define(statement);
      break;
    case Statement::Type::loop:
      return run_loop(statement, frame, out);
    case Statement::Type::capture:
      return run_capture(statement, frame, out);
    case Statement::Type::with:
      return run_with(statement, frame, out);
    case Statement::Type::stop:
      return Flow::stop;
    case Statement::Type::skip:
      return Flow::skip;
  }
  return Flow::onward;
}

Evaluator::Flow Evaluator::run_loop(const Statement& statement, Frame& frame, Text& out) {
  const Deeper deeper;
  const Expression& target = *statement.targets[0];
  const Iterator source = iterate(evaluate(*statement.expressions[0], frame));
  Loop loop([&](Value& item) {
    while (source(item)) {
      if (statement.expressions.size() == 1) return true;
      Frame trial(&frame, {});
      assign(target, item, trial);
      // What passes a condition is packed again from its parts.
      if (target.type == Expression::Type::tuple) item = evaluate(target, trial);
      if (evaluate(*statement.expressions[1], trial).is_true()) return true;
    }
    return false;
  });
  // In jinja2, a round that `break` or `continue` cuts short does not count against `else`.
  bool has_finished_round = false;
  for (Flow flow = Flow::onward; flow != Flow::stop && loop.advance();) {
    Frame round(&frame, statement.blocks[0]);
    round.set(loop_name_, loop.variable());
    assign(target, loop.item(), round);
    flow = run(statement.blocks[0], round, out);
    has_finished_round = has_finished_round || flow == Flow::onward;
    line_ = statement.line;
  }
  if (has_finished_round || statement.blocks.size() == 1) return Flow::onward;
  Frame otherwise(&frame, statement.blocks[1]);
  return run(statement.blocks[1], otherwise, out);
}

Evaluator::Flow Evaluator::run_capture(const Statement& statement, Frame& frame, Text& out) {
  Frame inner(&frame, statement.blocks[0]);
  Text text;
  if (const Flow flow = run(statement.blocks[0], inner, text); flow != Flow::onward) return flow;
  captured_ = Value(std::move(text));
  const Value result = evaluate(*statement.expressions[0], inner);
  if (statement.targets.empty()) {
    out.append(result.text());
  } else {
    assign(*statement.targets[0], result, frame);
  }
  return Flow::onward;
}

Evaluator::Flow Evaluator::run_with(const Statement& statement, Frame& frame, Text& out) {
  Frame inner(&frame, statement.blocks[0]);
  for (std::size_t i = 0; i < statement.targets.size(); ++i) {
    assign(*statement.targets[i], evaluate(*statement.expressions[i], frame), inner);
  }
  return run(statement.blocks[0], inner, out);
}

Value Evaluator::run_macro(const Macro& macro, const Arguments& arguments) {
  const Deeper deeper;
  if (macro.home == nullptr) refuse("calling a macro after the end of its scope");
  const Statement& definition = *macro.definition;
  const std::span parameters = std::span(definition.targets).subspan(1);
  Frame frame(macro.home, definition.blocks[0], true);
  std::vector<std::size_t> missing;
  std::size_t taken = std::min(arguments.positional.size(), parameters.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Value& name = parameters[i]->value;
    spend(arguments.named.size());
    const auto named =
        std::ranges::find(arguments.named, name.bytes(), [](const auto& one) { return one.first; });
    if (i < arguments.positional.size()) {
      frame.set(name, arguments.positional[i]);
    } else if (named != arguments.named.end()) {
      frame.set(name, named->second);
      ++taken;
    } else {
      frame.set(name, Value::undefined(name));
      missing.push_back(i);
    }
  }
  if (taken != arguments.positional.size() + arguments.named.size()) {
    fail("the macro ", in_backticks(definition.targets[0]->value.bytes()),
         " is given an argument that it does not name");
  }
  const std::size_t first_default = parameters.size() - definition.expressions.size();
  for (const std::size_t i : missing) {
    if (i < first_default) continue;
    frame.set(parameters[i]->value, evaluate(*definition.expressions[i - first_default], frame));
  }
  Text text;
  run(definition.blocks[0], frame, text);
  return Value(std::move(text));
}

void Evaluator::assign(const Expression& target, const Value& value, Frame& frame) {
  if (target.type == Expression::Type::variable) return frame.set(target.value, value);
  if (target.type == Expression::Type::attribute) {
    const Value object = evaluate(*target.operands[0], frame);
    if (!object.is(Kind::name_space)) object.reject("a namespace to set an attribute of");
    return object.as<Dict>().set(target.value, value);
  }
  const Deeper deeper;
  const Items parts = items_of(value);
  require(parts.size() == target.operands.size(), "expected ", target.operands.size(),
          " values to unpack, but found ", parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i) assign(*target.operands[i], parts[i], frame);
}

}  // namespace retain::detail::jinja
