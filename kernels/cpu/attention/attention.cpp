// Softmax attention, for the queries of some tokens and heads against one tile of keys after
// another. Between tiles, λ^(m−n) is split at the last token before the queries' tile, so no power
// is negative. A query's arithmetic depends on its position alone, and not on which other queries
// share the call.
//
// Once a window has left the kept tokens behind, a query takes those in first, turned and decayed
// as if it stood at the last position that saw every key.
#include "cpu/attention/attention.hpp"

#include "cpu/attention/softmax.hpp"
#include "cpu/attention/steps.hpp"
#include "cpu/attention/tile_product.hpp"
#include "cpu/common/decay.hpp"
#include "cpu/common/rows.hpp"
#include "cpu/entry.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// For more queries than this, codes are widened once, and not at each use.
constexpr Index kMostQueriesOnCodes = 36;

using MultiplyCodes = void (*)(const TileProduct& product, const NarrowCode* right);

/// Where tokens look back from, in the cache's numbers, and which keys they see from there.
struct Stand {
  Index first;
  Index pace;   ///< From one token to the next: 1, or 0 towards the kept tokens.
  Index reach;  ///< As in AttentionGroup.
  Index end;    ///< No key from here on is seen.

  Index of(Index token) const { return first + token * pace; }
};

/// A tile of the cache, as the span's queries come to it.
struct Visit {
  Index tile;
  Index tokens;  ///< The first of the span, since later ones may not see as far back.
  CacheSlot slot;
  const void* next_keys;  ///< Only for prefetching.
  Strand strand;
};

class Lookback {
 public:
  HWY_NOINLINE Lookback(const AttentionGroup& group, const QuerySpan& span, Carver&& memory)
      : group_(group),
        shape_(group.rows.shape),
        span_(span),
        queries_(span.count * group.heads),
        query_floats_(2 * shape_.padded_pairs),
        mover_(shape_, memory),
        factor_(memory.take(shape_.padded_pairs)),
        planar_(memory.take(queries_ * query_floats_)),
        decayed_queries_(memory.take(queries_ * query_floats_)),
        widened_(memory.take(kTile * (query_floats_ > shape_.padded_value_dim
                                          ? query_floats_
                                          : shape_.padded_value_dim))),
        scores_(memory.take(queries_ * kTile)),
        rescales_(memory.take(divide_up(queries_, kPanel) * kPanel)),
        scratch_size_(memory.used()) {}

  Index scratch_size() const { return scratch_size_; }

  HWY_NOINLINE void attend(Index part, Index parts, MultiplyCodes with_codes) {
    with_codes_ = with_codes;
    part_ = part;
    parts_ = parts;
    for (Index index = part; index < kStrands; index += parts) {
      const Strand strand(shape_, queries_, span_.sums, index);
      __builtin_memset(strand.outputs, 0, Strand::floats(shape_, queries_) * sizeof(float));
      for (Index i = 0; i < queries_; i += kLanes) store(splat(-__FLT_MAX__), strand.maxima + i);
    }
    const Index number = group_.cache.next + span_.first;
    const Index past = group_.first_past_kept;
    const Index keep = group_.keep;
    if (keep > 0 && number >= past) {
      look_back({.first = past - 1, .pace = 0, .reach = past, .end = group_.cache.oldest + keep});
    }
    const Index reach = group_.reach + (number < past ? keep : 0);
    look_back({.first = number, .pace = 1, .reach = reach, .end = number + span_.count});
  }

 private:
  HWY_NOINLINE void look_back(const Stand& stand) {
    turn_queries(stand);
    const Index end = divide_up(stand.end, kTile);
    Index tokens = 0;
    for (Index tile = first_in_part(oldest_[0] / kTile), next = 0; tile < end; tile = next) {
      next = first_in_part(tile + 1);
      while (tokens < span_.count && oldest_[tokens] < (tile + 1) * kTile) ++tokens;
      const Visit visit = {tile, tokens, slot_of(group_.cache, shape_, tile),
                           slot_of(group_.cache, shape_, next < end ? next : tile).keys,
                           Strand(shape_, queries_, span_.sums, strand_of(tile))};
      for (Index i = 0; group_.cache.is_narrow && i < 2 * kTile; i += kPanel) {
        __builtin_prefetch(visit.slot.key_scales + i);
      }
      if (group_.falloff != nullptr && tile == stand.first / kTile) {
        score_own_tile(visit);
      } else {
        score(visit);
      }
      turn_scores_into_weights(visit);
      add_values(visit);
    }
  }

  Index strand_of(Index tile) const {
    const std::uint64_t position = group_.rows.position - group_.cache.next + tile * kTile;
    return static_cast<Index>(position / (kRunTiles * kTile) % kStrands);
  }

