// What cuda::Cache and cuda::Attention both know of a cache's slots.
#pragma once

#include "backend/cuda/resident_attention.hpp"
#include "backend/cuda/slots.hpp"

namespace retain::cuda::detail {

/// As Slots. With the causal mask `room` is the capacity, and else the rows to spare.
std::unique_ptr<Slots> make_cache_slots(Context& context,
                                        const std::shared_ptr<const ResidentAttention>& op,
                                        Index count, Index room, DType dtype,
                                        std::optional<std::uint64_t> position);

/// As ResidentAttention::call_for, for slots that were made so.
gpu::AttentionCall call_for(const Slots& slots);

}  // namespace retain::cuda::detail
