// The masks in a state file, and how a stream takes them up.
#pragma once

#include <string>

#include "stream/state_format.hpp"
#include "stream/stream_data.hpp"

namespace retain::detail {

void write_mask(StateWriter& file, const std::string& prefix, const Reach& reach);

/// Throws Error unless the cache under `prefix` was saved with `own`.
void require_same_mask(const StateReader& file, const std::string& prefix, const Reach& own);

/// An empty stream with the saved masks, and otherwise like `stream`. Throws Error if that was
/// given a mask or a number of kept tokens which does not match.
StreamData with_saved_masks(const StateReader& file, const StreamData& stream);

}  // namespace retain::detail
