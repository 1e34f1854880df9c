#include "text/template/expression_parser.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "text/template/strings.hpp"

namespace retain::detail::jinja {
namespace {

using Form = Expression::Type;

constexpr int kDeepestSyntax = 64;

void require_shallow(int depth, int line) {
  if (depth > kDeepestSyntax) {
    fail_at(line, concat("the template nests more than ", kDeepestSyntax, " deep"));
  }
}

void adopt(Expression& parent, ExpressionPtr operand) {
  parent.height = std::max(parent.height, operand->height + 1);
  require_shallow(parent.height, parent.line);
  parent.operands.push_back(std::move(operand));
}

std::string data_of(const Lexeme& lexeme) {
  if (lexeme.type == Lexeme::Type::end) return "the end of the template";
  if (lexeme.type == Lexeme::Type::output_end) return "`}}`";
  if (lexeme.type == Lexeme::Type::tag_end) return "`%}`";
  return lexeme.type == Lexeme::Type::string ? "a string" : in_backticks(lexeme.text);
}

}  // namespace

struct ExpressionParser::Infix {
  std::string_view word;
  Level level;
  Form form;
  Operator op = {};
};

ExpressionParser::Nested::Nested(ExpressionParser& parser) : depth_(parser.depth_) {
  require_shallow(++depth_, parser.peek().line);
}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return lexemes_[std::min(place_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  ++place_;
  return lexeme;
}

bool ExpressionParser::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.type == Lexeme::Type::name || lexeme.type == Lexeme::Type::sign) &&
         lexeme.text == word;
}

bool ExpressionParser::take(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!take(word)) fail_expecting(in_backticks(word));
}

const Lexeme& ExpressionParser::expect(Lexeme::Type type, std::string_view wanted) {
  if (!at(type)) fail_expecting(wanted);
  return next();
}

void ExpressionParser::fail_expecting(std::string_view wanted) const {
  fail_at(peek().line, concat("expected ", wanted, ", but found ", data_of(peek())));
}

ExpressionPtr ExpressionParser::make(Form type, ExpressionPtr first) const {
  auto node = std::make_unique<Expression>();
  node->type = type;
  node->line = lexemes_[std::min(place_, lexemes_.size()) - 1].line;
  node->value = Value::none();
  if (first) adopt(*node, std::move(first));
  return node;
}

ExpressionPtr ExpressionParser::make_named(Form type, std::string_view name) const {
  ExpressionPtr node = make(type);
  node->value = Value::of_string(name);
  return node;
}

ExpressionPtr ExpressionParser::tuple(Element element, bool may_be_empty) {
  ExpressionPtr node = make(Form::tuple);
  while (!at(Lexeme::Type::output_end) && !at(Lexeme::Type::tag_end) && !at(")") &&
         !(element == Element::target && at("in"))) {
    ExpressionPtr item = element == Element::target        ? target()
                         : element == Element::conditional ? expression()
                                                           : operation(Level::any);
    if (node->operands.empty() && !at(",")) return item;
    adopt(*node, std::move(item));
    if (!take(",")) break;
  }
  if (node->operands.empty() && !may_be_empty) fail_expecting("an expression");
  return node;
}

ExpressionPtr ExpressionParser::target() {
  const Nested nested(*this);
  if (take("(")) {
    ExpressionPtr inner = tuple(Element::target, true);
    expect(")");
    return inner;
  }
  if (!at(Lexeme::Type::name)) fail_expecting("a name");
  ExpressionPtr name = primary();
  if (name->type != Form::variable) fail_at(name->line, "a constant cannot be set");
  if (!take(".")) return name;
  ExpressionPtr attribute = make_named(Form::attribute, expect(Lexeme::Type::name, "a name").text);
  adopt(*attribute, std::move(name));
  return attribute;
}

ExpressionPtr ExpressionParser::expression() {
  ExpressionPtr node = operation(Level::any);
  while (take("if")) {
    const Nested nested(*this);
    node = make(Form::conditional, std::move(node));
    adopt(*node, operation(Level::any));
    if (take("else")) adopt(*node, expression());
  }
  return node;
}

