#include "text/template/access.hpp"
#include "text/template/evaluator.hpp"
#include "text/template/printing.hpp"

namespace retain::detail::jinja {

Value Evaluator::evaluate(const Expression& node, const Frame& frame) {
  using enum Expression::Type;
  line_ = node.line;
  const Deeper deeper;
  switch (node.type) {
    case constant:
      return node.value;
    case variable:
      return look_up(node.value, frame);
    case captured:
      return std::exchange(captured_, {});
    case list:
    case tuple:
    case dict:
      return evaluate_container(node, frame);
    case attribute:
    case item:
    case slice:
    case call:
    case filter:
    case test:
      return evaluate_postfix(node, frame);
    case minus:
    case plus:
      return with_sign(evaluate(*node.operands[0], frame), node.type == minus);
    case negation:
      return Value::of_bool(!evaluate(*node.operands[0], frame).is_true());
    case all:
    case any:
    case arithmetic:
    case comparison:
      return evaluate_chain(node, frame);
    case joined:
      return evaluate_joined(node, frame);
    case conditional:
      if (evaluate(*node.operands[1], frame).is_true()) return evaluate(*node.operands[0], frame);
      return node.operands.size() > 2 ? evaluate(*node.operands[2], frame) : Value();
    case unsupported:
      break;
  }
  refuse(node.value.bytes());
}

Value Evaluator::look_up(const Value& name, const Frame& frame) const {
  const Value* found = frame.find(name);
  if (found == nullptr) found = variables_.find(name);
  if (found == nullptr) found = functions_.by_name().find(name);
  if (found != nullptr) return *found;
  const std::string_view word = name.bytes();
  if (word == "self" || (frame.is_in_macro() && (word == "varargs" || word == "kwargs"))) {
    refuse("the variable " + in_backticks(word));
  }
  return Value::undefined(name);
}

Value Evaluator::evaluate_container(const Expression& node, const Frame& frame) {
  Items items;
  for (const ExpressionPtr& operand : node.operands) items.push(evaluate(*operand, frame));
  if (node.type != Expression::Type::dict) {
    return Value(std::move(items), node.type == Expression::Type::list ? Kind::list : Kind::tuple);
  }
  Dict dict;
  for (std::size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
  return Value(std::move(dict));
}

Value Evaluator::evaluate_postfix(const Expression& node, const Frame& frame) {
  using enum Expression::Type;
  const Value object = evaluate(*node.operands[0], frame);
  Arguments arguments;
  Holding holding;
  holding.add(std::uint64_t{kBytesPerValue} * node.operands.size());
  const std::size_t first_named = node.operands.size() - node.keywords.size();
  for (std::size_t i = 1; i < node.operands.size(); ++i) {
    Value value = evaluate(*node.operands[i], frame);
    if (i < first_named) {
      arguments.positional.push_back(std::move(value));
    } else {
      arguments.named.emplace_back(node.keywords[i - first_named], std::move(value));
    }
  }
  line_ = node.line;
  const std::vector<Value>& given = arguments.positional;
  if (node.type == attribute) return attribute_of(object, node.value);
  if (node.type == item) return item_of(object, given[0]);
  if (node.type == slice) return slice_of(object, given[0], given[1], given[2]);
  if (node.type == filter) return apply_filter(node.value.bytes(), object, arguments);
  if (node.type == test) return Value::of_bool(apply_test(node.value.bytes(), object, arguments));
  if (object.is(Kind::method)) return call_method(object, arguments);
  if (object.is(Kind::function)) return functions_.call(object, arguments);
  if (!object.is(Kind::macro)) object.reject("something to call");
  Value result = run_macro(object.as<Macro>(), arguments);
  line_ = node.line;
  return result;
}

Value Evaluator::evaluate_chain(const Expression& node, const Frame& frame) {
  using enum Expression::Type;
  Value left = evaluate(*node.operands[0], frame);
  for (std::size_t i = 1; i < node.operands.size(); ++i) {
    if ((node.type == all || node.type == any) && left.is_true() == (node.type == any)) break;
    Value right = evaluate(*node.operands[i], frame);
    if (node.type == comparison && !compare(node.operators[i - 1], left, right)) {
      return Value::of_bool(false);
    }
    left = node.type == arithmetic ? calculate(node.operators[i - 1], std::move(left), right)
                                   : std::move(right);
  }
  return node.type == comparison ? Value::of_bool(true) : left;
}

Value Evaluator::evaluate_joined(const Expression& node, const Frame& frame) {
  Text text;
  for (const ExpressionPtr& operand : node.operands) write_value(evaluate(*operand, frame), text);
  return Value(std::move(text));
}

}  // namespace retain::detail::jinja
