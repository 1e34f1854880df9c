#include "retain/retention.hpp"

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

void validate(const Plan& plan, const RetentionItem& item) {
  const StateData* state = StateData::of(item.state);
  require(state != nullptr, "retention: the state is null or has been moved from");
  require(plan.shares_states_with(*state->plan),
          "retention: the state belongs to an operator with another spec");
  detail::validate_views("retention", plan.spec().shape, item.q, item.k, item.v, item.out);
}

/// All of an item, or what its history has left to run.
detail::Job rest_of(const RetentionItem& item) {
  StateData& state = *StateData::of(item.state);
  const Index tokens = item.q.extents.tokens;
  const Index rest = state.history ? state.history->last_piece(tokens) : tokens;
  return {.state = state.now, .item = item, .first = tokens - rest, .tokens = rest};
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
  const RetentionItem item = {&state, q, k, v, out};
  run(context, {&item, 1}, form);
}

void Retention::run(Context& context, std::span<const RetentionItem> batch, Form form) const {
  detail::validate_form(form);
  for (const RetentionItem& item : batch) validate(*plan_, item);
  require(detail::are_distinct(batch, [](const auto& item) { return StateData::of(item.state); }),
          "retention: a batch names the same state twice");
  reserve(context);

  Engine& engine = Engine::of(context);
  const detail::Schedule schedule(engine, *plan_);
  const detail::Method method = {&engine.kernels(), form, options_.chunk_offset};
  for (const RetentionItem& item : batch) {
    StateData& state = *StateData::of(item.state);
    if (state.history) state.history->begin_call(schedule, method, item, state.now);
  }
  schedule.run(method, std::ssize(batch), [&](Index i) { return rest_of(batch[i]); });
}

}  // namespace retain
