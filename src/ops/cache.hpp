#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/memory.hpp"
#include "ops/attention_plan.hpp"

namespace retain::detail {

/// The inside of a Cache: a ring of tiles, which with the causal mask never comes round.
struct CacheData : Placeable {
  CacheData(std::shared_ptr<const AttentionPlan> of_plan, std::uint64_t position)
      : plan(std::move(of_plan)), start(position) {}

  std::shared_ptr<const AttentionPlan> plan;
  std::uint64_t start;  ///< The position of the first token.
  Index tokens = 0;     ///< Since then.
  Index capacity = 0;   ///< For the causal mask.
  Index most_undoable = 0;
  Index undoable = 0;
  AlignedFloats floats = {};  ///< [tiles][cached heads][slot], so that it grows at its end
  bool in_batch = false;      ///< A mark, for finding a cache that one batch names twice.

  /// Null if `cache` is null or has been moved from.
  static CacheData* of(Cache* cache) { return cache != nullptr ? cache->data_.get() : nullptr; }
  /// Throws Error if `cache` has been moved from.
  static const CacheData& of(const Cache& cache);

  /// The number that cpu::HeadCache gives to the next token.
  Index next() const { return static_cast<Index>(start % cpu::kTile) + tokens; }
  cpu::HeadCache head(Index cached_head);
  void advance(Index count);
};

/// What a cache means, on any machine: the tokens that later queries can see. The arrays are dense,
/// and their channels are in the caller's order.
struct CacheContent {
  std::uint64_t position = 0;      ///< Of the next token.
  Index tokens = 0;                ///< How many come before it.
  std::vector<float> keys = {};    ///< [cached heads, tokens, Dk], turned and not decayed
  std::vector<float> values = {};  ///< [cached heads, tokens, Dv]
};

/// How many earlier tokens the mask shows to the query at `position`, if there are that many.
Index visible_tokens(const AttentionPlan& plan, std::uint64_t position);
/// Leaves `cache` untouched. What could be undone is no part of the content.
CacheContent export_cache(const Cache& cache);
/// Of that content.
Index kept_tokens(const Cache& cache);
/// Makes `cache` go on from `content`, with the same bits and with nothing to undo. The arrays must
/// fit, and hold only visible tokens.
void import_cache(Cache& cache, const CacheContent& content);

/// What each token adds to a cache of this operator.
Index bytes_per_token(const Attention& op);

/// As Attention::run for the caches' own operator, but computes no output.
void append_keys(Context& context, std::span<const AttentionItem> batch);

}  // namespace retain::detail
