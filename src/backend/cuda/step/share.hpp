// How the rows of a pass reach an operator on the device.
#pragma once

#include "backend/segments.hpp"

namespace retain::cuda::detail {

using retain::detail::Activations;
using retain::detail::MixerRows;

/// One stream's rows of a pass: at least one, and following those of the share before.
template <class Memory>
struct Share {
  Memory* memory;
  Index first;
  Index count;
};

}  // namespace retain::cuda::detail
