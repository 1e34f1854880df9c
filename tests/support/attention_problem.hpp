#pragma once

#include <algorithm>

#include "ops/attention/cache.hpp"
#include "reference/attention.hpp"
#include "support/problem.hpp"

namespace retain::test {

/// A Problem's inputs, for attention.
struct AttentionProblem : Problem {
  AttentionProblem(const Spec& spec, const AttentionOptions& options, Index token_count,
                   std::uint64_t seed = 1)
      : Problem(spec, token_count, seed), attention(spec, options) {}

  Cache empty_cache(Index undo = 0) const { return empty_cache(undo, tokens); }
  Cache empty_cache(Index undo, Index capacity) const {
    if (!is_narrow)
      return Cache(attention, {.position = position, .capacity = capacity, .undo = undo});
    Cache cache = detail::CacheData::make(attention, detail::Reach::of(attention.options()), undo,
                                          detail::narrow_attention_kernels);
    cache.reserve(capacity);
    cache.reset(position);
    return cache;
  }

  /// Tokens [first, first + count) as a batch item.
  AttentionItem part(Cache& cache, Floats& output, Index first, Index count) const {
    const auto slice = [&](auto* data, Index heads, Index channels) {
      return BasicView<
                 std::conditional_t<std::is_same_v<decltype(data), float*>, void, const void>>(
                 data, {heads, tokens, channels})
          .slice(first, count);
    };
    return {&cache, slice(q.data(), shape().heads, shape().key_dim),
            slice(k.data(), *shape().kv_heads, shape().key_dim),
            slice(v.data(), *shape().kv_heads, shape().value_dim),
            slice(output.data(), shape().heads, shape().value_dim)};
  }

  void attend(Context& context, Cache& cache, Floats& output, Index first, Index count) const {
    const AttentionItem call = part(cache, output, first, count);
    attention.run(context, cache, call.q, call.k, call.v, call.out);
  }

  /// All tokens, in calls whose lengths go round `pieces`, or in one call.
  Floats attend(Context& context, const std::vector<Index>& pieces = {}) const {
    Cache cache = empty_cache();
    Floats output = blank_output();
    for (Index first = 0, call = 0; first < tokens; ++call) {
      const Index count =
          pieces.empty() ? tokens : std::min(pieces[call % pieces.size()], tokens - first);
      attend(context, cache, output, first, count);
      first += count;
    }
    return output;
  }

  std::vector<double> true_attention() const {
    Cache unused_cache(attention);
    Floats unused_output;
    const AttentionItem all = part(unused_cache, unused_output, 0, tokens);
    return reference::attention(attention.spec(), attention.options(),
                                {all.q, all.k, all.v, position})
        .output;
  }

  Attention attention;
  bool is_narrow = false;  ///< Whether its caches hold 16 bits, as a quantised model's do.
};

}  // namespace retain::test
