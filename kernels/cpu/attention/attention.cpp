// Softmax attention, for a tile of queries against one tile of keys after another. Each query keeps
// the largest score μ so far, and with α = e^(μ_old − μ) takes in a tile by
//
//     z ← α z + Σ_n e^(score(m, n) − μ)        o ← α o + Σ_n e^(score(m, n) − μ) v_n
//
// to give o / z at the end. Between tiles, λ^(m−n) is split at the last token before the queries'
// tile, so no power is negative. A query's arithmetic depends on its position alone, and not on
// which other queries share the call.
//
// Once a window has left the kept tokens behind, a query takes those in first, turned and decayed
// as if it stood at the last position that saw every key.
#include "cpu/attention/attention.hpp"

#include "cpu/common/decay.hpp"
#include "cpu/common/rows.hpp"
#include "cpu/entry.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

constexpr int kTileVectorCount = kTile / kLanes;
/// One query has a single row of sums, which must be this wide to hide the FMA's latency.
constexpr int kRowVectors = kTileVectorCount < 8 ? kTileVectorCount : 8;
constexpr float kLowestScore = -__FLT_MAX__;

HWY_INLINE Index slot_of(const HeadCache& cache, Index tile) {
  if (tile < cache.tiles) return tile;
  return cache.kept_tiles + (tile - cache.tiles) % (cache.tiles - cache.kept_tiles);
}

/// The number of the first token whose query has keys between the kept ones and its window.
HWY_INLINE Index first_past_kept(const AttentionHead& head) {
  return head.cache.oldest + head.keep + head.reach + 1;
}

struct Slot {
  Slot(const AttentionHead& head, Index tile)
      : keys{head.cache.slots + slot_of(head.cache, tile) * head.cache.slot_stride,
             2 * head.rows.shape.pairs},
        values{keys.data + keys.rows * kTile, kTile} {}

  Panels keys;
  Panels values;
};

/// Columns [first, last) of a tile.
struct Range {
  Index first;
  Index last;

  bool is_whole() const { return first == 0 && last == kTile; }
};

/// Where queries look back from, in the cache's numbers, and which keys they see from there.
struct Stand {
  Index first;
  Index pace;   ///< From one query to the next: 1, or 0 towards the kept tokens.
  Index reach;  ///< As in AttentionHead.
  Index end;    ///< No key from here on is seen.

  Index of(Index row) const { return first + row * pace; }
};

/// eˣ for x ≤ 0, as 2ⁿ·eʳ with |r| ≤ ½ ln 2. Unlike Highway's, it keeps a NaN, and it leaves out
/// the steps for large x, which are a twentieth of attention's time.
HWY_INLINE Vec weight_of(Vec x) {
  constexpr float kLeast = -88;  // Gives n = −127, whose power has the bits of 0.
  // Adding this rounds to a whole number, and leaves n + 127 in the lowest bits.
  const Vec shift = splat(0x1.8p23F + 127);
  x = hn::IfThenElse(x < splat(kLeast), splat(kLeast), x);
  const Vec shifted = hn::MulAdd(x, splat(1.44269504F), shift);
  const Vec n = shifted - shift;
  // ln 2 in two parts, of which the first gives exact products.
  const Vec r = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  constexpr float kTaylor[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};
  Vec series = splat(1.F / 5040);
  for (const float coefficient : kTaylor) series = hn::MulAdd(series, r, splat(coefficient));
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted));
  return series * hn::BitCast(Floats(), power);
}

/// Brings half a slot into the cache a few lines at a time, in the shadow of a matrix product.
class Upcoming {
 public:
  Upcoming(const float* first, Index floats) : next_(first), end_(first + floats) {}

  HWY_INLINE void step() {
    for (int line = 0; line < kLinesPerStep && next_ < end_; ++line, next_ += kPanel) {
      __builtin_prefetch(next_, 0, 2);
    }
  }

 private:
  static constexpr int kLinesPerStep = 3 * kLanes * kTileVectors / 4;

  const float* next_;
  const float* end_;
};

