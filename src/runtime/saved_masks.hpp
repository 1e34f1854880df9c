// How a stream takes up the masks in a state file.
#pragma once

#include "formats/state/envelope.hpp"
#include "runtime/stream_data.hpp"

namespace retain::detail {

/// An empty stream with the saved masks, and otherwise like `stream`. Throws Error if that was
/// given a mask or a number of kept tokens which does not match.
StreamData with_saved_masks(const StateReader& file, const StreamData& stream);

}  // namespace retain::detail