const ExpressionParser::Infix* ExpressionParser::peek_infix() const {
  static constexpr auto kInfixes = std::to_array<Infix>({
      {"or", Level::any, Form::any},
      {"and", Level::all, Form::all},
      {"==", Level::comparison, Form::comparison, Operator::equal},
      {"!=", Level::comparison, Form::comparison, Operator::not_equal},
      {"<", Level::comparison, Form::comparison, Operator::less},
      {"<=", Level::comparison, Form::comparison, Operator::less_or_equal},
      {">", Level::comparison, Form::comparison, Operator::greater},
      {">=", Level::comparison, Form::comparison, Operator::greater_or_equal},
      {"in", Level::comparison, Form::comparison, Operator::in},
      {"not", Level::comparison, Form::comparison, Operator::not_in},
      {"+", Level::sum, Form::arithmetic, Operator::add},
      {"-", Level::sum, Form::arithmetic, Operator::subtract},
      {"~", Level::joined, Form::joined},
      {"*", Level::product, Form::arithmetic, Operator::multiply},
      {"/", Level::product, Form::arithmetic, Operator::divide},
      {"//", Level::product, Form::arithmetic, Operator::floor_divide},
      {"%", Level::product, Form::arithmetic, Operator::modulo},
      {"**", Level::power, Form::arithmetic, Operator::power},
  });
  if (at("not") && !at("in", 1)) return nullptr;
  for (const Infix& infix : kInfixes) {
    if (at(infix.word)) return &infix;
  }
  return nullptr;
}

ExpressionPtr ExpressionParser::operation(Level loosest) {
  const Nested nested(*this);
  ExpressionPtr node = loosest <= Level::negation && take("not")
                           ? make(Form::negation, operation(Level::negation))
                           : unary(true);
  Level chain = Level::unary;
  for (const Infix* infix = nullptr; (infix = peek_infix()) && infix->level >= loosest;) {
    next();
    if (infix->op == Operator::not_in) next();
    if (infix->level != chain) node = make(infix->form, std::move(node));
    chain = infix->level;
    node->operators.push_back(infix->op);
    adopt(*node, operation(static_cast<Level>(static_cast<int>(chain) + 1)));
  }
  return node;
}

ExpressionPtr ExpressionParser::unary(bool takes_filters) {
  ExpressionPtr node;
  if (at("-") || at("+")) {
    const Nested nested(*this);
    const Form sign = next().text == "-" ? Form::minus : Form::plus;
    node = make(sign, unary(false));
  } else {
    node = primary();
  }
  node = postfix(std::move(node));
  while (takes_filters && (at("|") || at("is") || at("("))) {
    node = take("|")    ? filter(std::move(node))
           : take("is") ? test(std::move(node))
                        : with_arguments(make(Form::call, std::move(node)));
  }
  return node;
}

ExpressionPtr ExpressionParser::primary() {
  if (take("[")) return container(false);
  if (take("{")) return container(true);
  if (!take("(")) return literal();
  ExpressionPtr inner = tuple(Element::conditional, true);
  expect(")");
  return inner;
}

ExpressionPtr ExpressionParser::literal() {
  if (at(Lexeme::Type::string) || at(Lexeme::Type::unsupported)) {
    std::string text;
    const Lexeme* refused = nullptr;
    while (at(Lexeme::Type::string) || at(Lexeme::Type::unsupported)) {
      if (at(Lexeme::Type::unsupported)) refused = &peek();
      text += next().text;
    }
    return refused ? make_named(Form::unsupported, refused->text)
                   : make_named(Form::constant, text);
  }
  Value value;
  if (at(Lexeme::Type::integer)) {
    value = Value::of_integer(std::stoll(next().text));
  } else if (at(Lexeme::Type::real)) {
    const double number = real_of(next().text);
    if (!std::isfinite(number)) return make_named(Form::unsupported, "a float that is not finite");
    value = Value::of_real(number);
  } else if (take("true") || take("True")) {
    value = Value::of_bool(true);
  } else if (take("false") || take("False")) {
    value = Value::of_bool(false);
  } else if (take("none") || take("None")) {
    value = Value::none();
  } else {
    return make_named(Form::variable, expect(Lexeme::Type::name, "an expression").text);
  }
  ExpressionPtr node = make(Form::constant);
  node->value = std::move(value);
  return node;
}