  Index first_in_part(Index tile) const {
    while ((strand_of(tile) & (parts_ - 1)) != part_) ++tile;
    return tile;
  }

  /// factor_ = λ^exponent
  HWY_NOINLINE void raise(Index exponent) {
    const Vec times = splat(static_cast<float>(exponent));
    const float* log_decay = group_.rows.tables.log_decay;
    for (Index i = 0; i < shape_.pairs; i += kLanes) {
      const bool decays = group_.falloff != nullptr;
      store(decays ? exp_negative(times * load(log_decay + i)) : splat(1), factor_ + i);
    }
  }

  void turn_queries(const Stand& stand) {
    stand_ = stand;
    Head head = group_.rows;
    for (Index t = 0, row = 0; t < span_.count; ++t) {
      const Index token = span_.first + t;
      const Index number = stand.of(t);
      head.position = group_.rows.position - (group_.cache.next + token - number);
      raise(number % kTile + 1);
      for (Index h = 0; h < group_.heads; ++h, row += query_floats_) {
        head.q.data = group_.rows.q.data + h * group_.q_stride;
        mover_.load_rotated(head, head.q, token, 1, planar_ + row);
        decay_row(shape_, planar_ + row, factor_, decayed_queries_ + row);
      }
      const auto into_block = static_cast<Index>((group_.rows.position + token) % group_.period);
      oldest_[t] = number - min(stand.reach + into_block, number - group_.cache.oldest);
    }
  }

  /// Empty if the token comes before the tile.
  Range visible(Index token, Index tile) const {
    const Index oldest = oldest_[token] - tile * kTile;
    const Index end = min(stand_.of(token) + 1, stand_.end) - tile * kTile;
    return {oldest > 0 ? oldest : 0, end > 0 ? min(kTile, end) : 0};
  }

  Index number_bytes() const { return group_.cache.is_narrow ? sizeof(NarrowCode) : sizeof(float); }

  /// A slot's keys or values as float32, though without their scales.
  HWY_NOINLINE float* as_floats(void* numbers, Index channels) const {
    if (!group_.cache.is_narrow) return static_cast<float*>(numbers);
    const auto* codes = static_cast<const NarrowCode*>(numbers);
    float* widened = widened_;
    for (Index i = 0; i < channels * kTile; i += kLanes) store(load(codes + i), widened + i);
    return widened;
  }

  /// With a slot's keys or values, from row `first` on.
  void multiply(const TileProduct& product, void* numbers, Index channels, Index first) const {
    if (group_.cache.is_narrow && product.rows <= kMostQueriesOnCodes) {
      return with_codes_(product,
                         static_cast<const NarrowCode*>(numbers) + first * product.right_stride);
    }
    multiply_tile(product, as_floats(numbers, channels) + first * product.right_stride);
  }

  void score(const Visit& visit) {
    const Index key_dim = 2 * shape_.pairs;
    const Index seen = visible(visit.tokens - 1, visit.tile).last;
    const TileProduct product = {.rows = visit.tokens * group_.heads,
                                 .depth = key_dim,
                                 .columns = seen > kTile / 2 ? kTile : kTile / 2,
                                 .left = decayed_queries_,
                                 .left_stride = query_floats_,
                                 .right_stride = kTile,
                                 .sums = scores_,
                                 .sums_stride = kTile,
                                 .rescales = nullptr,
                                 .upcoming = visit.slot.values,
                                 .upcoming_number_bytes = number_bytes()};
    if (group_.falloff == nullptr) return multiply(product, visit.slot.keys, key_dim, 0);
    multiply_tile(product, decay_keys(visit));
  }

  /// To the last token before the queries' tile.
  HWY_NOINLINE const float* decay_keys(const Visit& visit) {
    const Index pairs = shape_.pairs;
    const float* keys = as_floats(visit.slot.keys, 2 * pairs);
    const float* falloff = group_.falloff;
    float* decayed = widened_;
    raise((stand_.first / kTile - 1 - visit.tile) * kTile);
    for (Index i = 0; i < pairs; ++i) {
      const Vec far = splat(factor_[i]);
      for (Index c = 0; c < kTile; c += kLanes) {
        const Vec factor = far * load(falloff + i * kFalloffRow + c);
        const Index a = i * kTile + c;
        const Index b = a + pairs * kTile;
        store(factor * load(keys + a), decayed + a);
        store(factor * load(keys + b), decayed + b);
      }
    }
    return decayed;
  }

