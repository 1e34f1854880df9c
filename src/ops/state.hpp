#pragma once

#include <cstdint>
#include <memory>

#include "core/memory.hpp"
#include "ops/plan.hpp"
#include "retain/retention.hpp"

namespace retain::detail {

/// The inside of a State. The matrix holds the tokens before `position − pending`, and the keys and
/// values of the rest wait beside it.
struct StateData {
  std::shared_ptr<const Plan> plan;
  std::uint64_t position = 0;
  Index pending = 0;
  AlignedFloats floats = {};  ///< One cpu::HeadState after another.
  bool in_batch = false;      ///< A mark, for finding a state that one batch names twice.

  /// Null if `state` is null or has been moved from.
  static StateData* of(State* state) { return state != nullptr ? state->data_.get() : nullptr; }

  cpu::HeadState head(Index head);
};

}  // namespace retain::detail