class QueryTile {
 public:
  QueryTile(const AttentionHead& head, Index first, Index count, Carver&& memory)
      : head_(head),
        shape_(head.rows.shape),
        first_(first),
        count_(count),
        number_(head.cache.next + first),
        mover_(shape_, memory),
        factor_(memory.take(shape_.padded_pairs)),
        planar_(memory.take(kTile * 2 * shape_.padded_pairs)),
        decayed_queries_(memory.take(kTile * 2 * shape_.padded_pairs)),
        decayed_keys_{memory.take(kTile * 2 * shape_.pairs), 2 * shape_.pairs},
        scores_(memory.take(kTile * kTile)),
        maxima_(memory.take(kTile)),
        rescales_(memory.take(kTile)),
        totals_(memory.take(kTile * kPanel)),
        outputs_{memory.take(kTile * shape_.padded_value_dim), kTile},
        scratch_size_(memory.used()) {}

  Index scratch_size() const { return scratch_size_; }

  void append() {
    const Slot slot(head_, number_ / kTile);
    const Index column = number_ % kTile;
    const Index width = shape_.padded_pairs;
    mover_.load_rotated(head_.rows, head_.rows.k, first_, count_, planar_);
    for (Index t = 0; t < count_; ++t) {
      for (Index i = 0; i < shape_.pairs; ++i) {
        *slot.keys.at(i, column + t) = planar_[2 * t * width + i];
        *slot.keys.at(shape_.pairs + i, column + t) = planar_[(2 * t + 1) * width + i];
      }
    }
    mover_.load_values(head_.rows, first_, count_, slot.values, column);
  }

  /// With kept tokens, the queries must all lie on one side of first_past_kept.
  void attend() {
    start();
    const Index past = first_past_kept(head_);
    const Index keep = head_.keep;
    if (keep > 0 && number_ >= past) {
      look_back({.first = past - 1, .pace = 0, .reach = past, .end = head_.cache.oldest + keep});
    }
    const Index reach = head_.reach + (number_ < past ? keep : 0);
    look_back({.first = number_, .pace = 1, .reach = reach, .end = number_ + count_});
    finish();
  }

 private:
  HWY_NOINLINE void look_back(const Stand& stand) {
    turn_queries(stand);
    const Index own = stand.first / kTile;
    Index rows = 0;
    for (Index tile = oldest_[0] / kTile; tile * kTile < stand.end; ++tile) {
      // Later queries may not see as far back as the first does.
      while (rows < count_ && oldest_[rows] < (tile + 1) * kTile) ++rows;
      const Slot slot(head_, tile);
      if (tile < own) {
        score_earlier_tile(slot, own - 1 - tile, rows);
      } else {
        score_own_tile(slot.keys);
      }
      turn_scores_into_weights(tile, rows);
      add_values(slot.values, tile, rows);
    }
  }

  /// factor_ = λ^exponent
  void raise(Index exponent) {
    const Vec times = splat(static_cast<float>(exponent));
    for (Index i = 0; i < shape_.pairs; i += kLanes) {
      store(exp_negative(times * load(head_.rows.tables.log_decay + i)), factor_ + i);
    }
  }

  void start() {
    for (Index t = 0; t < count_; ++t) {
      maxima_[t] = kLowestScore;
      store(zero(), totals_ + t * kLanes);
      for (Index c = 0; c < shape_.padded_value_dim; c += kLanes) store(zero(), outputs_.at(t, c));
    }
  }

  void turn_queries(const Stand& stand) {
    stand_ = stand;
    const Index row_floats = 2 * shape_.padded_pairs;
    if (stand.pace == 1) {
      mover_.load_rotated(head_.rows, head_.rows.q, first_, count_, planar_);
    } else {
      Head moved = head_.rows;
      for (Index t = 0; t < count_; ++t) {
        moved.position = head_.rows.position - (number_ + t - stand.first);
        mover_.load_rotated(moved, moved.q, first_ + t, 1, planar_ + t * row_floats);
      }
    }
    for (Index t = 0; t < count_; ++t) {
      const Index number = stand.of(t);
      raise(number % kTile + 1);
      decay_row(shape_, planar_ + t * row_floats, factor_, decayed_queries_ + t * row_floats);
      const auto into_block = static_cast<Index>((head_.rows.position + first_ + t) % head_.period);
      oldest_[t] = number - min(stand_.reach + into_block, number - head_.cache.oldest);
    }
  }

