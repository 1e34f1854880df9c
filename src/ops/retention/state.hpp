#pragma once

#include <memory>
#include <optional>

#include "ops/retention/packed_state.hpp"
#include "ops/retention/undo_log.hpp"
#include "retain/retention.hpp"

namespace retain::detail {

/// Far above any use, and low enough that no product of sizes overflows.
constexpr Index kMostUndo = Index{1} << 20;

/// The inside of a State.
struct StateData : Placeable {
  StateData(std::shared_ptr<const PreparedSpec> of_operator, const StateOptions& options);

  /// Null if `state` is null or has been moved from.
  static StateData* of(State* state) { return state != nullptr ? state->data_.get() : nullptr; }
  /// Throws Error if `state` has been moved from.
  static const StateData& of(const State& state);

  std::shared_ptr<const PreparedSpec> prepared;
  PackedState now;
  std::optional<UndoLog> undo_log;  ///< Only if tokens can be undone.
  bool in_batch = false;            ///< A mark, for finding a state that one batch names twice.
};

/// The resolved spec that `state` belongs to.
const Spec& spec_of(const State& state);

/// Leaves `state` untouched. What could be undone is no part of the content.
StateContent export_state(const State& state);
/// Of that content.
Index pending_tokens(const State& state);

/// Makes `state` go on from `content`, with the same bits if a CPU state exported it, and with
/// nothing to undo. Throws Error, and changes nothing, if an array's size does not fit.
void import_state(State& state, const StateContent& content);

}  // namespace retain::detail
