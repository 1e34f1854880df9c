#pragma once

#include "text/template/lexer.hpp"
#include "text/template/syntax.hpp"

namespace retain::detail::jinja {

/// Goes through the lexemes, and makes expressions of them with jinja2's precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view source) : lexemes_(lex(source)) {}

 protected:
  /// One level of the parser's recursion, for as long as it lives.
  class Nested {
   public:
    explicit Nested(ExpressionParser& parser);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --depth_; }

   private:
    int& depth_;
  };

  enum class Element { conditional, unconditional, target };

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& next();
  bool at(Lexeme::Type type) const { return peek().type == type; }
  /// Whether that name or sign comes.
  bool at(std::string_view word, std::size_t ahead = 0) const;
  bool take(std::string_view word);
  void expect(std::string_view word);
  const Lexeme& expect(Lexeme::Type type, std::string_view wanted);
  [[noreturn]] void fail_expecting(std::string_view wanted) const;

  ExpressionPtr make(Expression::Type type, ExpressionPtr first = nullptr) const;
  ExpressionPtr make_named(Expression::Type type, std::string_view name) const;

  /// One element, or with commas a tuple of them.
  ExpressionPtr tuple(Element element, bool may_be_empty = false);
  ExpressionPtr expression();
  ExpressionPtr filter(ExpressionPtr input);

 private:
  /// From the loosest to the tightest.
  enum class Level { any, all, negation, comparison, sum, joined, product, power, unary };
  struct Infix;

  const Infix* peek_infix() const;
  ExpressionPtr operation(Level loosest);
  ExpressionPtr unary(bool takes_filters);
  ExpressionPtr primary();
  ExpressionPtr literal();
  ExpressionPtr container(bool is_dict);
  ExpressionPtr target();
  ExpressionPtr postfix(ExpressionPtr object);
  ExpressionPtr subscript(ExpressionPtr object);
  ExpressionPtr test(ExpressionPtr input);
  ExpressionPtr named_call(Expression::Type type, ExpressionPtr input);
  ExpressionPtr with_arguments(ExpressionPtr call);

  std::vector<Lexeme> lexemes_;
  std::size_t place_ = 0;
  int depth_ = 0;
};

}  // namespace retain::detail::jinja
