// The statements.
#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "text/template/expression_parser.hpp"

namespace retain::detail::jinja {
namespace {

bool has_attribute(const Expression& target) {
  return target.type == Expression::Type::attribute ||
         std::ranges::any_of(target.operands, [](const auto& one) { return has_attribute(*one); });
}

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  /// Stops at the name of a tag in `ends`. Without any, it goes to the end of the template.
  void read_block(Block& block, std::initializer_list<std::string_view> ends, int line) {
    const Nested nested(*this);
    while (!at(Lexeme::Type::end)) {
      const Lexeme& first = next();
      const bool is_tag = first.type == Lexeme::Type::tag_begin;
      if (is_tag && std::ranges::any_of(ends, [&](auto end) { return at(end); })) return;
      Statement& statement = block.statements.emplace_back();
      statement.line = first.line;
      if (is_tag) {
        read_tag(statement);
        expect(Lexeme::Type::tag_end, "`%}`");
      } else if (first.type == Lexeme::Type::data) {
        statement.expressions.push_back(make_named(Expression::Type::constant, first.text));
      } else {
        statement.expressions.push_back(tuple(Element::conditional));
        expect(Lexeme::Type::output_end, "`}}`");
      }
    }
    if (ends.size() > 0) fail_at(line, concat("this tag has no `", *ends.begin(), "`"));
  }

 private:
  /// From the end of the opening tag. Returns the name of the tag that ends it.
  std::string_view read_body(Statement& statement, std::initializer_list<std::string_view> ends) {
    take(":");
    expect(Lexeme::Type::tag_end, "`%}`");
    read_block(statement.blocks.emplace_back(), ends, statement.line);
    return next().text;
  }

  /// For a body that jinja2 makes a function of, which `break` cannot leave.
  void read_function_body(Statement& statement, std::string_view end) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    read_body(statement, {end});
    is_in_loop_ = was_in_loop;
  }

  void read_tag(Statement& statement) {
    const std::string_view name = expect(Lexeme::Type::name, "the name of a tag").text;
    if (name == "if") return read_if(statement);
    if (name == "for") return read_for(statement);
    if (name == "set") return read_set(statement);
    if (name == "macro") return read_macro(statement);
    if (name == "with") return read_with(statement);
    if (name == "filter") return read_capture(statement, true, "endfilter");
    if (name == "generation") {
      statement.type = Statement::Type::with;
      return read_function_body(statement, "endgeneration");
    }
    if (name != "break" && name != "continue") return read_unsupported(statement, name);
    if (!is_in_loop_) fail_at(statement.line, "`break` and `continue` need a loop");
    statement.type = name == "break" ? Statement::Type::stop : Statement::Type::skip;
  }

  void read_if(Statement& statement) {
    statement.type = Statement::Type::branch;
    std::string_view end = "elif";
    while (end == "elif") {
      statement.expressions.push_back(tuple(Element::unconditional));
      end = read_body(statement, {"endif", "elif", "else"});
    }
    if (end == "else") read_body(statement, {"endif"});
  }

  ExpressionPtr plain_target() {
    ExpressionPtr target = tuple(Element::target);
    if (has_attribute(*target)) fail_at(target->line, "only `set` can set an attribute");
    return target;
  }

  void read_for(Statement& statement) {
    statement.type = Statement::Type::loop;
    statement.targets.push_back(plain_target());
    expect("in");
    statement.expressions.push_back(tuple(Element::unconditional));
    if (take("if")) statement.expressions.push_back(expression());
    if (take("recursive")) {
      statement.expressions[0] = make_named(Expression::Type::unsupported, "a `recursive` loop");
    }
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    const bool has_else = read_body(statement, {"endfor", "else"}) == "else";
    is_in_loop_ = was_in_loop;
    if (has_else) read_body(statement, {"endfor"});
  }

  void read_set(Statement& statement) {
    statement.targets.push_back(tuple(Element::target));
    if (!take("=")) return read_capture(statement, false, "endset");
    statement.type = Statement::Type::assign;
    statement.expressions.push_back(tuple(Element::conditional));
  }

  void read_capture(Statement& statement, bool starts_with_filter, std::string_view end) {
    statement.type = Statement::Type::capture;
    ExpressionPtr filters = make(Expression::Type::captured);
    while (std::exchange(starts_with_filter, false) || take("|")) {
      filters = filter(std::move(filters));
    }
    statement.expressions.push_back(std::move(filters));
    read_body(statement, {end});
  }

  void read_with(Statement& statement) {
    statement.type = Statement::Type::with;
    while (!at(Lexeme::Type::tag_end)) {
      if (!statement.targets.empty()) expect(",");
      statement.targets.push_back(plain_target());
      expect("=");
      statement.expressions.push_back(expression());
    }
    read_body(statement, {"endwith"});
  }

  void read_macro(Statement& statement) {
    statement.type = Statement::Type::macro;
    const auto read_name = [&] {
      statement.targets.push_back(
          make_named(Expression::Type::variable, expect(Lexeme::Type::name, "a name").text));
    };
    read_name();
    expect("(");
    while (!take(")")) {
      if (statement.targets.size() > 1) expect(",");
      read_name();
      if (take("=")) {
        statement.expressions.push_back(expression());
      } else if (!statement.expressions.empty()) {
        fail_expecting("a default");
      }
    }
    read_function_body(statement, "endmacro");
  }

  /// It becomes an output that cannot be evaluated.
  void read_unsupported(Statement& statement, std::string_view name) {
    const bool has_body = name == "call" || name == "block" || name == "autoescape";
    if (!has_body && name != "include" && name != "import" && name != "from" && name != "extends" &&
        name != "print") {
      fail_at(statement.line, "unexpected tag " + in_backticks(name));
    }
    statement.expressions.push_back(
        make_named(Expression::Type::unsupported, "the tag " + in_backticks(name)));
    const auto skip_tag = [&] {
      while (!at(Lexeme::Type::tag_end)) next();
    };
    skip_tag();
    if (!has_body) return;
    read_body(statement, {concat("end", name)});
    statement.blocks.clear();
    skip_tag();
  }

  bool is_in_loop_ = false;
};

}  // namespace

Block parse_template(std::string_view source) {
  Block root;
  Parser(source).read_block(root, {}, 1);
  find_hidden_names(root);
  return root;
}

}  // namespace retain::detail::jinja
