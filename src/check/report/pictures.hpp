// The charts of the checker and of the resolution.
#pragma once

#include "check/report/chart.hpp"
#include "retain/resolution.hpp"

namespace retain::detail {

Chart error_chart(const Report& report);
/// Runs the textbook formula with the spec's key width and scale base, or with 512 if it has no ζ.
Chart overflow_chart(const Spec& spec);

/// That of a spec's ζ, or the usual one.
double scale_base_of(const Spec& spec);

}  // namespace retain::detail