  /// No token lies between all these keys and all the queries, so each score takes its own power.
  HWY_NOINLINE void score_own_tile(const Visit& visit) {
    constexpr int kVectors = kPanel / kLanes;
    const Index pairs = shape_.pairs;
    const float* keys = as_floats(visit.slot.keys, 2 * pairs);
    for (Index row = 0; row < queries_; ++row) {
      const Index own_column = stand_.of(row / group_.heads) % kTile;
      const float* query = planar_ + row * query_floats_;
      for (Index panel = 0; panel <= own_column; panel += kPanel) {
        const float* powers = group_.falloff + kTile - 1 - own_column + panel;
        Vec sums[kVectors];
        for (Vec& sum : sums) sum = zero();
        for (Index i = 0; i < pairs; ++i, powers += kFalloffRow) {
          const Vec a = splat(query[i]);
          const Vec b = splat(query[shape_.padded_pairs + i]);
          RETAIN_UNROLL
          for (int c = 0; c < kVectors; ++c) {
            const Vec dot = hn::MulAdd(a, load(keys + i * kTile + panel + c * kLanes),
                                       b * load(keys + (pairs + i) * kTile + panel + c * kLanes));
            sums[c] = hn::MulAdd(dot, load(powers + c * kLanes), sums[c]);
          }
        }
        float* scores = scores_ + row * kTile + panel;
        for (int c = 0; c < kVectors; ++c) store(sums[c], scores + c * kLanes);
      }
    }
  }

  HWY_NOINLINE void turn_scores_into_weights(const Visit& visit) {
    TileSoftmax softmax(visit.slot, group_.scale, visit.strand, scores_, rescales_);
    for (Index t = 0; t < visit.tokens; ++t) {
      softmax.finish_scores(t * group_.heads, group_.heads, visible(t, visit.tile), group_.slopes,
                            stand_.of(t) - visit.tile * kTile);
    }
    softmax.weigh(visit.tokens * group_.heads);
  }

  void add_values(const Visit& visit) {
    const Index width = shape_.padded_value_dim;
    const Range first = visible(0, visit.tile);
    const Range last = visible(visit.tokens - 1, visit.tile);
    // A hidden value is skipped rather than multiplied by zero, or a NaN would come through. Codes
    // hold none.
    const bool are_alike = first.first == last.first && first.last == last.last;
    const Index step = are_alike || group_.cache.is_narrow ? visit.tokens : 1;
    for (Index t = 0; t < visit.tokens; t += step) {
      const Index row = t * group_.heads;
      const Index begin = visible(t, visit.tile).first;
      const TileProduct product = {.rows = step * group_.heads,
                                   .depth = visible(t + step - 1, visit.tile).last - begin,
                                   .columns = width,
                                   .left = scores_ + row * kTile + begin,
                                   .left_stride = kTile,
                                   .right_stride = width,
                                   .sums = visit.strand.outputs + row * width,
                                   .sums_stride = width,
                                   .rescales = rescales_ + row,
                                   .upcoming = visit.next_keys,
                                   .upcoming_number_bytes = number_bytes()};
      multiply(product, visit.slot.values, width, begin);
    }
  }

  const AttentionGroup& group_;
  HeadShape shape_;
  QuerySpan span_;
  Index queries_;
  Index query_floats_;
  RowMover mover_;
  float* factor_;           ///< [W]
  float* planar_;           ///< The rotated queries.
  float* decayed_queries_;  ///< compact
  float* widened_;          ///< A tile's keys or values, if they cannot be used as they lie.
  float* scores_;           ///< [query, key], and then their weights
  float* rescales_;         ///< α
  Index scratch_size_;
  MultiplyCodes with_codes_ = nullptr;  ///< Null for a cache in float32.
  Index part_ = 0;
  Index parts_ = 1;
  Stand stand_ = {};
  Index oldest_[kTile] = {};  ///< The number of the first key that each token sees.
};

Index scratch(const HeadShape& shape, Index queries) {
  AttentionGroup group = {};
  group.rows.shape = shape;
  group.heads = queries;
  // Finishing needs only a RowMover, as these two do.
  const Index floats = Lookback(group, {0, 1, nullptr}, Carver()).scratch_size();
  return floats > append_scratch(shape) ? floats : append_scratch(shape);
}

Index sums(const HeadShape& shape, Index queries) {
  return kStrands * Strand::floats(shape, queries);
}

template <MultiplyCodes WithCodes>
void attend(const AttentionGroup& group, const QuerySpan& span, Index part, Index parts) {
  Lookback(group, span, Carver(group.rows.scratch)).attend(part, parts, WithCodes);
}

}  // namespace

constinit const AttentionKernels kAttentionKernels = {.scratch = scratch,
                                                      .sums = sums,
                                                      .append = append,
                                                      .attend = attend<nullptr>,
                                                      .finish = finish};

extern const AttentionKernels kNarrowAttentionKernels;
constinit const AttentionKernels kNarrowAttentionKernels = {.scratch = scratch,
                                                            .sums = sums,
                                                            .append = append_narrow,
                                                            .attend = attend<multiply_codes>,
                                                            .finish = finish};

}  // namespace retain::cpu::RETAIN_ISA
