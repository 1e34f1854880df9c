#include "ops/cache.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/spec.hpp"
#include "ops/layout.hpp"

namespace retain {

using detail::AttentionPlan;
using detail::CacheData;
using detail::require;

namespace {

Index slot_floats(const AttentionPlan& plan) {
  const cpu::HeadShape& shape = plan.scores.head_shape();
  return cpu::kTile * (2 * shape.pairs + shape.padded_value_dim);
}

void require_count(const char* name, Index count) {
  require(count >= 0 && count <= detail::kMostCachedTokens, "a cache's ", name,
          " must be from 0 to ", detail::kMostCachedTokens, ", not ", count);
}

void make_room(CacheData& data, Index tokens) {
  const Index tiles = detail::divide_up(tokens, cpu::kTile);
  const Index tile_floats = data.plan->cached_heads * slot_floats(*data.plan);
  require(tiles <= static_cast<Index>(data.floats.max_size()) / tile_floats, "a cache of ", tokens,
          " tokens is more than any memory holds");
  data.floats.reserve(tiles * tile_floats);  // Exactly, where resize would double.
  data.floats.resize(tiles * tile_floats);
}

CacheData& live(const std::unique_ptr<CacheData>& data) {
  require(data != nullptr, "the cache has been moved from");
  return *data;
}

/// Calls `match(entry, index)` for each entry of `content`, which has the last tokens, with
/// its index in CacheData::floats.
template <class Content, class Match>
void for_each_entry(const CacheData& data, Content& content, const Match& match) {
  const Index count = content.tokens;
  const AttentionPlan& plan = *data.plan;
  const cpu::HeadShape& shape = plan.scores.head_shape();
  const Index key_dim = 2 * shape.pairs;
  const Index tiles = std::ssize(data.floats) / (plan.cached_heads * slot_floats(plan));
  for (Index entry = 0; entry < plan.cached_heads * count; ++entry) {
    const Index number = data.next() - count + entry % count;
    const Index column = number % cpu::kTile;
    const Index keys =
        (number / cpu::kTile % tiles * plan.cached_heads + entry / count) * slot_floats(plan);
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

Index detail::visible_tokens(const AttentionPlan& plan, std::uint64_t position) {
  return plan.reach + static_cast<Index>(position % plan.period);
}

Index detail::kept_tokens(const Cache& cache) {
  const CacheData& data = CacheData::of(cache);
  return std::min(data.tokens, visible_tokens(*data.plan, cache.position()));
}

detail::CacheContent detail::export_cache(const Cache& cache) {
  const CacheData& data = CacheData::of(cache);
  const Shape& shape = data.plan->spec().shape;
  CacheContent content = {cache.position(), kept_tokens(cache)};
  content.keys.resize(data.plan->cached_heads * content.tokens * shape.key_dim);
  content.values.resize(data.plan->cached_heads * content.tokens * shape.value_dim);
  for_each_entry(data, content, [&](float& entry, Index index) { entry = data.floats[index]; });
  return content;
}

void detail::import_cache(Cache& cache, const CacheContent& content) {
  cache.reserve(content.tokens);
  cache.reset(content.position - content.tokens);
  CacheData& data = *CacheData::of(&cache);
  data.tokens = content.tokens;
  for_each_entry(data, content, [&](float entry, Index index) { data.floats[index] = entry; });
}

Index detail::bytes_per_token(const Attention& op) {
  const Shape& shape = op.spec().shape;
  return count_cached_heads(op.spec()) * (shape.key_dim + round_up(shape.value_dim, cpu::kPanel)) *
         Index{sizeof(float)};
}

cpu::HeadCache CacheData::head(Index cached_head) {
  const Index slot_stride = plan->cached_heads * slot_floats(*plan);
  return {.slots = &floats[cached_head * slot_floats(*plan)],
          .slot_stride = slot_stride,
          .tiles = std::ssize(floats) / slot_stride,
          .oldest = next() - tokens,
          .next = next()};
}

void CacheData::advance(Index count) {
  tokens += count;
  undoable = std::min(most_undoable, undoable + count);
}

Cache::Cache(const Attention& op, const CacheOptions& options)
    : data_(std::make_unique<CacheData>(op.plan_, options.position)) {
  require_count("capacity", options.capacity);
  require_count("undo", options.undo);
  const AttentionPlan& plan = *op.plan_;
  if (plan.is_causal()) {
    data_->most_undoable = detail::kMostCachedTokens;
    reserve(options.capacity);
  } else {
    data_->most_undoable = options.undo;
    // A tile's keys go in before its first query looks back.
    make_room(*data_, plan.reach + plan.period - 1 + std::max(cpu::kTile, options.undo));
  }
}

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
  require_count("capacity", tokens);
  if (!live(data_).plan->is_causal() || tokens <= data_->capacity) return;
  // The first token may be the last of its tile.
  make_room(*data_, tokens + cpu::kTile - 1);
  data_->capacity = tokens;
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
