#pragma once

#include "cpu/attention.hpp"
#include "ops/plan.hpp"
#include "retain/attention.hpp"

namespace retain::detail {

/// Most tokens in a block, a window or a cache. Far more than memory holds, and no sum overflows.
constexpr Index kMostCachedTokens = Index{1} << 40;

/// Throws Error unless `options` are valid for that many heads.
void validate(const AttentionOptions& options, Index heads);

/// For a resolved spec. Keys are cached rotated, so heads share them only if they also share θ:
/// this is kv_heads if all do, and otherwise H.
Index count_cached_heads(const Spec& spec);

/// A validated attention operator, and its tables as the kernels read them. Immutable.
struct AttentionPlan {
  AttentionPlan(const Spec& spec, AttentionOptions chosen);

  const Spec& spec() const { return scores.spec(); }
  bool is_causal() const { return options.mask == Mask::causal; }
  /// Whether a cache of one means the same to the other.
  bool shares_caches_with(const AttentionPlan& other) const {
    return this == &other || (spec() == other.spec() && options == other.options);
  }

  Plan scores;
  AttentionOptions options;
  Index cached_heads;
  Index reach = kMostCachedTokens;  ///< With `period`, the mask as cpu::AttentionHead has it.
  Index period = 1;
  AlignedFloats falloff;  ///< One cpu::AttentionHead::falloff after another.
};

}  // namespace retain::detail
