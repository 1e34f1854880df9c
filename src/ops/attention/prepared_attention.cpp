#include "ops/attention/prepared_attention.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "base/fail.hpp"
#include "ops/spec.hpp"

namespace retain {
namespace detail {
namespace {

AlignedFloats make_falloff(const Spec& spec) {
  if (std::ranges::all_of(spec.log_decay, [](double entry) { return entry == 0; })) return {};
  AlignedFloats falloff(spec.log_decay.size() * cpu::kFalloffRow);
  for (Index pair = 0; pair < std::ssize(spec.log_decay); ++pair) {
    for (Index n = 0; n < cpu::kTile; ++n) {
      falloff[pair * cpu::kFalloffRow + n] =
          static_cast<float>(std::exp(log_power(spec.log_decay[pair], cpu::kTile - 1 - n)));
    }
  }
  return falloff;
}

Index count_group_heads(const Spec& spec, Index cached_heads) {
  const Index pairs = spec.shape.key_dim / 2;
  const Index sharing = spec.shape.heads / cached_heads;
  for (Index i = 0; i < std::ssize(spec.log_decay); ++i) {
    if (spec.log_decay[i] != spec.log_decay[i - i / pairs % sharing * pairs]) return 1;
  }
  Index heads = std::min(sharing, kMostGroupHeads);
  while (sharing % heads != 0) --heads;
  return heads;
}

}  // namespace

Index count_cached_heads(const Spec& spec) {
  const Index pairs = spec.shape.key_dim / 2;
  const Index group = spec.shape.heads / *spec.shape.kv_heads;
  for (Index head = 0; head < spec.shape.heads; ++head) {
    const Angle* own = &spec.theta[head * pairs];
    if (!std::equal(own, own + pairs, own - head % group * pairs)) return spec.shape.heads;
  }
  return *spec.shape.kv_heads;
}

void require_count(const char* name, Index count) {
  require(count >= 0 && count <= kMostCachedTokens, name, " must be from 0 to ", kMostCachedTokens,
          ", not ", count);
}

void validate(const AttentionOptions& options, Index heads) {
  if (options.mask == Mask::causal) {
    require(options.block == 0, "block is ", options.block,
            ", but the causal mask has no block or window");
  } else {
    require(options.mask == Mask::window || options.mask == Mask::blockwise,
            "mask must be causal, window or blockwise");
    require(options.block >= 1 && options.block <= kMostCachedTokens, "block, the size of the ",
            options.mask == Mask::window ? "window" : "blocks", ", must be from 1 to ",
            kMostCachedTokens, ", not ", options.block);
  }
  require_count("keep", options.keep);
  require(options.keep == 0 || options.mask == Mask::window, "keep is ", options.keep,
          ", but only a window has kept tokens");
  const std::vector<double>& slopes = options.alibi_slopes;
  require(slopes.empty() || std::ssize(slopes) == heads, "alibi_slopes has ", slopes.size(),
          " entries, but there are ", heads, " heads");
  for (const double slope : slopes) {
    require(std::abs(slope) <= std::numeric_limits<float>::max(),
            "alibi_slopes must be finite in float32, not ", slope);
  }
}

PreparedAttention::PreparedAttention(const Spec& spec, AttentionOptions chosen)
    : scores(spec),
      options(std::move(chosen)),
      cached_heads(count_cached_heads(scores.spec())),
      group_heads(count_group_heads(scores.spec(), cached_heads)),
      falloff(make_falloff(scores.spec())),
      slopes(options.alibi_slopes.size()) {
  validate(options, spec.shape.heads);
  require(spec.gate == Gate::none && !spec.delta_rule && !scores.spec().shape.qk_heads,
          "attention: a gate, the delta rule and qk_heads are for retention only");
  for (Index head = 0; head < std::ssize(slopes); ++head) {
    slopes[head] = static_cast<float>(options.alibi_slopes[head]);
  }
}

}  // namespace detail

std::vector<double> alibi_slopes(Index heads) {
  detail::require(heads >= 1 && heads <= detail::kMostHeads, "heads must be from 1 to ",
                  detail::kMostHeads, ", not ", heads);
  const auto whole = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  std::vector<double> slopes(heads);
  for (Index head = 0; head < heads; ++head) {
    // The heads past a power of two take every other slope of the next power.
    const Index step = head < whole ? 2 * (head + 1) : 2 * (head - whole) + 1;
    slopes[head] = std::exp2(-4.0 * static_cast<double>(step) / static_cast<double>(whole));
  }
  return slopes;
}

}  // namespace retain
