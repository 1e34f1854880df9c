#include <algorithm>

#include "bindings/c/core/handles.hpp"

namespace retain::c {
namespace {

std::unique_ptr<retain_state> make_state(const retain_op& op, const retain_state_options& options) {
  const auto own = [&](auto memory, Index token_limit) {
    return std::unique_ptr<retain_state>(
        new retain_state{{}, std::move(memory), op.op, options.undo, token_limit});
  };
  if (const Retention* retention = std::get_if<Retention>(&op.op)) {
    return own(State(*retention, StateOptions{options.position, options.undo}), 0);
  }
  const auto& attention = std::get<Attention>(op.op);
  const bool is_causal = attention.options().mask == Mask::causal;
  const Index limit = is_causal ? options.token_limit : 0;
  require(!is_causal || limit > 0,
          "options.token_limit must be at least 1 for attention with the causal mask, not ", limit);
  return own(Cache(attention, {options.position, limit, options.undo}), limit);
}

bool have_one_operator(const retain_state& a, const retain_state& b) {
  const auto spec_of = [](const auto& op) -> const Spec& { return op.spec(); };
  if (a.op.index() != b.op.index()) return false;
  if (std::visit(spec_of, a.op) != std::visit(spec_of, b.op)) return false;
  const Attention* attention = std::get_if<Attention>(&a.op);
  return attention == nullptr || attention->options() == std::get<Attention>(b.op).options();
}

template <class AnyState>
auto& with_matrix(AnyState* state, const float* matrix, std::size_t count) {
  auto* retention = std::get_if<State>(&handle(state, "state").memory);
  require(retention != nullptr, "state is one of attention, which has no matrix");
  const Shape& shape = std::get<Retention>(state->op).spec().shape;
  require(
      std::ssize(array(matrix, count, "matrix")) == shape.heads * shape.key_dim * shape.value_dim,
      "matrix has a count of ", count, ", but must be [", shape.heads, ", ", shape.key_dim, ", ",
      shape.value_dim, "]");
  return *retention;
}

}  // namespace
}  // namespace retain::c

using namespace retain::c;

retain_status retain_state_memory_size(const retain_op* op, const retain_state_options* options,
                                       size_t* size) {
  return guard(__func__, [&] {
    at(size, "size") = measure([&] { make_state(handle(op, "op"), read(options, "options")); });
  });
}

retain_status retain_state_create(const retain_op* op, const retain_state_options* options,
                                  retain_state** state) {
  return guard(__func__, [&] {
    retain_state*& made = result(state, "state");
    const retain_state_options chosen = read(options, "options");
    made = place(chosen, "retain_state_memory_size",
                 [&](retain::detail::Arena*) { return make_state(handle(op, "op"), chosen); });
  });
}

void retain_state_destroy(retain_state* state) { delete state; }

retain_status retain_state_get_progress(const retain_state* state, retain_progress* progress) {
  return guard(__func__, [&] {
    const auto describe = [&](const auto& memory) {
      return retain_progress{0, memory.position(), memory.undoable(), state->token_limit};
    };
    write(std::visit(describe, handle(state, "state").memory), progress, "progress");
  });
}

retain_status retain_state_copy(retain_state* to, const retain_state* from) {
  return guard(__func__, [&] {
    require(have_one_operator(handle(to, "to"), handle(from, "from")),
            "to and from belong to operators with different specs or masks");
    require(to->undo == from->undo && to->token_limit == from->token_limit,
            "to and from differ in undo or token_limit");
    to->memory = from->memory;
  });
}

retain_status retain_state_undo(retain_state* state, int64_t count) {
  return guard(__func__, [&] {
    const auto undo = [&](auto& memory) {
      require_undoable(count, memory.undoable());
      memory.undo(count);
    };
    std::visit(undo, handle(state, "state").memory);
  });
}

retain_status retain_state_reset(retain_state* state, uint64_t position) {
  return guard(__func__, [&] {
    std::visit([&](auto& memory) { memory.reset(position); }, handle(state, "state").memory);
  });
}

retain_status retain_state_get_matrix(const retain_state* state, float* matrix, size_t count) {
  return guard(__func__,
               [&] { std::ranges::copy(with_matrix(state, matrix, count).matrix(), matrix); });
}

retain_status retain_state_set_matrix(retain_state* state, const float* matrix, size_t count,
                                      uint64_t position) {
  return guard(__func__, [&] {
    with_matrix(state, matrix, count).assign({matrix, count}, position);
  });
}
