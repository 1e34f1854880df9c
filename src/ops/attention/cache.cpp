#include "ops/attention/cache.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "cpu/attention/slot.hpp"

namespace retain {

using detail::CacheData;
using detail::require;
using detail::require_count;

namespace {

/// More tokens than any window, with its kept tokens and its undo.
constexpr Index kForEver = 8 * detail::kMostCachedTokens;

/// How many tiles so many first tokens touch, if the very first is in that column.
Index tiles_of_first(Index tokens, Index column) {
  return tokens > 0 ? detail::divide_up(column + tokens, cpu::kTile) : 0;
}

Index kept_tiles(const CacheData& data) {
  return tiles_of_first(data.reach.keep, data.next() - data.tokens);
}

/// The most tokens before a query that the ring must hold for it.
Index longest_lookback(const CacheData& data) {
  return data.reach.tokens() + data.reach.period() - 1;
}

/// For `tokens` in all, or for any number if that takes no more.
void make_room(CacheData& data, Index tokens) {
  if (data.is_full || tokens <= data.capacity) return;
  // The first token may be the last of its tile.
  const Index straight = tiles_of_first(tokens, cpu::kTile - 1);
  // A tile's keys go in before its first query looks back.
  const Index ring = longest_lookback(data) + std::max(cpu::kTile, data.most_undoable);
  const Index full = tiles_of_first(data.reach.keep, cpu::kTile - 1) + tiles_of_first(ring, 0);
  data.places.grow(std::min(straight, full));
  data.is_full = straight >= full;
  data.capacity = data.is_full ? 0 : tokens;
}

void prepare(CacheData& data, Index capacity, Index undo) {
  data.most_undoable = data.reach.mask == Mask::causal ? detail::kMostCachedTokens : undo;
  make_room(data, data.prepared->options.mask == Mask::causal ? capacity : kForEver);
  data.places.clear();
}

CacheData& live(const std::unique_ptr<CacheData>& data) {
  require(data != nullptr, "the cache has been moved from");
  return *data;
}

/// Costs only the places that hold tokens.
void copy_cache(const CacheData& from, CacheData& to) {
  to.places.grow(from.places.tiles());
  to.places.copy(from.places, std::min(from.places.tiles(), tiles_of_first(from.next(), 0)));
  static_cast<detail::CacheLedger&>(to) = from;
}

}  // namespace

const CacheData& CacheData::of(const Cache& cache) { return live(cache.data_); }

CacheData::CacheData(const CacheLedger& ledger)
    : CacheLedger(ledger),
      places(prepared->cached_heads, cpu::slot_bytes(prepared->scores.head_shape(), is_narrow())) {}

Cache CacheData::make(const Attention& op, const Reach& reach, Index undo,
                      NarrowKernels narrow_kernels) {
  auto data = std::make_unique<CacheData>(CacheLedger{
      .prepared = op.prepared_, .reach = reach, .start = 0, .narrow_kernels = narrow_kernels});
  prepare(*data, 0, undo);
  return Cache(std::move(data));
}

void detail::match_size(Cache& cache, const Cache& other) {
  CacheData& data = *CacheData::of(&cache);
  if (data.is_full) data.places.grow(CacheData::of(other).places.tiles());
}

void detail::copy_first_tokens(Cache& cache, const Cache& other, Index tokens) {
  CacheData& data = *CacheData::of(&cache);
  data.places.copy(CacheData::of(other).places, tiles_of_first(tokens, 0));
  data.tokens = tokens;
}

Index detail::bytes_per_token(const Attention& op, bool is_narrow) {
  const Index slot = cpu::slot_bytes(head_shape_of(op.spec().shape), is_narrow);
  return count_cached_heads(op.spec()) * slot / cpu::kTile;
}

Index CacheData::tiles_at_once(Index count) const {
  const Index tiles = places.tiles();
  if (next() + count <= tiles * cpu::kTile) return kMostCachedTokens;
  return tiles - kept_tiles(*this) - divide_up(longest_lookback(*this), cpu::kTile);
}

cpu::HeadCache CacheData::head(Index cached_head) const {
  const Index tiles = places.tiles();
  return {.places = places.table() + (tiles > 0 ? cached_head : 0),  // Without tiles it is null.
          .place_stride = prepared->cached_heads,
          .tiles = tiles,
          .kept_tiles = std::min(kept_tiles(*this), tiles - 1),
          .oldest = next() - tokens,
          .next = next(),
          .is_narrow = is_narrow()};
}

void CacheData::advance(Index count) {
  tokens += count;
  undoable = std::min(most_undoable, undoable + count);
}

Cache::Cache(const Attention& op, const CacheOptions& options)
    : data_(std::make_unique<CacheData>(
          detail::CacheLedger{op.prepared_, detail::Reach::of(op.options()), options.position})) {
  require_count("a cache's capacity", options.capacity);
  require_count("a cache's undo", options.undo);
  prepare(*data_, options.capacity, options.undo);
}

Cache::Cache(std::unique_ptr<CacheData> data) : data_(std::move(data)) {}
Cache::Cache(const Cache& other)
    : data_(std::make_unique<CacheData>(detail::CacheLedger(live(other.data_)))) {
  copy_cache(*other.data_, *data_);
}
Cache::Cache(Cache&&) noexcept = default;
Cache& Cache::operator=(Cache&&) noexcept = default;
Cache::~Cache() = default;

Cache& Cache::operator=(const Cache& other) {
  const CacheData& source = live(other.data_);
  if (this == &other) return *this;
  if (data_ != nullptr && data_->places.has_shape_of(source.places)) {
    copy_cache(source, *data_);
  } else {
    *this = Cache(other);
  }
  return *this;
}

std::uint64_t Cache::position() const { return live(data_).start + data_->tokens; }

std::size_t Cache::bytes() const { return live(data_).places.bytes(); }

void Cache::reserve(Index tokens) {
  require_count("a cache's capacity", tokens);
  make_room(live(data_), tokens);
}

Index Cache::undoable() const { return live(data_).undoable; }

void Cache::undo(Index tokens) {
  require(tokens >= 0 && tokens <= undoable(), "cannot undo ", tokens,
          " tokens: the cache can take back ", undoable());
  data_->tokens -= tokens;
  data_->undoable -= tokens;
}

void Cache::reset(std::uint64_t position) {
  live(data_).start = position;
  data_->tokens = data_->undoable = 0;
}

}  // namespace retain