  Range visible(Index row, Index tile) const {
    const Index oldest = oldest_[row] - tile * kTile;
    const Index end = min(stand_.of(row) + 1, stand_.end) - tile * kTile;
    return {oldest > 0 ? oldest : 0, min(kTile, end)};
  }

  /// For keys that lie `gap` whole tiles before the queries' tile.
  HWY_NOINLINE void score_earlier_tile(const Slot& slot, Index gap, Index rows) {
    const Panels keys = slot.keys;
    raise(gap * kTile);
    const Panels decayed = decayed_keys_;
    const Index pairs = shape_.pairs;
    for (Index panel = 0; panel < kTile; panel += kPanel) {
      for (Index i = 0; i < pairs; ++i) {
        const Vec far = splat(factor_[i]);
        RETAIN_UNROLL
        for (Index c = 0; c < kPanel; c += kLanes) {
          const Vec factor = far * load(head_.falloff + i * kFalloffRow + panel + c);
          store(factor * load(keys.at(i, panel) + c), decayed.at(i, panel) + c);
          store(factor * load(keys.at(pairs + i, panel) + c), decayed.at(pairs + i, panel) + c);
        }
      }
    }
    Upcoming values(slot.values.data, kTile * shape_.padded_value_dim);
    const auto fill = [&](auto tile) {
      values.step();
      tile.add_product({decayed_queries_, 2 * shape_.padded_pairs, 1}, decayed, decayed.rows);
      tile.write_to(scores_, kTile);
    };
    if (rows > 1) return for_each_tile(rows, kTile, fill);
    for_each_strip<kRowVectors>(
        kTile, [&]<int Vectors>(Index column) { fill(Tile<1, Vectors>(0, column)); });
  }

  /// No token lies between all these keys and all the queries, so each score takes its own power.
  HWY_NOINLINE void score_own_tile(const Panels keys) {
    constexpr int kVectors = kPanel / kLanes;
    const Index pairs = shape_.pairs;
    for (Index t = 0; t < count_; ++t) {
      const Index own_column = stand_.of(t) % kTile;
      const float* query = planar_ + t * 2 * shape_.padded_pairs;
      for (Index panel = 0; panel <= own_column; panel += kPanel) {
        const float* powers = head_.falloff + kTile - 1 - own_column + panel;
        Vec sums[kVectors];
        for (Vec& sum : sums) sum = zero();
        for (Index i = 0; i < pairs; ++i, powers += kFalloffRow) {
          const Vec a = splat(query[i]);
          const Vec b = splat(query[shape_.padded_pairs + i]);
          RETAIN_UNROLL
          for (int c = 0; c < kVectors; ++c) {
            const Vec dot = hn::MulAdd(a, load(keys.at(i, panel) + c * kLanes),
                                       b * load(keys.at(pairs + i, panel) + c * kLanes));
            sums[c] = hn::MulAdd(dot, load(powers + c * kLanes), sums[c]);
          }
        }
        for (int c = 0; c < kVectors; ++c) store(sums[c], scores_ + t * kTile + panel + c * kLanes);
      }
    }
  }

  /// Applies the scale, the bias and the mask, which replaces whatever hidden columns hold. Returns
  /// the largest score.
  HWY_INLINE float finish_scores(Index row, Index tile) const {
    const Range range = visible(row, tile);
    const Vec distance = splat(static_cast<float>(stand_.of(row) - tile * kTile));
    const Vec scale = splat(head_.scale);
    const Vec slope = splat(head_.slope);
    float* scores = scores_ + row * kTile;
    Vec largest = splat(maxima_[row]);
    RETAIN_UNROLL
    for (Index c = 0; c < kTile; c += kLanes) {
      const Vec column = hn::Iota(Floats(), static_cast<float>(c));
      Vec score = hn::MulAdd(column - distance, slope, load(scores + c) * scale);
      if (!range.is_whole()) {
        const auto is_seen = hn::And(column >= splat(static_cast<float>(range.first)),
                                     column < splat(static_cast<float>(range.last)));
        score = hn::IfThenElse(is_seen, score, splat(-__builtin_inff()));
      }
      store(score, scores + c);
      largest = hn::Max(largest, score);
    }
    return hn::GetLane(hn::MaxOfLanes(Floats(), largest));
  }

