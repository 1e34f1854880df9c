#pragma once

#include "model/placement.hpp"

namespace retain::detail {

/// On the current GPU, to which make_model then copies the model. Only builds with CUDA have it.
std::shared_ptr<const Placement> empty_cuda_placement();

}  // namespace retain::detail
