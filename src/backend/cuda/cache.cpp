#include "backend/cuda/cache.hpp"

#include <algorithm>

namespace retain::cuda {

using detail::live;
using detail::Reach;
using detail::require;
using detail::Slots;

namespace {

gpu::Storage storage_of(DType dtype) {
  if (dtype == DType::f32) return gpu::Storage::f32;
  require(dtype == DType::bf16 || dtype == DType::f16, "attention: the cache has no valid dtype");
  return dtype == DType::bf16 ? gpu::Storage::bf16 : gpu::Storage::f16;
}

detail::CacheImage image_at(const Slots& slots, std::uint64_t position, std::uint64_t taken) {
  return {detail::call_for(slots), Reach::of(slots.resident->options), slots.ring, position, taken};
}

gpu::Clock sound_clock(const Slots& slots, Context& context, Index slot) {
  const gpu::Clock clock = slots.read_clock(context, slot);
  require(clock.refused == 0, "attention: slot ", slot, " was given more than its capacity of ",
          slots.ring, " tokens");
  return clock;
}

void require_same_operator(const Slots& slots, const retain::Cache& cache) {
  const auto& prepared = *retain::detail::CacheData::of(cache).prepared;
  require(prepared.spec() == slots.resident->spec && prepared.options == slots.resident->options,
          "cuda: the CPU's cache belongs to an operator with another spec or other options");
}

}  // namespace

std::unique_ptr<Slots> detail::make_cache_slots(Context& context,
                                                const std::shared_ptr<const ResidentAttention>& op,
                                                Index count, Index room, DType dtype,
                                                std::optional<std::uint64_t> position) {
  const Reach reach = Reach::of(live(op, "operator").options);
  const Index rows =
      ring_of(reach, reach.mask == Mask::causal ? room : rows_for_ever(reach, room)).rows;
  const Index row_bytes = op->call_for(storage_of(dtype)).cache.row_bytes;
  auto slots = std::make_unique<Slots>(context, op, count,
                                       byte_product(std::max<Index>(rows, 1), row_bytes), position);
  slots->ring = rows;
  slots->dtype = dtype;
  return slots;
}

gpu::AttentionCall detail::call_for(const Slots& slots) {
  return static_cast<const ResidentAttention&>(*slots.resident).call_for(storage_of(slots.dtype));
}

Cache::Cache(Context& context, const Attention& op, const CacheOptions& options) {
  require(options.capacity >= 0, "attention: the capacity is ", options.capacity);
  const Index room = op.options().mask == Mask::causal ? options.capacity : detail::kSpareRows;
  data_ = detail::make_cache_slots(context, op.resident_, options.slots, room, options.dtype,
                                   options.position);
}

Cache::Cache(Cache&&) noexcept = default;
Cache& Cache::operator=(Cache&&) noexcept = default;
Cache::~Cache() = default;

Index Cache::slots() const { return live(data_, "cache").count; }

std::size_t Cache::bytes() const { return live(data_, "cache").bytes(); }

std::uint64_t Cache::position(Context& context, Index slot) const {
  return sound_clock(live(data_, "cache"), context, slot).position;
}

void Cache::reset(Context& context, Index slot, std::uint64_t position) {
  live(data_, "cache").restart_clock(context, slot, position);
}

void Cache::upload(Context& context, const retain::Cache& from, Index slot) {
  StreamHandle stream = live(data_, "cache").stream_for(context, slot);
  require_same_operator(*data_, from);
  const Index held = retain::detail::held_tokens(from);
  require(held <= data_->ring, "attention: ", held, " tokens are more than the capacity of ",
          data_->ring);
  const detail::CacheContent content = retain::detail::export_cache(from);
  gpu::Clock clock = {};
  clock.position = content.position;
  clock.taken = content.tokens + content.dropped;
  const std::vector<char> rows = image_at(*data_, clock.position, clock.taken).rows_of(content);
  if (!rows.empty()) detail::upload(stream, data_->content(slot), rows.data(), rows.size());
  detail::upload(stream, data_->clock(slot), &clock, sizeof clock);
}

void Cache::download(Context& context, retain::Cache& to, Index slot) const {
  StreamHandle stream = live(data_, "cache").stream_for(context, slot);
  require_same_operator(*data_, to);
  const gpu::Clock clock = sound_clock(*data_, context, slot);
  const detail::CacheImage image = image_at(*data_, clock.position, clock.taken);
  std::vector<char> rows(image.bytes());
  if (!rows.empty()) detail::download(stream, rows.data(), data_->content(slot), rows.size());
  retain::detail::import_cache(to, image.content_of(rows));
}

}  // namespace retain::cuda
