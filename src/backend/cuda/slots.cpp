#include "backend/cuda/slots.hpp"

#include <limits>
#include <utility>
#include <vector>

namespace retain::cuda::detail {

Index byte_product(Index a, Index b) {
  Index product = 0;
  require(!__builtin_mul_overflow(a, b, &product), "cuda: ", a, " × ", b,
          " bytes are more than any GPU has");
  return product;
}

Slots::Slots(Context& context, std::shared_ptr<const ResidentOperator> op, Index slots,
             Index bytes_each, std::optional<std::uint64_t> position)
    : resident(std::move(op)), count(slots), slot_bytes(bytes_each) {
  require(slots >= 1 && slots <= std::numeric_limits<int>::max(), "cuda: there cannot be ", slots,
          " slots");
  StreamHandle stream = stream_for(context, 0);
  if (!position) {
    memory = borrow(stream, byte_product(count, slot_bytes));
    clocks = borrow(stream, count * sizeof(gpu::Clock));
    return;
  }
  memory = allocate(byte_product(count, slot_bytes));
  clear(stream, memory.get(), count * slot_bytes);
  clocks = allocate(count * sizeof(gpu::Clock));
  const std::vector<gpu::Clock> fresh(count, gpu::Clock{*position, 0, 0});
  upload(stream, clocks.get(), fresh.data(), count * sizeof(gpu::Clock));
}

StreamHandle Slots::stream_for(Context& context, Index slot) const {
  const ContextData& data = ContextData::of(context);
  require(data.device.index == resident->device, "cuda: the operator is on device ",
          resident->device, ", and the context on ", data.device.index);
  require(slot >= 0 && slot < count, "cuda: there is no slot ", slot, " among ", count);
  return data.stream;
}

gpu::Clock Slots::read_clock(Context& context, Index slot) const {
  StreamHandle stream = stream_for(context, slot);
  gpu::Clock now = {};
  download(stream, &now, clock(slot), sizeof now);
  return now;
}

void Slots::restart_clock(Context& context, Index slot, std::uint64_t position) const {
  StreamHandle stream = stream_for(context, slot);
  const gpu::Clock fresh = {position, 0, 0};
  upload(stream, clock(slot), &fresh, sizeof fresh);
}

}  // namespace retain::cuda::detail
