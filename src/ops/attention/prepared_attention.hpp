#pragma once

#include "cpu/attention/attention.hpp"
#include "ops/prepared_spec.hpp"
#include "retain/attention.hpp"

namespace retain::detail {

/// Most tokens in a block, a window or a cache. Far more than memory holds, and no sum overflows.
constexpr Index kMostCachedTokens = Index{1} << 40;

/// Most queries that go through a cache together: a token and eight guesses, for ten heads.
constexpr Index kMostSpanQueries = 96;
constexpr Index kMostGroupHeads = 10;

/// Throws Error unless `count` is from 0 to that.
void require_count(const char* name, Index count);
/// Throws Error unless `options` are valid for that many heads.
void validate(const AttentionOptions& options, Index heads);

/// For a resolved spec. Keys are cached rotated, so heads share them only if they also share θ:
/// this is kv_heads if all do, and otherwise H.
Index count_cached_heads(const Spec& spec);

/// Which keys a query sees, as in AttentionOptions.
struct Reach {
  Mask mask = Mask::causal;
  Index block = 0;
  Index keep = 0;

  static Reach of(const AttentionOptions& options) {
    return {options.mask, options.block, options.keep};
  }
  AttentionOptions options() const { return {.mask = mask, .block = block, .keep = keep}; }

  // As cpu::AttentionGroup has them.
  Index tokens() const {
    if (mask == Mask::causal) return kMostCachedTokens;
    return mask == Mask::window ? block - 1 : block;
  }
  Index period() const { return mask == Mask::blockwise ? block : 1; }

  /// How many earlier tokens the query at `position` sees, if there are that many.
  Index visible(std::uint64_t position) const {
    return keep + tokens() + static_cast<Index>(position % period());
  }

  bool operator==(const Reach&) const = default;
};

/// A validated attention operator, and its tables as the kernels read them. Immutable.
struct PreparedAttention {
  PreparedAttention(const Spec& spec, AttentionOptions chosen);

  const Spec& spec() const { return scores.spec(); }
  /// Whether a cache of one means the same to the other.
  bool shares_caches_with(const PreparedAttention& other) const {
    return this == &other || (spec() == other.spec() && options == other.options);
  }

  PreparedSpec scores;
  AttentionOptions options;
  Index cached_heads;
  Index group_heads;      ///< Each run of so many is a cpu::AttentionGroup.
  AlignedFloats falloff;  ///< That of one head after another, or empty if none decays.
  AlignedFloats slopes;   ///< [H], or empty
};

}  // namespace retain::detail
