#pragma once

#include "model/description.hpp"

namespace retain::detail {

/// Takes from `source` the tensors that the architecture calls for. Throws Error if one is missing
/// or not valid.
Description describe(const Architecture& architecture, TensorSource& source);

}  // namespace retain::detail
