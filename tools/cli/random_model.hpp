#pragma once

#include "import/convert.hpp"

namespace retain::cli {

/// That of fla-hub/retnet-1.3B-100B.
detail::Architecture retnet_1_3b();

/// A model that means nothing, and takes the time and memory that a trained one would.
Model random_model(Context& context, const detail::Architecture& architecture,
                   detail::WeightType weights);

}  // namespace retain::cli
