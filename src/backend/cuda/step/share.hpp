// How the rows of a pass reach an operator on the device.
#pragma once

#include "ops/rows/activations.hpp"

namespace retain::cuda::detail {

using retain::detail::Activations;

/// One stream's rows of a pass: at least one, and following those of the share before.
template <class Memory>
struct Share {
  Memory* memory;
  Index first;
  Index count;
};

/// Each is [rows, heads · channels], on the device. A gate that the spec does without has no data.
struct MixerRows {
  Activations q, k, v, out;
  Activations g = {}, beta = {};
};

}  // namespace retain::cuda::detail
