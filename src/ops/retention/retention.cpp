#include "retain/retention.hpp"

#include "base/fail.hpp"
#include "ops/prepared_spec.hpp"
#include "ops/retention/gates.hpp"
#include "ops/retention/state.hpp"
#include "ops/spec.hpp"
#include "ops/views.hpp"
#include "ops/workers.hpp"

namespace retain {

static_assert(Retention::kChunkTokens == cpu::kChunk);

using detail::PreparedSpec;
using detail::require;
using detail::StateData;
using detail::Workers;

namespace {

void validate(const PreparedSpec& prepared, const RetentionItem& item) {
  const StateData* state = StateData::of(item.state);
  require(state != nullptr, "retention: the state is null or has been moved from");
  require(prepared.shares_states_with(*state->prepared),
          "retention: the state belongs to an operator with another spec");
  detail::validate_views("retention", prepared.spec().shape, item.q, item.k, item.v, item.out);
  const Gates& gates = item.gates;
  detail::validate_gate_views(prepared.spec(), gates, item.q.extents.tokens);
  require(item.q.extents.tokens == 0 ||
              (item.out.data != gates.g.data && item.out.data != gates.beta.data),
          "retention: out overlaps an input");
}

/// All of an item, or what its undo log has left to run.
detail::RetentionJob rest_of(const RetentionItem& item) {
  StateData& state = *StateData::of(item.state);
  if (state.undo_log) return state.undo_log->last_piece(item, state.now);
  return {.state = state.now, .item = item, .first = 0, .tokens = item.q.extents.tokens};
}

}  // namespace

Retention::Retention(const Spec& spec, const RetentionOptions& options)
    : prepared_(std::make_shared<const PreparedSpec>(spec)), options_(options) {}

const Spec& Retention::spec() const { return prepared_->spec(); }

void Retention::reserve(Context& context) const {
  Workers& workers = Workers::of(context);
  workers.reserve_scratch(workers.kernels().retention_scratch(prepared_->head_shape()));
}

void Retention::run(Context& context, State& state, const View& q, const View& k, const View& v,
                    const MutableView& out, Form form) const {
  run(context, state, q, k, v, {}, out, form);
}

void Retention::run(Context& context, State& state, const View& q, const View& k, const View& v,
                    const Gates& gates, const MutableView& out, Form form) const {
  const RetentionItem item = {&state, q, k, v, out, gates};
  run(context, {&item, 1}, form);
}

void Retention::run(Context& context, std::span<const RetentionItem> batch, Form form) const {
  detail::validate_form(form);
  for (const RetentionItem& item : batch) validate(*prepared_, item);
  if (detail::has_gates(spec())) detail::validate_gate_values(batch);
  require(detail::are_distinct(batch, [](const auto& item) { return StateData::of(item.state); }),
          "retention: a batch names the same state twice");
  reserve(context);

  Workers& workers = Workers::of(context);
  const detail::Schedule schedule(workers, *prepared_);
  const detail::Method method = {&workers.kernels(), form, options_.chunk_offset};
  for (const RetentionItem& item : batch) {
    StateData& state = *StateData::of(item.state);
    if (state.undo_log) state.undo_log->begin_call(schedule, method, item, state.now);
  }
  schedule.run(method, std::ssize(batch), [&](Index i) { return rest_of(batch[i]); });
}

}  // namespace retain
