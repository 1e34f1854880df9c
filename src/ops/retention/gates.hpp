#pragma once

#include "retain/retention.hpp"

namespace retain::detail {

/// Throws Error unless `gates` has just the views that the resolved `spec` asks for, each for
/// `tokens`. It reads none of their numbers.
void validate_gate_views(const Spec& spec, const Gates& gates, Index tokens);

/// Of items with such views. Throws Error, saying where, if a g or β is out of range or NaN.
void validate_gate_values(std::span<const RetentionItem> batch);

}  // namespace retain::detail
