#include "text/template/frame.hpp"

namespace retain::detail::jinja {

Frame::Frame(const Frame* outer, const Block& block, bool is_macro)
    : outer_(outer), is_in_macro_(is_macro || (outer != nullptr && outer->is_in_macro_)) {
  for (const Value& name : block.hidden) set(name, Value::undefined(name));
}

Frame::~Frame() {
  for (const Value& macro : macros_) macro.as<Macro>().home = nullptr;
}

const Value* Frame::find(const Value& name) const {
  for (const Frame* frame = this; frame != nullptr; frame = frame->outer_) {
    if (const Value* found = frame->variables_.find(name)) return found;
  }
  return nullptr;
}

void Frame::define(const Statement& macro) {
  const Value value(Kind::macro, std::make_shared<Macro>(Macro{&macro, this}));
  macros_.push(value);
  set(macro.targets[0]->value, value);
}

}  // namespace retain::detail::jinja
