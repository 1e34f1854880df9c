// A template as a tree. Its height is limited, and long chains such as a + b + c lie flat.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "text/template/operators.hpp"
#include "text/template/value.hpp"

namespace retain::detail::jinja {

struct Expression;
using ExpressionPtr = std::unique_ptr<Expression>;

struct Expression {
  /// Beside each, its operands.
  enum class Type : std::uint8_t {
    constant,
    variable,
    list,
    tuple,
    dict,         ///< Keys and values in turn
    attribute,    ///< The object
    item,         ///< The object, the key
    slice,        ///< The object, the start, the stop, the step
    call,         ///< What is called, the arguments
    filter,       ///< The input, the arguments
    test,         ///< The same
    captured,     ///< None. It is the text of the block whose filters start from it.
    minus,        ///< One
    plus,         ///< One
    negation,     ///< One
    all,          ///< Those joined by `and`
    any,          ///< Those joined by `or`
    joined,       ///< Those joined by `~`
    arithmetic,   ///< With `operators` between them, applied from the left
    comparison,   ///< With `operators` between them, all of which must hold
    conditional,  ///< The value, the condition, and perhaps the other value
    unsupported,  ///< It is refused only if it is reached.
  };

  Type type = Type::constant;
  int line = 0;
  int height = 1;
  /// A constant; the name of a variable, an attribute, a filter or a test; or what is unsupported.
  Value value;
  std::vector<ExpressionPtr> operands;
  std::vector<Operator> operators;
  std::vector<std::string> keywords;  ///< Of the last operands.
};

struct Statement;

struct Block {
  std::vector<Statement> statements;
  /// Names that the scope of this block sets, and that are undefined in it until then.
  std::vector<Value> hidden;
};

struct Statement {
  enum class Type : std::uint8_t {
    output,
    branch,   ///< A block for each expression, and perhaps one for `else`
    loop,     ///< One target; the sequence and perhaps a condition; the body and `else`
    assign,   ///< One target and one expression
    capture,  ///< A block, and the filters for its text, which goes to a target or else out
    with,     ///< A target for each expression, and a block
    macro,    ///< The name and the parameters as targets, the last one's defaults, and a block
    stop,     ///< `break`
    skip,     ///< `continue`
  };

  Type type = Type::output;
  int line = 0;
  /// Each is a variable, an attribute of one, or a tuple of targets.
  std::vector<ExpressionPtr> targets = {};
  std::vector<ExpressionPtr> expressions = {};
  std::vector<Block> blocks = {};
};

/// Throws Error, with the line, if jinja2 could not parse it either or if it nests too deeply.
Block parse_template(std::string_view source);
/// Fills in `hidden`.
void find_hidden_names(Block& root);

}  // namespace retain::detail::jinja
