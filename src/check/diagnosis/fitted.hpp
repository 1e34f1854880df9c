// Mistakes whose size is not known beforehand, and is fitted to somebody's output.
#pragma once

#include <optional>

#include "check/diagnosis/sample.hpp"

namespace retain::detail {

/// `base` with another scale, if that fits these rows better and no rounding of the scale would.
std::optional<Mistake> fit_scale(const Mismatch& output, std::span<const Sample::Lane> lanes,
                                 std::span<const Index> tokens, const Variant& base);

/// The right operator with any other scale, and with any other γ in some heads of retention.
std::vector<Mistake> fitted_mistakes(const Mismatch& output, const Sample& sample);

}  // namespace retain::detail
