#pragma once

#include <memory>
#include <optional>

#include "backend/cuda/resident_operator.hpp"

namespace retain::cuda::detail {

/// The inside of a State or a Cache: a clock and some memory for each slot.
struct Slots {
  /// With no position, the slots serve one call from position 0, and nothing waits for the stream.
  Slots(Context& context, std::shared_ptr<const ResidentOperator> op, Index slots, Index bytes_each,
        std::optional<std::uint64_t> position);

  std::size_t bytes() const { return count * (slot_bytes + sizeof(gpu::Clock)); }
  gpu::Clock* clock(Index slot) const { return reinterpret_cast<gpu::Clock*>(clocks.get()) + slot; }
  char* content(Index slot) const { return memory.get() + slot * slot_bytes; }

  /// Throws Error unless the slot exists and the context is for its device.
  StreamHandle stream_for(Context& context, Index slot) const;
  gpu::Clock read_clock(Context& context, Index slot) const;
  void restart_clock(Context& context, Index slot, std::uint64_t position) const;

  std::shared_ptr<const ResidentOperator> resident;
  Index count;
  Index slot_bytes;
  DeviceMemory clocks, memory;
  // Of a cache.
  Index ring = 0;
  DType dtype = DType::f32;
};

/// Of one slot of a State.
inline Index state_bytes(const ResidentOperator& resident) {
  return resident.call.slot_floats * Index{sizeof(float)};
}

/// a · b. Throws Error if no device has that many bytes.
Index byte_product(Index a, Index b);

}  // namespace retain::cuda::detail
