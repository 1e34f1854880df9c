// What the mixers that keep tokens may take of the machine's memory, or the GPU's.
#pragma once

#include "model/stream_masks.hpp"

namespace retain::detail {

/// What each token adds to a stream while it grows. 0 if its size is fixed.
Index growth_per_token(const ModelData& model);

struct Growth {
  std::optional<Index> token_limit;
  /// The tokens that a stream grows to: the limit, or those that it runs for ever in. 0 if it never
  /// grows.
  Index most_capacity = 0;
};

/// `token_limit` is as in StreamOptions. Throws Error now if the memory would not last, so that a
/// long run is not stopped short of the limit that it was promised.
Growth plan_growth(const StreamMasks& masks, Index token_limit);

/// Throws Error if a stream's caches and their copies could fill the memory, with room for
/// `tokens`.
void require_memory_for_caches(const StreamMasks& masks, Index tokens);

}  // namespace retain::detail
