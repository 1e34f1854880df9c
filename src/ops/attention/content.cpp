// Reads a cache out and in, for state files.
#include <algorithm>
#include <numeric>

#include "cpu/attention/slot.hpp"
#include "ops/attention/cache.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

/// Where one key or value lies in a cache.
struct CachedRow {
  void* numbers;
  std::span<const Index> offsets;  ///< Of each channel, from `first`.
  Index first;
  float* scale;  ///< Null if the numbers are float32.
};

/// Where the channels of a key and of a value lie, in the caller's order.
struct ChannelOffsets {
  explicit ChannelOffsets(const cpu::HeadShape& shape)
      : keys(2 * shape.pairs), values(shape.value_dim) {
    for (Index row = 0; row < 2 * shape.pairs; ++row) {
      keys[channel_of(shape.split_pairs, row % shape.pairs, row / shape.pairs)] = row * cpu::kTile;
    }
    std::iota(values.begin(), values.end(), 0);
  }

  std::vector<Index> keys;
  std::vector<Index> values;
};

/// Calls `match(floats, cached row)` for each key and each value of `content`.
template <class Content, class Match>
void for_each_cached_row(const CacheData& data, const ChannelOffsets& offsets, Content& content,
                         const Match& match) {
  const cpu::HeadShape& shape = data.prepared->scores.head_shape();
  const Index key_dim = 2 * shape.pairs;
  const Index count = content.tokens;
  for (Index entry = 0; entry < data.prepared->cached_heads * count; ++entry) {
    const Index token = entry % count;
    const Index number = data.next() - (token < data.reach.keep ? data.tokens : count) + token;
    const Index column = number % cpu::kTile;
    const cpu::CacheSlot slot = slot_of(data.head(entry / count), shape, number / cpu::kTile);
    const auto scale_in = [&](float* scales) {
      return data.is_narrow() ? scales + column : nullptr;
    };
    match(&content.keys[entry * key_dim],
          {slot.keys, offsets.keys, column, scale_in(slot.key_scales)});
    match(&content.values[entry * shape.value_dim],
          {slot.values, offsets.values, column * shape.padded_value_dim,
           scale_in(slot.value_scales)});
  }
}

}  // namespace

Index held_tokens(const Cache& cache) {
  const CacheData& data = CacheData::of(cache);
  return std::min(data.tokens, data.reach.visible(cache.position()));
}

CacheContent export_cache(const Cache& cache) {
  const CacheData& data = CacheData::of(cache);
  const Shape& shape = data.prepared->spec().shape;
  CacheContent content = {cache.position(), held_tokens(cache)};
  if (data.reach.keep > 0) content.dropped = data.tokens - content.tokens;
  content.keys.resize(data.prepared->cached_heads * content.tokens * shape.key_dim);
  content.values.resize(data.prepared->cached_heads * content.tokens * shape.value_dim);
  const ChannelOffsets offsets(data.prepared->scores.head_shape());
  for_each_cached_row(data, offsets, content, [](float* to, const CachedRow& row) {
    if (row.scale == nullptr) {
      const float* floats = static_cast<const float*>(row.numbers) + row.first;
      for (const Index offset : row.offsets) *to++ = floats[offset];
    } else {
      const auto* codes = static_cast<const cpu::NarrowCode*>(row.numbers) + row.first;
      for (const Index offset : row.offsets) *to++ = *row.scale * codes[offset];
    }
  });
  return content;
}

void import_cache(Cache& cache, const CacheContent& content) {
  CacheData& data = *CacheData::of(&cache);
  const Shape& shape = data.prepared->spec().shape;
  std::vector<cpu::NarrowCode> codes(std::max(shape.key_dim, shape.value_dim));
  const ChannelOffsets offsets(data.prepared->scores.head_shape());
  cache.reserve(content.tokens);
  cache.reset(content.position - content.tokens - content.dropped);
  data.tokens = content.tokens + content.dropped;
  for_each_cached_row(data, offsets, content, [&](const float* from, const CachedRow& row) {
    const auto put = [&]<class Number>(const Number* numbers) {
      Number* to = static_cast<Number*>(row.numbers) + row.first;
      for (const Index offset : row.offsets) to[offset] = *numbers++;
    };
    if (row.scale == nullptr) return put(from);
    *row.scale = cpu::round_to_codes(from, std::ssize(row.offsets), codes.data());
    put(codes.data());
  });
}

}  // namespace retain::detail
