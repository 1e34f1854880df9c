// Checks a call, cuts it into groups of heads and spans of tokens, and hands those to the kernels.
#include "retain/attention.hpp"

#include <algorithm>
#include <bit>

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
/// With so many, threads end at about the same time.
constexpr Index kTasksPerThread = 8;
/// With fewer, joining the strands of two threads costs more than sharing them saves.
constexpr Index kLeastSharedKeys = 3 * cpu::kRunTiles * cpu::kTile / 2;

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

/// The caches of a batch are all narrow, or none is.
const cpu::AttentionKernels& kernels_for(const Workers& workers, const CacheData& cache) {
  return cache.is_narrow() ? cache.narrow_kernels(workers) : workers.kernels().attention;
}

/// The most queries in a span.
Index span_queries(const PreparedAttention& prepared) {
  return std::min(detail::kMostSpanQueries, cpu::kTile * prepared.group_heads);
}

/// Each thread has room for the sums of one such span, and after that the kernels' scratch.
void reserve_scratch(Workers& workers, const PreparedAttention& prepared) {
  const cpu::AttentionKernels& kernels = workers.kernels().attention;
  const cpu::HeadShape& shape = prepared.scores.head_shape();
  const Index queries = span_queries(prepared);
  workers.reserve_scratch(kernels.sums(shape, queries) + kernels.scratch(shape, queries));
}

/// A batch's tiles [first_tile, last_tile), counted from the first that each item touches. A lane
/// is one group of heads of one item.
class Step {
 public:
  Step(Workers& workers, const PreparedAttention& prepared, std::span<const AttentionItem> batch,
       Index first_tile, Index last_tile)
      : workers_(workers),
        kernels_(kernels_for(workers, *CacheData::of(batch.front().cache))),
        prepared_(prepared),
        batch_(batch),
        first_tile_(first_tile),
        last_tile_(last_tile),
        groups_(prepared.spec().shape.heads / prepared.group_heads),
        lanes_(std::ssize(batch) * groups_),
        sums_floats_(kernels_.sums(prepared.scores.head_shape(), span_queries(prepared))) {}

  void append(double work) const {
    const Index heads = prepared_.cached_heads;
    const Index lanes = std::ssize(batch_) * heads;
    const Index turns = std::min(last_tile_ - first_tile_, divide_up(2 * threads(), lanes));
    run(lanes * turns, work, [&](Index task, int thread) {
      const Lane lane = describe(task / turns * (groups_ / heads), thread);
      for_each_piece(lane, cpu::kTile, task % turns, turns,
                     [&](Index first, Index count) { kernels_.append(lane.group, first, count); });
    });
  }

  void attend(double work) const {
    if (!attend_by_strands(work)) attend_by_spans(work);
  }

 private:
  struct Lane {
    cpu::AttentionGroup group;
    Index first;  ///< The step has tokens [first, last) of the call, perhaps none.
    Index last;
  };

  Index threads() const { return workers_.threads(); }

  /// Through one type of task, which keeps the library small.
  template <class Task>
  void run(Index count, double work, const Task& task) const {
    run(count, work, &task, [](const void* erased, Index index, int thread) {
      (*static_cast<const Task*>(erased))(index, thread);
    });
  }
  void run(Index count, double work, const void* task,
           void (*call)(const void*, Index, int)) const {
    workers_.for_each(count, work, [&](Index index, int thread) { call(task, index, thread); });
  }

  Lane describe(Index lane, int thread) const {
    const AttentionItem& item = batch_[lane / groups_];
    const Index head = lane % groups_ * prepared_.group_heads;
    const CacheData& data = *CacheData::of(item.cache);
    const cpu::HeadCache cache =
        data.head(head / (prepared_.spec().shape.heads / prepared_.cached_heads));
    cpu::Head rows =
        detail::describe_rows(prepared_.scores, item.q, item.k, item.v, item.out, head);
    rows.position = item.cache->position();
    rows.scratch = workers_.scratch(thread).data() + sums_floats_;
    rows.shape.scale = 1;
    const Index falloff = head * rows.shape.pairs * cpu::kFalloffRow;
    const Index column = cache.next % cpu::kTile;
    return {{.rows = rows,
             .heads = prepared_.group_heads,
             .q_stride = item.q.strides.head * detail::size_of(item.q.dtype),
             .out_stride = item.out.strides.head * detail::size_of(item.out.dtype),
             .cache = cache,
             .falloff = prepared_.falloff.empty() ? nullptr : &prepared_.falloff[falloff],
             .scale = prepared_.scores.head_shape().scale,
             .slopes = prepared_.slopes.empty() ? nullptr : &prepared_.slopes[head],
             .reach = data.reach.tokens(),
             .period = data.reach.period(),
             .keep = data.reach.keep,
             .first_past_kept = cache.oldest + data.reach.keep + data.reach.tokens() + 1},
            std::max<Index>(0, first_tile_ * cpu::kTile - column),
            std::min(rows.tokens, last_tile_ * cpu::kTile - column)};
  }

