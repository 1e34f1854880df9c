// What `attend` and `join` must agree on: whose queries are whose, which tiles a strand has, and
// how strands are joined.
#pragma once

#include "cuda/attention/heads.cuh"
#include "cuda/common/operands.cuh"

namespace retain::gpu {

/// Keys in a tile: one for each lane.
constexpr int kTileKeys = kWarp;

/// One query's softmax over some keys, with a lane's four columns. Scores are in powers of 2.
struct Softmax {
  /// One with no keys changes nothing but the sign of a zero.
  __device__ void join(const Softmax& later) {
    const float both = fmaxf(highest, later.highest);
    const float own = fast_exp2(highest - both);
    const float other = fast_exp2(later.highest - both);
    highest = both;
    total = fmaf(own, total, other * later.total);
    sums = multiply_add(own, sums, scaled(other, later.sums));
  }

  float highest = kLowestScore;
  float total = 0;
  float4 sums = {};
};

/// A Softmax on its way from `attend` to `join`. A warp writes and reads it, but for idle lanes.
struct alignas(32) Partial {
  __device__ void write(const Softmax& softmax) {
    sums[lane()] = softmax.sums;
    if (lane() == 0) scores = {softmax.highest, softmax.total};
  }
  __device__ Softmax read() const { return {scores.x, scores.y, sums[lane()]}; }

  float4 sums[kWarp];
  float2 scores;
};
static_assert(sizeof(Partial) == kPartialBytes);

/// The keys that tokens [first, last] see from one place: the kept ones, or the recent ones.
struct Lookback {
  __device__ Lookback(const Sight& sight, bool is_kept, int first, int last)
      : keys(is_kept ? sight.kept_keys(last) : KeyRange{sight.first_key(first), last + 1}),
        first_strand(is_kept ? 0 : kKeptStrands),
        strands(is_kept ? kKeptStrands : kRecentStrands),
        phase(is_kept ? -sight.oldest()
                      : static_cast<int>(sight.position(0) % (kRecentStrands * kTileKeys))) {}

  /// From one of a strand's tiles to its next. It is a power of 2.
  __device__ int stride() const { return strands * kTileKeys; }
  /// The first key of the first tile of that strand which does not end before `keys`.
  __device__ int first_tile(int strand) const {
    const int earliest = (phase + keys.first) & -kTileKeys;
    return earliest + (((strand - first_strand) * kTileKeys - earliest) & (stride() - 1)) - phase;
  }
  __device__ bool has_keys_in(int strand) const {
    return max(first_tile(strand), keys.first) < keys.end;
  }

  KeyRange keys;
  int first_strand, strands;
  int phase;  ///< Where token 0 lies on the grid.
};

/// This block's place in the grid. The queries that share a head of the cache are numbered token
/// after token.
struct QueryWork {
  __device__ explicit QueryWork(const AttentionCall& call) : call(call) {
    BlockDigits digits;
    strand = digits.take(call.spread);
    slice = digits.take(call.slices);
    cached_head = digits.take(call.cache.heads);
    part = call.parts - 1 - digits.take(call.parts);  // The longest rows start first.
    stream_index = static_cast<int>(digits.rest);
    const int tokens = stream().tokens;
    const bool is_ours = tokens >= call.least_tokens && tokens <= call.most_tokens;
    queries = is_ours && stream().cache != nullptr ? tokens * call.group : 0;
  }

  __device__ const AttentionStream& stream() const { return call.streams[stream_index]; }
  __device__ int token_of(int query) const { return query / call.group; }
  __device__ int head_for(int query) const { return cached_head * call.group + query % call.group; }
  /// The first of this lane's four.
  __device__ int column() const { return slice * kAttendColumns + 4 * lane(); }

  /// [kStrands]
  __device__ Partial* partials(int query) const {
    const Index head = Index{stream_index} * call.cache.heads + cached_head;
    const Index row = head * call.most_tokens * call.group + query;
    return reinterpret_cast<Partial*>(call.partials) + (row * call.slices + slice) * kStrands;
  }

  __device__ void write(int query, const Softmax& softmax) const {
    const Rows out = head_of(call.out, stream().out, head_for(query));
    const float4 sums = softmax.sums;
    const float factor = 1 / softmax.total;
#pragma unroll 1
    for (int i = 0; i < min(4, call.value_dim - column()); ++i) {
      const float sum = i == 0 ? sums.x : i == 1 ? sums.y : i == 2 ? sums.z : sums.w;
      // Adding zero takes away the sign of one, which tiles without a visible key may change.
      out.store(token_of(query), column() + i, __fadd_rn(__fmul_rn(factor, sum), 0));
    }
  }

  const AttentionCall& call;
  int stream_index, part, cached_head, slice, strand;
  int queries;  ///< Of this stream and head. None if the launch passes it over.
};

}  // namespace retain::gpu
