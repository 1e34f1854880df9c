#pragma once

#include "model/model_data.hpp"

namespace retain::detail {

/// Takes from `source` the tensors that the architecture calls for. Throws Error if one is missing
/// or not valid.
ModelData build_model(const Architecture& architecture, TensorSource& source);

}  // namespace retain::detail
