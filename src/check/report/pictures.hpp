// The charts of the checker and of the resolution.
#pragma once

#include "check/report/chart.hpp"
#include "check/resolution.hpp"

namespace retain::detail {

Chart error_chart(const Report& report);
/// Runs the textbook formula with the spec's key width and scale base, or with 512 if it has no ζ.
Chart overflow_chart(const Spec& spec);
/// Four, for two rows: the curves without and with blocks, and RoPE's and xPos's split by speed.
std::vector<Chart> resolution_charts(const Resolution& resolution);
/// A line for each layer of a model, of up to five that are evenly spaced.
Chart layer_scores_chart(const std::vector<LayerScores>& layers);

/// That of a spec's ζ, or the usual one.
double scale_base_of(const Spec& spec);

}  // namespace retain::detail
