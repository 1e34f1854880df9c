#include "backend/cuda/attention/device_cache.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "backend/cuda/attention_launches.hpp"

namespace retain::cuda::detail {
namespace {

using retain::detail::kMostCachedTokens;

/// Enough to spread the keys of about as many streams as leave multiprocessors idle.
constexpr Index kScratchPerMultiprocessor = 256 << 10;

gpu::Array strides_of(const Activations& x, Index channels) {
  constexpr Index kSize = sizeof(float);
  return {nullptr, 0, channels * kSize, x.width * kSize, kSize, DType::f32};
}

}  // namespace

DeviceCache::DeviceCache(std::shared_ptr<const ResidentAttention> op, const Reach& reach,
                         Index undo, bool is_narrow)
    : ledger_{.op = std::move(op),
              .reach = reach,
              .storage = is_narrow ? gpu::Storage::codes : gpu::Storage::f32,
              .most_undoable = reach.mask == Mask::causal ? kMostCachedTokens : undo} {
  if (ledger_.op->options.mask != Mask::causal) reserve(kMostCachedTokens);
}

DeviceCache::DeviceCache(const DeviceCache& other)
    : ledger_(other.ledger_), memory_(Buffer::uninitialized(other.bytes())) {
  memory_.copy_from(0, other.memory_, 0, image().bytes());
}

DeviceCache& DeviceCache::operator=(const DeviceCache& other) {
  if (this == &other) return *this;
  if (bytes() != other.bytes()) return *this = DeviceCache(other);
  memory_.copy_from(0, other.memory_, 0, other.image().bytes());
  ledger_ = other.ledger_;
  return *this;
}

CacheImage DeviceCache::image() const {
  return {ledger_.op->call_for(ledger_.storage), ledger_.reach, ledger_.rows, position(),
          static_cast<std::uint64_t>(ledger_.tokens)};
}

void DeviceCache::grow(Index rows) {
  if (rows <= ledger_.rows) return;
  const CacheImage now = image();
  Buffer larger = Buffer::uninitialized(ring_of(now.reach, rows).rows * now.call.cache.row_bytes);
  larger.copy_from(0, memory_, 0, now.bytes());
  memory_ = std::move(larger);
  ledger_.rows = rows;
}

void DeviceCache::reserve(Index tokens) {
  if (ledger_.is_full) return;
  const Index full = rows_for_ever(ledger_.reach, std::max(kSpareRows, ledger_.most_undoable));
  grow(std::min(tokens, full));
  ledger_.is_full = tokens >= full;
}

void DeviceCache::match_size(const DeviceCache& other) {
  if (ledger_.is_full) grow(other.ledger_.rows);
}

void DeviceCache::advance(Index tokens) noexcept {
  ledger_.tokens += tokens;
  ledger_.undoable = std::min(ledger_.most_undoable, ledger_.undoable + tokens);
}

void DeviceCache::undo(Index tokens) {
  require(tokens >= 0 && tokens <= ledger_.undoable, "cannot undo ", tokens,
          " tokens: the cache can take back ", ledger_.undoable);
  ledger_.tokens -= tokens;
  ledger_.undoable -= tokens;
}

void DeviceCache::lend_undo(Index tokens) {
  ledger_.most_undoable = std::max(ledger_.most_undoable, tokens);
}

void DeviceCache::reset() {
  ledger_.start = 0;
  ledger_.tokens = ledger_.undoable = 0;
}

CacheContent DeviceCache::export_content() const {
  const CacheImage now = image();
  std::vector<char> rows(now.bytes());
  memory_.download(0, rows);
  return now.content_of(rows);
}

void DeviceCache::import_content(const CacheContent& content) {
  const Index tokens = content.tokens + content.dropped;
  reserve(tokens);
  CacheImage next = image();
  next.position = content.position;
  next.taken = tokens;
  memory_.upload(0, next.rows_of(content));
  ledger_.start = content.position - tokens;
  ledger_.tokens = tokens;
  ledger_.undoable = 0;
}

void DeviceCache::copy_first_tokens(const DeviceCache& from, Index tokens) {
  memory_.copy_from(0, from.memory_, 0, tokens * image().call.cache.row_bytes);
  ledger_.tokens = tokens;
}

void record(Recording& step, const ResidentAttention& op,
            std::span<const Share<DeviceCache>> shares, const MixerRows& rows) {
  if (shares.empty()) return;
  std::vector<gpu::AttentionStream> streams;
  Index longest = 0;
  for (const auto& [cache, first, count] : shares) {
    const DeviceCache::Ledger& ledger = cache->ledger_;
    require(count <= (ledger.is_full ? kSpareRows : ledger.rows - ledger.tokens),
            "attention: the cache has had ", ledger.tokens, " tokens, and has no room for ", count,
            " more at once");
    const auto row_in = [row = first](const Activations& x) {
      return reinterpret_cast<char*>(x.row(row));
    };
    const gpu::Sight sight(ring_of(ledger.reach, ledger.rows), cache->position(), ledger.tokens);
    streams.push_back({row_in(rows.q), row_in(rows.k), row_in(rows.v), row_in(rows.out),
                       cache->memory_.as<char>(), sight, static_cast<int>(count)});
    longest = std::max(longest, count);
  }
  longest = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(longest)));

  gpu::AttentionCall call = op.call_for(shares.front().memory->ledger_.storage);
  call.q = strides_of(rows.q, op.spec.shape.key_dim);
  call.k = strides_of(rows.k, op.spec.shape.key_dim);
  call.v = strides_of(rows.v, call.value_dim);
  call.out = strides_of(rows.out, call.value_dim);
  call.streams = step.table(streams);
  const AttentionLaunches launches(step, call, std::ssize(streams),
                                   step.multiprocessors() * kScratchPerMultiprocessor);
  launches.append(longest);
  launches.attend(longest, streams.size() > 1);
}

}  // namespace retain::cuda::detail
