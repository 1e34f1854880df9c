#pragma once

#include <cstdint>
#include <memory>
#include <utility>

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

  /// The number that cpu::HeadCache gives to the next token.
  Index next() const { return static_cast<Index>(start % cpu::kTile) + tokens; }
  cpu::HeadCache head(Index cached_head);
  void advance(Index count);
};

/// As Attention::run for the caches' own operator, but computes no output.
void append_keys(Context& context, std::span<const AttentionItem> batch);

}  // namespace retain::detail
