// jinja2 decides before it runs where each name comes from. One that a scope sets outside any `if`,
// before reading it, and that no scope around it mentions, is not looked for among the variables
// that were passed in: a macro or a loop that runs before the `set` finds it undefined.
#include <set>

#include "text/template/syntax.hpp"

namespace retain::detail::jinja {
namespace {

class NameScope {
 public:
  NameScope(Block& block, const NameScope* outer) : block_(block), outer_(outer) {}

  /// `owner` is the statement that the block belongs to, if that gives it names.
  void resolve(const Statement* owner) {
    if (owner != nullptr) {
      for (const ExpressionPtr& target : owner->targets) mention(*target);
      if (owner->type == Statement::Type::macro) mention_all(*owner);
    }
    visit(block_, false);
    for (Statement* statement : inner_) {
      for (Block& block : statement->blocks) {
        const bool has_names =
            &block == statement->blocks.data() && statement->type != Statement::Type::capture;
        NameScope(block, this).resolve(has_names ? statement : nullptr);
      }
    }
  }

 private:
  bool knows(std::string_view name) const {
    return names_.contains(name) || (outer_ != nullptr && outer_->knows(name));
  }

  void mention(const Expression& expression) {
    if (expression.type == Expression::Type::variable) names_.insert(expression.value.bytes());
    for (const ExpressionPtr& operand : expression.operands) mention(*operand);
  }

  void mention_all(const Statement& statement) {
    for (const ExpressionPtr& expression : statement.expressions) mention(*expression);
  }

  void store(const Expression& target, bool is_in_branch) {
    if (target.type == Expression::Type::tuple) {
      for (const ExpressionPtr& part : target.operands) store(*part, is_in_branch);
      return;
    }
    if (target.type == Expression::Type::variable && !is_in_branch &&
        !knows(target.value.bytes())) {
      block_.hidden.push_back(target.value);
    }
    mention(target);
  }

  void visit(Block& block, bool is_in_branch) {
    using enum Statement::Type;
    for (Statement& statement : block.statements) {
      const Statement::Type type = statement.type;
      const bool is_set_block = type == capture && !statement.targets.empty();
      if (type == loop) {
        mention(*statement.expressions[0]);
      } else if (type != macro && !is_set_block) {
        mention_all(statement);
      }
      if (type == assign || type == macro || is_set_block) {
        store(*statement.targets[0], is_in_branch);
      }
      if (type == branch) {
        for (Block& inner : statement.blocks) visit(inner, true);
      } else if (!statement.blocks.empty()) {
        inner_.push_back(&statement);
      }
    }
  }

  Block& block_;
  const NameScope* outer_;
  std::set<std::string_view> names_;
  std::vector<Statement*> inner_;
};

}  // namespace

void find_hidden_names(Block& root) { NameScope(root, nullptr).resolve(nullptr); }

}  // namespace retain::detail::jinja
