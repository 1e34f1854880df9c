// A product rounds each block of its inputs to 8 bits, so one loud channel drowns its neighbours.
// Dividing that channel by s where it is made, and multiplying its column of weights by s, computes
// the same with less of that loss (SmoothQuant; Xiao et al., 2023).
#pragma once

#include "calibrate/layers.hpp"

namespace retain::detail {

/// Puts in `converted` those of the layer's tensors that change, with the matrices at q8.
void level_layer(Workers& workers, const ModelData& model, Index layer, const Tensors& originals,
                 const MomentsOfMatrices& moments, Tensors& converted);

}  // namespace retain::detail
