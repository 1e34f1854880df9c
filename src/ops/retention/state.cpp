#include "ops/retention/state.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "ops/retention/content.hpp"

namespace retain {

using detail::require;
using detail::StateData;

namespace {

StateData& live(StateData* data) {
  require(data != nullptr, "the state has been moved from");
  return *data;
}

Index undo_bound(const StateData& data) { return data.undo_log ? data.undo_log->bound() : 0; }

bool is_stale(const StateData& data) { return data.undo_log && data.undo_log->is_stale(); }

/// What the next call would make of a stale state, before it takes a token.
detail::PackedState restored(StateData data) {
  detail::Workers workers({});
  workers.reserve_scratch(workers.kernels().retention_scratch(data.prepared->head_shape()));
  data.undo_log->restore(detail::Schedule(workers, *data.prepared), data.now);
  return std::move(data.now);
}

void require_entries(const char* name, const std::vector<float>& array, Index heads, Index rows,
                     Index columns) {
  const Index size = std::ssize(array);
  require(size % (heads * columns) == 0 && size / (heads * columns) == rows, "the ", name, " has ",
          size, " entries, but must be [", heads, ", ", rows, ", ", columns, "]");
}

}  // namespace

namespace detail {

StateData::StateData(std::shared_ptr<const PreparedSpec> of_operator, const StateOptions& options)
    : prepared(std::move(of_operator)), now(*prepared, options.position) {
  require(options.undo >= 0 && options.undo <= kMostUndo, "undo must be from 0 to ", kMostUndo,
          ", not ", options.undo);
  if (options.undo > 0) undo_log.emplace(*prepared, options.undo);
}

const StateData& StateData::of(const State& state) { return live(state.data_.get()); }

const Spec& spec_of(const State& state) { return StateData::of(state).prepared->spec(); }

StateContent export_state(const State& state) {
  const StateData& data = StateData::of(state);
  return is_stale(data) ? restored(data).read(*data.prepared) : data.now.read(*data.prepared);
}

Index pending_tokens(const State& state) {
  const StateData& data = StateData::of(state);
  return is_stale(data) ? restored(data).pending : data.now.pending;
}

void validate_content(const Spec& spec, const StateContent& content) {
  const Shape& shape = spec.shape;
  require_entries("matrix", content.matrix, shape.heads, shape.key_dim, shape.value_dim);
  require_entries("list of keys", content.keys, shape.heads, content.pending, shape.key_dim);
  require_entries("list of values", content.values, shape.heads, content.pending, shape.value_dim);
  if (const Index gate_dim = spec.gate_dim(); gate_dim > 0) {
    require_entries("list of gates", content.gates, shape.heads, content.pending, gate_dim);
  }
  for (const float gate : content.gates) {
    require(gate <= 0, "the list of gates holds ", gate, ", but a gate must be at most 0");
  }
}

void import_state(State& state, const StateContent& content) {
  StateData& data = live(StateData::of(&state));
  const PreparedSpec& prepared = *data.prepared;
  validate_content(prepared.spec(), content);
  if (PackedState::can_hold(prepared, content)) {
    data.now.write(prepared, content);
  } else {
    data.now.write(prepared, fold_pending(prepared, content));
  }
  if (data.undo_log) data.undo_log->clear();
}

}  // namespace detail

State::State(const Retention& op, const StateOptions& options)
    : data_(std::make_unique<StateData>(op.prepared_, options)) {}

State::State(const State& other) : data_(std::make_unique<StateData>(StateData::of(other))) {}
State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

State& State::operator=(const State& other) {
  const StateData& source = StateData::of(other);
  if (data_ != nullptr && data_->prepared->spec().shape == source.prepared->spec().shape &&
      undo_bound(*data_) == undo_bound(source) &&
      data_->prepared->spec().delta_rule == source.prepared->spec().delta_rule &&
      data_->prepared->spec().gate == source.prepared->spec().gate) {
    *data_ = source;
  } else {
    *this = State(other);
  }
  return *this;
}

std::uint64_t State::position() const { return StateData::of(*this).now.position; }

std::size_t State::bytes() const {
  const StateData& data = StateData::of(*this);
  return data.now.floats.size() * sizeof(float) + (data.undo_log ? data.undo_log->bytes() : 0);
}

std::vector<float> State::matrix() const {
  return detail::fold_pending(*StateData::of(*this).prepared, detail::export_state(*this)).matrix;
}

void State::assign(std::span<const float> matrix, std::uint64_t position) {
  detail::StateContent content = {.folded_position = position};
  content.matrix.assign(matrix.begin(), matrix.end());
  detail::import_state(*this, content);
}

Index State::undoable() const {
  const StateData& data = StateData::of(*this);
  return data.undo_log ? data.undo_log->undoable() : 0;
}

void State::undo(Index tokens) {
  require(tokens >= 0 && tokens <= undoable(), "cannot undo ", tokens, " tokens: only ", undoable(),
          " can be taken back");
  if (tokens > 0) data_->undo_log->undo(tokens, data_->now);
}

void State::reset(std::uint64_t position) {
  StateData& data = live(data_.get());
  std::ranges::fill(data.now.floats, 0.0F);
  data.now.position = position;
  data.now.pending = 0;
  if (data.undo_log) data.undo_log->clear();
}

}  // namespace retain