ExpressionPtr ExpressionParser::container(bool is_dict) {
  const std::string_view closing = is_dict ? "}" : "]";
  ExpressionPtr node = make(is_dict ? Form::dict : Form::list);
  while (!at(closing)) {
    adopt(*node, expression());
    if (is_dict) {
      expect(":");
      adopt(*node, expression());
    }
    if (!take(",")) break;
  }
  expect(closing);
  return node;
}

ExpressionPtr ExpressionParser::postfix(ExpressionPtr object) {
  while (at("(") || at("[") || at(".")) {
    if (at("(")) {
      object = with_arguments(make(Form::call, std::move(object)));
    } else if (next().text == "[") {
      object = subscript(std::move(object));
    } else if (at(Lexeme::Type::integer)) {
      object = make(Form::item, std::move(object));
      adopt(*object, literal());
    } else {
      object = make(Form::attribute, std::move(object));
      object->value = Value::of_string(expect(Lexeme::Type::name, "a name").text);
    }
  }
  return object;
}

ExpressionPtr ExpressionParser::subscript(ExpressionPtr object) {
  ExpressionPtr node = make(Form::item, std::move(object));
  const auto bound = [&] { return at(":") || at("]") ? make(Form::constant) : expression(); };
  ExpressionPtr first = at(":") ? bound() : tuple(Element::conditional);
  adopt(*node, std::move(first));
  if (take(":")) {
    node->type = Form::slice;
    adopt(*node, bound());
    adopt(*node, take(":") ? bound() : make(Form::constant));
  }
  expect("]");
  return node;
}

ExpressionPtr ExpressionParser::named_call(Form type, ExpressionPtr input) {
  std::string name = expect(Lexeme::Type::name, "a name").text;
  while (take(".")) name += "." + expect(Lexeme::Type::name, "a name").text;
  ExpressionPtr node = make_named(type, name);
  adopt(*node, std::move(input));
  return node;
}

ExpressionPtr ExpressionParser::filter(ExpressionPtr input) {
  ExpressionPtr node = named_call(Form::filter, std::move(input));
  return at("(") ? with_arguments(std::move(node)) : std::move(node);
}

ExpressionPtr ExpressionParser::test(ExpressionPtr input) {
  const bool is_negated = take("not");
  ExpressionPtr node = named_call(Form::test, std::move(input));
  const bool is_literal = peek().type >= Lexeme::Type::string && !at(Lexeme::Type::end);
  const bool is_name = at(Lexeme::Type::name) && !at("else") && !at("or") && !at("and");
  if (at("(")) {
    node = with_arguments(std::move(node));
  } else if (is_literal || is_name || at("[") || at("{")) {
    if (at("is")) fail_at(peek().line, "one test cannot follow another");
    adopt(*node, postfix(primary()));
  }
  return is_negated ? make(Form::negation, std::move(node)) : std::move(node);
}

ExpressionPtr ExpressionParser::with_arguments(ExpressionPtr call) {
  expect("(");
  bool unpacks = false;
  while (!at(")")) {
    if (take("*") || take("**")) {
      unpacks = true;
    } else if (at(Lexeme::Type::name) && at("=", 1)) {
      call->keywords.push_back(next().text);
      next();
    } else if (!call->keywords.empty()) {
      fail_expecting("a named argument");
    }
    adopt(*call, expression());
    if (!take(",")) break;
  }
  expect(")");
  return unpacks ? make_named(Form::unsupported, "unpacking arguments with `*`") : std::move(call);
}

}  // namespace retain::detail::jinja
