#pragma once

#include "ops/retention/packed_state.hpp"

namespace retain::detail {

/// Throws Error if an array's size does not fit the resolved spec, or a gate is out of range.
void validate_content(const Spec& spec, const StateContent& content);

}  // namespace retain::detail
