// Checks a call, cuts it into heads and chunks, and hands those to the kernels.
#include "retain/retention.hpp"

#include <algorithm>
#include <utility>

#include "core/engine.hpp"
#include "core/fail.hpp"
#include "ops/plan.hpp"
#include "ops/state.hpp"
#include "ops/views.hpp"

namespace retain {

using detail::Engine;
using detail::Plan;
using detail::require;
using detail::StateData;

namespace {

/// Reading a matrix from beyond the nearest cache takes about as long as computing this many
/// tokens.
constexpr Index kTokensPerMatrixRead = 2;

/// Cuts a call at the chunk grid, which is fixed in absolute positions. Returns how many tokens are
/// left pending.
template <class Visit>
Index for_each_span(const StateData& state, Index tokens, Index chunk_offset, const Visit& visit) {
  Index pending = state.pending;
  for (Index first = 0; first < tokens;) {
    const auto on_grid = static_cast<Index>((state.position + first + chunk_offset) % cpu::kChunk);
    // More can be pending than the grid implies, if the state was last used with another offset.
    const Index room = cpu::kChunk - std::max(on_grid, pending);
    const Index count = std::min(room, tokens - first);
    visit(cpu::ChunkSpan{
        .first = first, .count = count, .pending = pending, .closes = count == room});
    pending = count == room ? 0 : pending + count;
    first += count;
  }
  return pending;
}

void validate(const Plan& plan, const BatchItem& item) {
  const StateData* state = StateData::of(item.state);
  require(state != nullptr, "retention: the state is null or has been moved from");
  require(plan.shares_states_with(*state->plan),
          "retention: the state belongs to an operator with another spec");
  detail::validate_views("retention", plan.spec().shape, item.q, item.k, item.v, item.out);
}

void require_distinct_states(std::span<const BatchItem> batch) {
  bool repeats = false;
  for (const BatchItem& item : batch) {
    repeats |= std::exchange(StateData::of(item.state)->in_batch, true);
  }
  for (const BatchItem& item : batch) StateData::of(item.state)->in_batch = false;
  require(!repeats, "retention: a batch names the same state twice");
}

cpu::Head describe_head(const Plan& plan, const BatchItem& item, Index head, float* scratch) {
  const Shape& shape = plan.spec().shape;
  const Index kv_head = head / (shape.heads / *shape.kv_heads);
  StateData& state = *StateData::of(item.state);
  return {.shape = plan.head_shape(),
          .tables = plan.tables(head),
          .state = state.head(head),
          .q = detail::rows_of(item.q, head),
          .k = detail::rows_of(item.k, kv_head),
          .v = detail::rows_of(item.v, kv_head),
          .out = detail::rows_of(item.out, head),
          .tokens = item.q.extents.tokens,
          .position = state.position,
          .scratch = scratch};
}

void run_head(const cpu::Kernels& kernels, const cpu::Head& head, const StateData& state, Form form,
              Index chunk_offset) {
  if (form == Form::chunkwise) {
    for_each_span(state, head.tokens, chunk_offset,
                  [&](const cpu::ChunkSpan& span) { kernels.chunkwise(head, span); });
    return;
  }
  if (state.pending > 0) kernels.fold(head, state.pending);
  (form == Form::parallel ? kernels.parallel : kernels.recurrent)(head);
}

void advance(StateData& state, Index tokens, Form form, Index chunk_offset) {
  if (tokens == 0) return;
  state.pending = form == Form::chunkwise
                      ? for_each_span(state, tokens, chunk_offset, [](const cpu::ChunkSpan&) {})
                      : 0;
  state.position += tokens;
}

}  // namespace

Retention::Retention(const Spec& spec, const RetentionOptions& options)
    : plan_(std::make_shared<const Plan>(spec)), options_(options) {}

const Spec& Retention::spec() const { return plan_->spec(); }

void Retention::reserve(Context& context) const {
  Engine& engine = Engine::of(context);
  engine.reserve_scratch(engine.kernels().retention_scratch(plan_->head_shape()));
}

void Retention::run(Context& context, State& state, const View& q, const View& k, const View& v,
                    const MutableView& out, Form form) const {
  const BatchItem item = {&state, q, k, v, out};
  run(context, {&item, 1}, form);
}

void Retention::run(Context& context, std::span<const BatchItem> batch, Form form) const {
  require(form == Form::chunkwise || form == Form::parallel || form == Form::recurrent,
          "retention: there is no form ", static_cast<int>(form));
  double tokens = 0;
  for (const BatchItem& item : batch) {
    validate(*plan_, item);
    tokens += static_cast<double>(item.q.extents.tokens + kTokensPerMatrixRead);
  }
  require_distinct_states(batch);
  reserve(context);

  Engine& engine = Engine::of(context);
  const Shape& shape = spec().shape;
  const double work =
      tokens * static_cast<double>(2 * shape.heads * shape.key_dim * shape.value_dim);
  engine.for_each(std::ssize(batch) * shape.heads, work, [&](Index task, int thread) {
    const BatchItem& item = batch[task / shape.heads];
    if (item.q.extents.tokens == 0) return;
    const cpu::Head head =
        describe_head(*plan_, item, task % shape.heads, engine.scratch(thread).data());
    run_head(engine.kernels(), head, *StateData::of(item.state), form, options_.chunk_offset);
  });
  for (const BatchItem& item : batch) {
    advance(*StateData::of(item.state), item.q.extents.tokens, form, options_.chunk_offset);
  }
}

}  // namespace retain
