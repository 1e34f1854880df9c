#include <algorithm>

#include "backend/cuda/launcher.hpp"
#include "base/memory.hpp"

namespace retain::cuda {

using detail::kMostTokens;
using detail::live;
using detail::require;
using detail::Slots;
using retain::detail::size_of;

namespace {

Index ring_for(const AttentionOptions& mask, Index capacity) {
  require(capacity >= 0, "attention: the capacity is ", capacity);
  if (mask.mask == Mask::causal) return capacity;
  return std::min(mask.block, kMostTokens + 1) * (mask.mask == Mask::blockwise ? 2 : 1);
}

/// A slot is [kv_heads, ring, Dk + Dv]: each key, and then its value.
gpu::Array cached(const Slots& slots, Index first_channel) {
  const Shape& shape = slots.resident->spec.shape;
  const Index size = size_of(slots.dtype);
  const Index row = (shape.key_dim + shape.value_dim) * size;
  return {slots.content(0) + first_channel * size,
          slots.slot_bytes,
          slots.ring * row,
          row,
          size,
          slots.dtype};
}

gpu::Weighting weighting_of(Mask mask) {
  if (mask == Mask::window) return gpu::Weighting::window;
  return mask == Mask::blockwise ? gpu::Weighting::blockwise : gpu::Weighting::causal;
}

std::unique_ptr<Slots> make_slots(Context& context,
                                  const std::shared_ptr<const detail::ResidentOperator>& op,
                                  Index count, Index capacity, DType dtype,
                                  std::optional<std::uint64_t> position) {
  const Shape& shape = live(op, "operator").spec.shape;
  require(dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::f16,
          "attention: the cache has no valid dtype");
  const Index ring = ring_for(op->options, capacity);
  require(ring <= kMostTokens, "attention: a cache on the GPU holds at most ", kMostTokens,
          " tokens");
  const Index token_bytes = *shape.kv_heads * (shape.key_dim + shape.value_dim) * size_of(dtype);
  auto slots = std::make_unique<Slots>(
      context, op, count, detail::byte_product(std::max<Index>(ring, 1), token_bytes), position);
  slots->ring = ring;
  slots->dtype = dtype;
  return slots;
}

void attend(Context& context, const detail::ResidentOperator& resident, const Slots& slots,
            const Batch& batch) {
  detail::Launcher launcher("attention", context, resident, slots, batch);
  require(batch.gates.g.data == nullptr && batch.gates.beta.data == nullptr,
          "attention: g and beta are for retention only");
  if (!launcher.has_work()) return;
  gpu::Call& call = launcher.call;
  require(resident.options.mask != Mask::causal || batch.lengths != nullptr ||
              call.tokens <= slots.ring,
          "attention: ", call.tokens, " tokens are more than the capacity of ", slots.ring);
  call.weighting = weighting_of(resident.options.mask);
  call.block = static_cast<int>(resident.options.block);
  call.ring = static_cast<int>(slots.ring);
  call.cached_keys = cached(slots, 0);
  call.cached_values = cached(slots, resident.spec.shape.key_dim);
  if (const auto kernel = launcher.one_query_kernel()) {
    call.segments =
        launcher.segments_for(*kernel, slots.ring, Index{gpu::kShareFloats} * call.value_dim);
    launcher.launch(*kernel, call.segments);
    if (call.segments > 1) launcher.launch(gpu::Kernel::join_segments);
  } else {
    launcher.launch(launcher.tiled_kernel());
  }
  launcher.launch(gpu::Kernel::append);
}

}  // namespace

Cache::Cache(Context& context, const Attention& op, const CacheOptions& options)
    : data_(make_slots(context, op.resident_, options.slots, options.capacity, options.dtype,
                       options.position)) {}

Cache::Cache(Cache&&) noexcept = default;
Cache& Cache::operator=(Cache&&) noexcept = default;
Cache::~Cache() = default;

Index Cache::slots() const { return live(data_, "cache").count; }

std::size_t Cache::bytes() const { return live(data_, "cache").bytes(); }

std::uint64_t Cache::position(Context& context, Index slot) const {
  const gpu::Clock clock = live(data_, "cache").read_clock(context, slot);
  require(clock.refused == 0, "attention: slot ", slot, " was given more than its capacity of ",
          data_->ring, " tokens");
  return clock.position;
}

void Cache::reset(Context& context, Index slot, std::uint64_t position) {
  live(data_, "cache").restart_clock(context, slot, position);
}

Attention::Attention(Context& context, const retain::Attention& op)
    : resident_(std::make_shared<const detail::ResidentOperator>(detail::ContextData::of(context),
                                                                 op.spec(), op.options())) {
  require(op.options().keep == 0, "attention: keep is ", op.options().keep,
          ", but CUDA does not compute kept tokens; use the CPU");
}

const Spec& Attention::spec() const { return live(resident_, "operator").spec; }

const AttentionOptions& Attention::options() const { return live(resident_, "operator").options; }

void Attention::run(Context& context, Cache& cache, const Batch& batch) const {
  attend(context, live(resident_, "operator"), live(cache.data_, "cache"), batch);
}

void Attention::run(Context& context, const Batch& batch) const {
  const auto slots = make_slots(context, resident_, std::max<Index>(batch.streams, 1),
                                batch.q.extents.tokens, batch.q.dtype, std::nullopt);
  attend(context, *resident_, *slots, batch);
}

}  // namespace retain::cuda
