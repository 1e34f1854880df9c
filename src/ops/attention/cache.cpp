#include "ops/attention/cache.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ops/layout.hpp"
#include "ops/spec.hpp"

namespace retain {

using detail::CacheData;
using detail::PreparedAttention;
using detail::require;
using detail::require_count;

namespace {

/// More tokens than any window, with its kept tokens and its undo.
constexpr Index kForEver = 8 * detail::kMostCachedTokens;

Index slot_floats(const PreparedAttention& prepared) {
  const cpu::HeadShape& shape = prepared.scores.head_shape();
  return cpu::kTile * (2 * shape.pairs + shape.padded_value_dim);
}

Index tile_floats(const PreparedAttention& prepared) {
  return prepared.cached_heads * slot_floats(prepared);
}

Index tiles_in(const CacheData& data) {
  return std::ssize(data.floats) / tile_floats(*data.prepared);
}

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

void resize(CacheData& data, Index tiles) {
  const Index floats = tile_floats(*data.prepared);
  require(tiles <= static_cast<Index>(data.floats.max_size()) / floats, "a cache of ",
          tiles * cpu::kTile, " tokens is more than any memory holds");
  data.floats.reserve(tiles * floats);  // Exactly, where resize would double.
  data.floats.resize(tiles * floats);
}

/// For `tokens` in all, or for any number if that takes no more.
void make_room(CacheData& data, Index tokens) {
  if (data.is_full || tokens <= data.capacity) return;
  // The first token may be the last of its tile.
  const Index straight = tiles_of_first(tokens, cpu::kTile - 1);
  // A tile's keys go in before its first query looks back.
  const Index ring = longest_lookback(data) + std::max(cpu::kTile, data.most_undoable);
  const Index full = tiles_of_first(data.reach.keep, cpu::kTile - 1) + tiles_of_first(ring, 0);
  resize(data, std::min(straight, full));
  data.is_full = straight >= full;
  data.capacity = data.is_full ? 0 : tokens;
}

void prepare(CacheData& data, Index capacity, Index undo) {
  data.most_undoable = data.reach.mask == Mask::causal ? detail::kMostCachedTokens : undo;
  make_room(data, data.prepared->options.mask == Mask::causal ? capacity : kForEver);
}

CacheData& live(const std::unique_ptr<CacheData>& data) {
  require(data != nullptr, "the cache has been moved from");
  return *data;
}

/// Calls `match(entry, index)` for each entry of `content`, with its index in CacheData::floats.
template <class Content, class Match>
void for_each_entry(const CacheData& data, Content& content, const Match& match) {
  const Index count = content.tokens;
  const PreparedAttention& prepared = *data.prepared;
  const cpu::HeadShape& shape = prepared.scores.head_shape();
  const Index key_dim = 2 * shape.pairs;
  const Index tiles = tiles_in(data);
  const Index kept = kept_tiles(data);
  for (Index entry = 0; entry < prepared.cached_heads * count; ++entry) {
    const Index token = entry % count;
    const Index number = data.next() - (token < data.reach.keep ? data.tokens : count) + token;
    const Index tile = number / cpu::kTile;
    const Index slot = tile < tiles ? tile : kept + (tile - tiles) % (tiles - kept);
    const Index column = number % cpu::kTile;
    const Index keys = (slot * prepared.cached_heads + entry / count) * slot_floats(prepared);
    const Index values = keys + key_dim * cpu::kTile;
    for (Index row = 0; row < key_dim; ++row) {
      const Index channel =
          detail::channel_of(shape.split_pairs, row % shape.pairs, row / shape.pairs);
      match(content.keys[entry * key_dim + channel],
            keys + detail::in_panels(key_dim, row, column));
    }
    for (Index channel = 0; channel < shape.value_dim; ++channel) {
      match(content.values[entry * shape.value_dim + channel],
            values + detail::in_panels(cpu::kTile, column, channel));
    }
  }
}

}  // namespace

const CacheData& CacheData::of(const Cache& cache) { return live(cache.data_); }

Cache CacheData::make(const Attention& op, const Reach& reach, Index undo) {
  auto data = std::make_unique<CacheData>(op.prepared_, 0);
  data->reach = reach;
  prepare(*data, 0, undo);
  return Cache(std::move(data));
}

void detail::match_size(Cache& cache, const Cache& other) {
  CacheData& data = *CacheData::of(&cache);
  if (data.is_full) resize(data, std::max(tiles_in(data), tiles_in(CacheData::of(other))));
}

void detail::copy_first_tokens(Cache& cache, const Cache& other, Index tokens) {
  CacheData& data = *CacheData::of(&cache);
  const Index count = tiles_of_first(tokens, 0) * tile_floats(*data.prepared);
  std::copy_n(CacheData::of(other).floats.begin(), count, data.floats.begin());
  data.tokens = tokens;
}

Index detail::held_tokens(const Cache& cache) {
  const CacheData& data = CacheData::of(cache);
  return std::min(data.tokens, data.reach.visible(cache.position()));
}

detail::CacheContent detail::export_cache(const Cache& cache) {
  const CacheData& data = CacheData::of(cache);
  const Shape& shape = data.prepared->spec().shape;
  CacheContent content = {cache.position(), held_tokens(cache)};
  if (data.reach.keep > 0) content.dropped = data.tokens - content.tokens;
  content.keys.resize(data.prepared->cached_heads * content.tokens * shape.key_dim);
  content.values.resize(data.prepared->cached_heads * content.tokens * shape.value_dim);
  for_each_entry(data, content, [&](float& entry, Index index) { entry = data.floats[index]; });
  return content;
}

void detail::import_cache(Cache& cache, const CacheContent& content) {
  cache.reserve(content.tokens);
  cache.reset(content.position - content.tokens - content.dropped);
  CacheData& data = *CacheData::of(&cache);
  data.tokens = content.tokens + content.dropped;
  for_each_entry(data, content, [&](float entry, Index index) { data.floats[index] = entry; });
}

Index detail::bytes_per_token(const Attention& op) {
  const Shape& shape = op.spec().shape;
  return count_cached_heads(op.spec()) * (shape.key_dim + round_up(shape.value_dim, cpu::kPanel)) *
         Index{sizeof(float)};
}

Index CacheData::tiles_at_once(Index count) const {
  const Index tiles = tiles_in(*this);
  if (next() + count <= tiles * cpu::kTile) return kMostCachedTokens;
  return tiles - kept_tiles(*this) - divide_up(longest_lookback(*this), cpu::kTile);
}

cpu::HeadCache CacheData::head(Index cached_head) {
  const Index tiles = tiles_in(*this);
  return {.slots = &floats[cached_head * slot_floats(*prepared)],
          .slot_stride = tile_floats(*prepared),
          .tiles = tiles,
          .kept_tiles = std::min(kept_tiles(*this), tiles - 1),
          .oldest = next() - tokens,
          .next = next()};
}

void CacheData::advance(Index count) {
  tokens += count;
  undoable = std::min(most_undoable, undoable + count);
}

Cache::Cache(const Attention& op, const CacheOptions& options)
    : data_(std::make_unique<CacheData>(op.prepared_, options.position)) {
  require_count("a cache's capacity", options.capacity);
  require_count("a cache's undo", options.undo);
  prepare(*data_, options.capacity, options.undo);
}

Cache::Cache(std::unique_ptr<CacheData> data) : data_(std::move(data)) {}
Cache::Cache(const Cache& other) : data_(std::make_unique<CacheData>(live(other.data_))) {}
Cache::Cache(Cache&&) noexcept = default;
Cache& Cache::operator=(Cache&&) noexcept = default;
Cache::~Cache() = default;

Cache& Cache::operator=(const Cache& other) {
  if (data_ != nullptr && data_->floats.size() == live(other.data_).floats.size()) {
    *data_ = *other.data_;
  } else {
    *this = Cache(other);
  }
  return *this;
}

std::uint64_t Cache::position() const { return live(data_).start + data_->tokens; }

std::size_t Cache::bytes() const { return live(data_).floats.size() * sizeof(float); }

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
  std::ranges::fill(live(data_).floats, 0.0F);
  data_->start = position;
  data_->tokens = data_->undoable = 0;
}

}  // namespace retain
