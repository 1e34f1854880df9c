// What the caches of softmax attention may take of the machine's memory.
#pragma once

#include "model/stream_masks.hpp"

namespace retain::detail {

/// What each token adds to a stream, in its causal layers, while it grows. 0 if its size is fixed.
Index growth_per_token(const Description& model);

/// StreamOptions::token_limit, if that is 0, for a stream that grows by so many bytes.
Index default_token_limit(Index growth);

/// Throws Error if a stream's caches and their copies could fill the memory, with room for
/// `tokens`.
void require_memory_for_caches(const StreamMasks& masks, Index tokens);

}  // namespace retain::detail