  /// Cuts a lane's tokens at the multiples of `size` on the grid, and calls `take(first, count)` on
  /// one turn's pieces. The last come first, since they cost most.
  template <class Take>
  static void for_each_piece(const Lane& lane, Index size, Index turn, Index turns,
                             const Take& take) {
    if (lane.first >= lane.last) return;
    const Index next = lane.group.cache.next;
    for (Index end = detail::round_up(next + lane.last, size) - next - turn * size;
         end > lane.first; end -= turns * size) {
      const Index first = std::max(lane.first, end - size);
      take(first, std::min(end, lane.last) - first);
    }
  }

  /// Where tokens [first, last) must be cut for the sake of kept ones, or else `last`.
  static Index kept_cut(const cpu::AttentionGroup& group, Index first, Index last) {
    const Index past = group.first_past_kept - group.cache.next;
    return group.keep > 0 && first < past ? std::min(past, last) : last;
  }

  bool is_one_span(const Lane& lane) const {
    const auto& [group, first, last] = lane;
    const Index room =
        cpu::kTile - (prepared_.falloff.empty() ? 0 : (group.cache.next + first) % cpu::kTile);
    return last - first <= room && (last - first) * group.heads <= span_queries(prepared_) &&
           kept_cut(group, first, last) == last;
  }

  void attend_by_spans(double work) const {
    const auto tokens = static_cast<std::uint64_t>(span_queries(prepared_) / prepared_.group_heads);
    const auto size = static_cast<Index>(std::bit_floor(tokens));
    Index most_tokens = 1;
    for (const AttentionItem& item : batch_)
      most_tokens = std::max(most_tokens, item.q.extents.tokens);
    const Index turns =
        std::min(divide_up(most_tokens, size), divide_up(kTasksPerThread * threads(), lanes_));
    run(lanes_ * turns, work, [&](Index task, int thread) {
      const Lane lane = describe(task / turns, thread);
      const auto take = [&](Index first, Index count) {
        for (const Index last = first + count; first < last; first += count) {
          count = kept_cut(lane.group, first, last) - first;
          const cpu::QuerySpan span = {first, count, workers_.scratch(thread).data()};
          kernels_.attend(lane.group, span, 0, 1);
          kernels_.finish(lane.group, span);
        }
      };
      if (!is_one_span(lane)) return for_each_piece(lane, size, task % turns, turns, take);
      if (task % turns == 0) take(lane.first, lane.last - lane.first);
    });
  }

  /// If a few short lanes would leave threads idle, shares out their keys. Returns whether it did.
  bool attend_by_strands(double work) const {
    Index parts = 1;
    while (parts < cpu::kStrands && lanes_ * parts % threads() != 0) parts *= 2;
    if (parts == 1 || lanes_ > kTasksPerThread * threads()) return false;
    Index tokens = 0;
    Index keys = 0;
    for (Index index = 0; index < lanes_; index += groups_) {
      const Lane lane = describe(index, 0);
      if (!is_one_span(lane)) return false;
      tokens = std::max(tokens, lane.last - lane.first);
      keys = std::max(keys, std::min(lane.group.cache.next, lane.group.reach));
    }
    // The sums of all lanes must last until they are finished.
    const Index floats =
        kernels_.sums(prepared_.scores.head_shape(), tokens * prepared_.group_heads);
    if (keys < kLeastSharedKeys || divide_up(lanes_, threads()) * floats > sums_floats_)
      return false;

    const auto span_of = [&](const Lane& lane, Index index) {
      float* sums = workers_.scratch(static_cast<int>(index % threads())).data();
      return cpu::QuerySpan{lane.first, lane.last - lane.first, sums + index / threads() * floats};
    };
    run(lanes_ * parts, work, [&](Index task, int thread) {
      const Lane lane = describe(task / parts, thread);
      if (lane.first >= lane.last) return;
      kernels_.attend(lane.group, span_of(lane, task / parts), task % parts, parts);
    });
    run(lanes_, static_cast<double>(lanes_ * floats), [&](Index index, int thread) {
      const Lane lane = describe(index, thread);
      if (lane.first < lane.last) kernels_.finish(lane.group, span_of(lane, index));
    });
    return true;
  }

  Workers& workers_;
  const cpu::AttentionKernels& kernels_;
  const PreparedAttention& prepared_;
  std::span<const AttentionItem> batch_;
  Index first_tile_;
  Index last_tile_;
  Index groups_;
  Index lanes_;
  Index sums_floats_;
};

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
  const Shape& shape = prepared.spec().shape;
  tiles_per_step = std::min(tiles_per_step, tiles);
  for (Index first = 0; first < tiles; first += tiles_per_step) {
    const double channels = static_cast<double>(shape.key_dim + shape.value_dim) *
                            static_cast<double>(tiles_per_step) / static_cast<double>(tiles);
    const Step step(workers, prepared, batch, first, first + tiles_per_step);
    step.append(kAppendWork * tokens * channels * static_cast<double>(prepared.cached_heads));
    if (attends) step.attend(scores * channels * static_cast<double>(shape.heads));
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
