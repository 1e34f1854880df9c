#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "base/memory.hpp"
#include "ops/attention/places.hpp"
#include "ops/attention/prepared_attention.hpp"

namespace retain::detail {

class Workers;

/// The kernels for caches in 16 bits. Only their maker names them, so that only a model links them.
const cpu::AttentionKernels& narrow_attention_kernels(const Workers& workers);
using NarrowKernels = decltype(&narrow_attention_kernels);

/// All of a cache but its keys and values.
struct CacheLedger {
  std::shared_ptr<const PreparedAttention> prepared;
  Reach reach;          ///< The operator's, unless a stream has chosen another.
  std::uint64_t start;  ///< The position of the first token.
  Index tokens = 0;     ///< Since then.
  Index capacity = 0;   ///< Until it is full.
  bool is_full = false;
  Index most_undoable = 0;
  Index undoable = 0;
  NarrowKernels narrow_kernels = nullptr;  ///< If keys and values are rounded to 16 bits.

  bool is_narrow() const { return narrow_kernels != nullptr; }
};

/// The inside of a Cache: the tiles of the kept tokens, and then a ring. Until that has its full
/// size, which with the causal mask is never, it does not come round, and can grow at its end.
struct CacheData : CacheLedger, Placeable {
  explicit CacheData(const CacheLedger& ledger);

  TilePlaces places;
  bool in_batch = false;  ///< A mark, for finding a cache that one batch names twice.

  /// A cache of `op` with a mask of its own, which must be valid. If that of `op` is causal, it has
  /// no room until Cache::reserve makes some, but needs no more once its own window fits.
  static Cache make(const Attention& op, const Reach& reach, Index undo,
                    NarrowKernels narrow_kernels);
  /// Null if `cache` is null or has been moved from.
  static CacheData* of(Cache* cache) { return cache != nullptr ? cache->data_.get() : nullptr; }
  /// Throws Error if `cache` has been moved from.
  static const CacheData& of(const Cache& cache);

  /// The number that cpu::HeadCache gives to the next token.
  Index next() const { return static_cast<Index>(start % cpu::kTile) + tokens; }
  bool has_room(Index count) const { return is_full || count <= capacity - tokens; }
  /// How many tiles of the next `count` tokens can go in before the first of them looks back.
  Index tiles_at_once(Index count) const;
  cpu::HeadCache head(Index cached_head) const;
  void advance(Index count);
};

/// What a cache means, on any machine: the tokens that later queries can see. The arrays are dense,
/// and their channels are in the caller's order.
struct CacheContent {
  std::uint64_t position = 0;      ///< Of the next token.
  Index tokens = 0;                ///< In the arrays: the kept ones, and then the last.
  Index dropped = 0;               ///< Between those two. 0 if none are kept.
  std::vector<float> keys = {};    ///< [cached heads, tokens, Dk], turned and not decayed
  std::vector<float> values = {};  ///< [cached heads, tokens, Dv]
};

/// Gives a full cache with no tokens at least the size of another of its operator.
void match_size(Cache& cache, const Cache& other);

/// Makes an empty cache, which has room, hold the first `tokens` of another of its mask. That must
/// have started at position 0, and still see all that it has had.
void copy_first_tokens(Cache& cache, const Cache& other, Index tokens);

/// Leaves `cache` untouched. What could be undone is no part of the content.
CacheContent export_cache(const Cache& cache);
/// Of that content.
Index held_tokens(const Cache& cache);
/// Makes `cache` go on from `content`, with the same bits and with nothing to undo. The arrays must
/// fit, and hold only visible tokens. A narrow cache rounds them, which leaves its own as they
/// were.
void import_cache(Cache& cache, const CacheContent& content);

/// What each token adds to a cache of this operator.
Index bytes_per_token(const Attention& op, bool is_narrow);

/// As Attention::run for the caches' own operator, but computes no output.
void append_keys(Context& context, std::span<const AttentionItem> batch);

}  // namespace retain::detail