  HWY_NOINLINE void turn_scores_into_weights(Index tile, Index rows) {
    for (Index row = 0; row < rows; ++row) {
      const float largest = finish_scores(row, tile);
      rescales_[row] = maxima_[row] - largest;
      maxima_[row] = largest;
    }
    for (Index row = 0; row < rows; row += kLanes) {
      store(weight_of(load(rescales_ + row)), rescales_ + row);
    }
    for (Index row = 0; row < rows; ++row) {
      float* scores = scores_ + row * kTile;
      const Vec largest = splat(maxima_[row]);
      Vec sum = zero();
      for (Index c = 0; c < kTile; c += kLanes) {
        const Vec weight = weight_of(load(scores + c) - largest);
        store(weight, scores + c);
        sum += weight;
      }
      float* total = totals_ + row * kLanes;
      store(hn::MulAdd(splat(rescales_[row]), load(total), sum), total);
    }
  }

  HWY_NOINLINE void add_values(const Panels values, Index tile, Index rows) {
    Upcoming keys(Slot(head_, tile + 1).keys.data, kTile * 2 * shape_.pairs);
    const auto add = [&](auto sums, Range range) {
      keys.step();
      sums.add_product({scores_ + range.first, kTile, 1}, {values.at(range.first, 0), kTile},
                       range.last - range.first);
      sums.merge_into(outputs_, [rescales = rescales_](Index row) {
        return [rescale = splat(rescales[row])](Vec sum, Vec old) {
          return hn::MulAdd(rescale, old, sum);
        };
      });
    };
    if (rows > 1 && visible(0, tile).is_whole() && visible(rows - 1, tile).is_whole()) {
      return for_each_tile(rows, shape_.padded_value_dim, [&](auto sums) {
        add(sums, {0, kTile});
      });
    }
    // Hidden values are skipped rather than multiplied by zero, or a NaN would come through.
    for_each_strip<kRowVectors>(shape_.padded_value_dim, [&]<int Vectors>(Index column) {
      for (Index row = 0; row < rows; ++row) add(Tile<1, Vectors>(row, column), visible(row, tile));
    });
  }

  void finish() {
    for (Index t = 0; t < count_; ++t) {
      const Vec total = splat(sum_lanes(load(totals_ + t * kLanes)));
      for (Index c = 0; c < shape_.value_dim; c += kLanes) {
        store(load(outputs_.at(t, c)) / total, outputs_.at(t, c));
      }
    }
    mover_.store_outputs(head_.rows, first_, count_, outputs_);
  }

  const AttentionHead& head_;
  HeadShape shape_;
  Index first_;
  Index count_;
  Index number_;  ///< Of the first of these tokens, in the cache.
  RowMover mover_;
  float* factor_;           ///< [W]
  float* planar_;           ///< The rotated queries, or the keys to append.
  float* decayed_queries_;  ///< compact
  Panels decayed_keys_;
  float* scores_;    ///< [query, key], and then their weights
  float* maxima_;    ///< μ
  float* rescales_;  ///< α
  float* totals_;    ///< z, as one vector of partial sums for each query
  Panels outputs_;
  Index scratch_size_;
  Stand stand_ = {};
  Index oldest_[kTile] = {};  ///< The number of the first key that each query sees.
};

Index scratch(const HeadShape& shape) {
  AttentionHead head = {};
  head.rows.shape = shape;
  return QueryTile(head, 0, 0, Carver()).scratch_size();
}

void append(const AttentionHead& head, Index first, Index count) {
  QueryTile(head, first, count, Carver(head.rows.scratch)).append();
}

void attend(const AttentionHead& head, Index first, Index count) {
  const Index past = first_past_kept(head) - head.cache.next;
  for (const Index end = first + count; first < end; first += count) {
    count = (head.keep > 0 && first < past ? min(past, end) : end) - first;
    QueryTile(head, first, count, Carver(head.rows.scratch)).attend();
  }
}

}  // namespace

constinit const AttentionKernels kAttentionKernels = {
    .scratch = scratch, .append = append, .attend = attend};

}  // namespace retain::cpu::RETAIN_ISA
