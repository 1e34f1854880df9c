// Checks a call, cuts it into heads and tiles, and hands those to the kernels.
#include "retain/attention.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ops/attention/cache.hpp"
#include "ops/views.hpp"
#include "ops/workers.hpp"

namespace retain {

using detail::CacheData;
using detail::divide_up;
using detail::PreparedAttention;
using detail::require;
using detail::Workers;

namespace {

/// What putting one number into the cache costs, in multiply-adds.
constexpr double kAppendWork = 16;

void validate(const PreparedAttention& prepared, const AttentionItem& item) {
  const CacheData* cache = CacheData::of(item.cache);
  require(cache != nullptr, "attention: the cache is null or has been moved from");
  require(prepared.shares_caches_with(*cache->prepared),
          "attention: the cache belongs to an operator with another spec or other options");
  detail::validate_views("attention", prepared.spec().shape, item.q, item.k, item.v, item.out);
  require(cache->has_room(item.q.extents.tokens), "attention: the cache holds ", cache->tokens,
          " tokens of its capacity of ", cache->capacity, ", and has no room for ",
          item.q.extents.tokens, " more; reserve more, or use a window or blocks");
}

/// How many tiles of the grid an item's tokens touch.
Index tiles_of(const AttentionItem& item) {
  const Index tokens = item.q.extents.tokens;
  const Index offset = CacheData::of(item.cache)->next() % cpu::kTile;
  return tokens == 0 ? 0 : divide_up(offset + tokens, cpu::kTile);
}

cpu::AttentionHead describe_head(const PreparedAttention& prepared, const AttentionItem& item,
                                 Index head, float* scratch) {
  const Shape& shape = prepared.spec().shape;
  const std::vector<double>& slopes = prepared.options.alibi_slopes;
  cpu::Head rows = detail::describe_rows(prepared.scores, item.q, item.k, item.v, item.out, head);
  rows.position = item.cache->position();
  rows.scratch = scratch;
  rows.shape.scale = 1;
  CacheData& cache = *CacheData::of(item.cache);
  return {.rows = rows,
          .cache = cache.head(head / (shape.heads / prepared.cached_heads)),
          .falloff = &prepared.falloff[head * rows.shape.pairs * cpu::kFalloffRow],
          .scale = prepared.scores.head_shape().scale,
          .slope = slopes.empty() ? 0 : static_cast<float>(slopes[head]),
          .reach = cache.reach.tokens(),
          .period = cache.reach.period(),
          .keep = cache.reach.keep};
}

/// A batch's tiles [first_tile, last_tile), counted from the first that each item touches.
struct Step {
  Workers& workers;
  const PreparedAttention& prepared;
  std::span<const AttentionItem> batch;
  Index first_tile;
  Index last_tile;

  /// Runs `kernel` on those tiles, for `heads` heads that are evenly spaced among all.
  void run(void (*kernel)(const cpu::AttentionHead&, Index, Index), Index heads,
           double work) const {
    const Index lanes = std::ssize(batch) * heads;
    // With few heads, threads also share the tiles of each, taking turns as later ones cost more.
    const Index parts =
        std::min(last_tile - first_tile, divide_up(2 * workers.threads() - 1, lanes));
    workers.for_each(lanes * parts, work, [&](Index task, int thread) {
      const AttentionItem& item = batch[task / parts / heads];
      const Index last = std::min(last_tile, tiles_of(item));
      if (first_tile >= last) return;
      const Index head = task / parts % heads * (prepared.spec().shape.heads / heads);
      const cpu::AttentionHead described =
          describe_head(prepared, item, head, workers.scratch(thread).data());
      for (Index tile = first_tile + task % parts; tile < last; tile += parts) {
        const Index start = tile * cpu::kTile - described.cache.next % cpu::kTile;
        const Index first = std::max<Index>(0, start);
        kernel(described, first, std::min(start + cpu::kTile, described.rows.tokens) - first);
      }
    });
  }
};

void reserve_scratch(Workers& workers, const PreparedAttention& prepared) {
  workers.reserve_scratch(workers.kernels().attention.scratch(prepared.scores.head_shape()));
}

void advance(Context& context, const PreparedAttention& prepared,
             std::span<const AttentionItem> batch, bool attends) {
  Index tiles = 0;
  Index tiles_per_step = detail::kMostCachedTokens;
  double tokens = 0;
  double scores = 0;
  for (const AttentionItem& item : batch) {
    validate(prepared, item);
    const Index count = item.q.extents.tokens;
    const CacheData& cache = *CacheData::of(item.cache);
    const Index keys = std::min(cache.tokens + count, cache.reach.visible(0));
    if (count > 0) tiles_per_step = std::min(tiles_per_step, cache.tiles_at_once(count));
    tiles = std::max(tiles, tiles_of(item));
    tokens += static_cast<double>(count);
    scores += static_cast<double>(count + 1) * static_cast<double>(keys + cpu::kTile);
  }
  require(detail::are_distinct(batch, [](const auto& item) { return CacheData::of(item.cache); }),
          "attention: a batch names the same cache twice");

  Workers& workers = Workers::of(context);
  reserve_scratch(workers, prepared);
  const cpu::AttentionKernels& kernels = workers.kernels().attention;
  const Shape& shape = prepared.spec().shape;
  tiles_per_step = std::min(tiles_per_step, tiles);
  for (Index first = 0; first < tiles; first += tiles_per_step) {
    const double channels = static_cast<double>(shape.key_dim + shape.value_dim) *
                            static_cast<double>(tiles_per_step) / static_cast<double>(tiles);
    const Step step = {workers, prepared, batch, first, first + tiles_per_step};
    step.run(kernels.append, prepared.cached_heads,
             kAppendWork * tokens * channels * static_cast<double>(prepared.cached_heads));
    if (!attends) continue;
    step.run(kernels.attend, shape.heads, scores * channels * static_cast<double>(shape.heads));
  }
  for (const AttentionItem& item : batch) CacheData::of(item.cache)->advance(item.q.extents.tokens);
}

}  // namespace

Attention::Attention(const Spec& spec, const AttentionOptions& options)
    : prepared_(std::make_shared<const PreparedAttention>(spec, options)) {}

const Spec& Attention::spec() const { return prepared_->spec(); }
const AttentionOptions& Attention::options() const { return prepared_->options; }

void Attention::reserve(Context& context) const {
  reserve_scratch(Workers::of(context), *prepared_);
}

void Attention::run(Context& context, Cache& cache, const View& q, const View& k, const View& v,
                    const MutableView& out) const {
  const AttentionItem item = {&cache, q, k, v, out};
  run(context, {&item, 1});
}

void Attention::run(Context& context, std::span<const AttentionItem> batch) const {
  advance(context, *prepared_, batch, true);
}

void detail::append_keys(Context& context, std::span<const AttentionItem> batch) {
  if (!batch.empty()) advance(context, *CacheData::of(batch[0].cache)->prepared, batch, false);
}

}  // namespace retain
