// Takes queries through the keys of a cache, which are turned already:
//
//     score(m, n) = Σ_i λ_i^(m−n) ⟨R q_m⁽ⁱ⁾, k_n⁽ⁱ⁾⟩
//
// A block copies one tile after another, and each of its warps has some queries of its own. A lane
// scores one key, channel after channel, and then sums four columns, key after key.
#include "cuda/attention/stored.cuh"
#include "cuda/attention/strands.cuh"
#include "cuda/common/lanes.cuh"

namespace retain::gpu {
namespace {

// A wider head is scored in bands.
constexpr int kKeyBand = 128;
constexpr int kQueryBand = 256;
constexpr int kStep = CacheLayout::kChannelStep;
/// In place of the weight of a key that a query cannot see.
constexpr float kHidden = -1;

/// What a query sees, and from where.
struct Viewpoint {
  KeyRange keys;
  int stand;
  int head;
  float slope;
};

template <int Queries>
class QueryTile {
 public:
  static constexpr int kOwn = Queries / kAttentionWarps;

  struct alignas(4 * kOwn < 16 ? 4 * kOwn : 16) Weights {
    float of[kOwn];
  };
  struct Shared {
    uint4 keys[kTileKeys][kKeyBand / 4 + 1];  ///< One longer, to spread a column over the banks.
    uint4 values[kTileKeys][kAttendColumns / 4];
    struct OfWarp {
      float4 queries[kOwn][kQueryBand / 4];
      Weights weights[kTileKeys];
      Viewpoint viewpoints[kOwn];
    } warps[kAttentionWarps];
  };

  __device__ explicit QueryTile(const QueryWork& work) : work_(work), call_(work.call) {}

  __device__ void run() {
    const int first = work_.token_of(work_.part * Queries);
    const int last = work_.token_of(min(work_.part * Queries + Queries, work_.queries) - 1);
    const bool is_spread = call_.spread > 1;
    Softmax joined[kOwn];
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      is_kept_ = side == 0;
      const Lookback back(sight(), is_kept_, first, last);
      const int end = min(back.first_strand + back.strands, work_.strand + kStrands / call_.spread);
      bool is_ready = false;
#pragma unroll 1
      for (int strand = max(back.first_strand, work_.strand); strand < end; ++strand) {
        if (!back.has_keys_in(strand)) continue;
        Softmax softmax[kOwn];
        for (int tile = back.first_tile(strand); tile < back.keys.end; tile += back.stride()) {
          visit(tile, back.keys, is_ready, softmax);
          is_ready = true;
        }
        if (count() <= 0) continue;
#pragma unroll
        for (int j = 0; j < kOwn; ++j) {
          softmax[j].total = sum_across<kWarp>(softmax[j].total);
          joined[j].join(softmax[j]);
          if (is_spread && j < count() && work_.column() < call_.value_dim) {
            work_.partials(top() + j)[strand].write(softmax[j]);
          }
        }
      }
    }
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      if (!is_spread && j < count()) work_.write(top() + j, joined[j]);
    }
  }

 private:
  static constexpr int kUnrolled = Queries == kFewQueries ? 4 : 2;

  __device__ const Sight& sight() const { return work_.stream().sight; }
  __device__ typename Shared::OfWarp& own() const { return shared_.warps[warp()]; }
  /// This warp's first query, and how many there are from it on.
  __device__ int top() const { return work_.part * Queries + warp() * kOwn; }
  __device__ int count() const { return work_.queries - top(); }
  /// A warp with too few repeats its last.
  __device__ int query(int j) const { return min(top() + j, work_.queries - 1); }

  __device__ void visit(int tile, KeyRange keys, bool is_ready, Softmax (&softmax)[kOwn]) const {
    const CacheLayout& cache = call_.cache;
    const KeyRange wanted = {max(keys.first - tile, 0), min(keys.end - tile, kTileKeys)};
    const int row = sight().row_of(tile + max(wanted.first, min(lane(), wanted.end - 1)));
    const char* rows = work_.stream().cache;
    float2 scales = {key_scale(cache.storage), 1};
    if (cache.storage == Storage::codes) {
      scales = *reinterpret_cast<const float2*>(rows + row * cache.row_bytes +
                                                cache.scales_of(work_.cached_head));
    }
    float scores[kOwn] = {};
    for (int band = 0; band < cache.key_channels; band += kKeyBand) {
      __syncthreads();
      fetch(rows, row, wanted, band);
      if (count() > 0 && band % kQueryBand == 0 && (!is_ready || cache.key_channels > kQueryBand)) {
        take_queries(band);
      }
      wait_for_copies();
      __syncthreads();
      if (count() > 0) add_scores(tile + lane(), band, scores);
    }
    if (count() <= 0) return;
    float rescales[kOwn];
    weigh(tile + lane(), scales, scores, softmax, rescales);
    add_values(tile, softmax, rescales);
  }

  /// Starts to copy a band of the wanted keys, and with the first their values. Lane n has the
  /// `row` of key n.
  __device__ void fetch(const char* rows, int row, KeyRange wanted, int band) const {
    const CacheLayout& cache = call_.cache;
    const int size = cache.number_bytes();
    const int channel = lane() * 16 / size;
    const int column = work_.slice * kAttendColumns + channel;
    const bool has_key = channel < min(kKeyBand, cache.key_channels - band);
    const bool has_value = band == 0 && channel < kAttendColumns && column < cache.value_channels;
    const char* key = rows + cache.key_of(work_.cached_head) + (band + channel) * size;
    const char* value = rows + cache.value_of(work_.cached_head) + column * size;
#pragma unroll 1
    for (int n = wanted.first + warp(); n < wanted.end; n += kAttentionWarps) {
      const Index offset = __shfl_sync(kAllLanes, row, n) * cache.row_bytes;
      if (has_key) copy_async(&shared_.keys[n][lane()], key + offset, true);
      if (has_value) copy_async(&shared_.values[n][lane()], value + offset, true);
    }
  }

  __device__ void take_queries(int band) const {
    if (lane() < kOwn) {
      const int token = work_.token_of(query(lane()));
      const int head = work_.head_for(query(lane()));
      own().viewpoints[lane()] = {Lookback(sight(), is_kept_, token, token).keys,
                                  is_kept_ ? sight().kept_stand() : token, head, call_.slope[head]};
    }
    const int pairs = min(kQueryBand, call_.cache.key_channels - band) / 2;
    const float scale = kLog2E * call_.scale;
#pragma unroll 1
    for (int i = lane(); i < kOwn * pairs; i += kWarp) {
      const int token = work_.token_of(query(i / pairs));
      const int head = work_.head_for(query(i / pairs));
      const float2 q =
          turned_pair(call_, head_of(call_.q, work_.stream().q, head), token, band / 2 + i % pairs,
                      head, is_kept_ ? sight().kept_position() : sight().position(token));
      reinterpret_cast<float2*>(own().queries[i / pairs])[i % pairs] = {scale * q.x, scale * q.y};
    }
  }

  /// A key that has not been fetched gives junk.
  __device__ void add_scores(int key, int band, float (&scores)[kOwn]) const {
    const int steps = min(kKeyBand, call_.cache.key_channels - band) / kStep;
    const uint4* row = shared_.keys[lane()];
    const auto query_at = [&](int j, int quad) {
      return own().queries[j][band % kQueryBand / 4 + quad];
    };
    if (call_.log2_decay == nullptr) {
      return with_storage(call_.cache.storage, [&](auto stored) {
#pragma unroll kUnrolled
        for (int i = 0; i < steps; ++i) {
          const auto k = stored.eight(row, i);
#pragma unroll
          for (int j = 0; j < kOwn; ++j) {
            scores[j] = add_dot(query_at(j, 2 * i), k.low, scores[j]);
            scores[j] = add_dot(query_at(j, 2 * i + 1), k.high, scores[j]);
          }
        }
      });
    }
    // Each score takes its own powers, so none is negative, and none depends on other queries.
    const auto* tables = reinterpret_cast<const float2*>(call_.log2_decay) + band / 4;
#pragma unroll 1
    for (int i = 0; i < 2 * steps; ++i) {
      float4 k;
      with_storage(call_.cache.storage, [&](auto stored) { k = stored.four(row, i); });
#pragma unroll
      for (int j = 0; j < kOwn; ++j) {
        const Viewpoint& from = own().viewpoints[j];
        const auto distance = static_cast<float>(from.stand - key);
        const float2 decay = __ldg(tables + Index{from.head} * (call_.cache.key_channels / 4) + i);
        const float4 q = query_at(j, i);
        scores[j] = fmaf(fast_exp2(decay.x * distance), fmaf(q.x, k.x, q.y * k.y), scores[j]);
        scores[j] = fmaf(fast_exp2(decay.y * distance), fmaf(q.z, k.z, q.w * k.w), scores[j]);
      }
    }
  }

  /// Against the highest score so far. Until its strand ends, a total is one lane's share.
  __device__ void weigh(int key, float2 scales, const float (&scores)[kOwn],
                        Softmax (&softmax)[kOwn], float (&rescales)[kOwn]) const {
    Weights weights;
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      const Viewpoint from = own().viewpoints[j];
      const bool is_seen = key >= from.keys.first && key < from.keys.end;
      const float distance = kLog2E * static_cast<float>(from.stand - key);
      const float score = is_seen ? fmaf(-from.slope, distance, scales.x * scores[j]) : -INFINITY;
      const float highest = fmaxf(softmax[j].highest, highest_across<kWarp>(score));
      const float weight = fast_exp2(score - highest);
      rescales[j] = fast_exp2(softmax[j].highest - highest);
      softmax[j].highest = highest;
      softmax[j].total = fmaf(rescales[j], softmax[j].total, weight);
      weights.of[j] = is_seen ? scales.y * weight : kHidden;
    }
    own().weights[lane()] = weights;
    __syncwarp();
  }

  /// A hidden value is passed over and not weighted by zero, or a NaN would come through.
  __device__ void add_values(int tile, Softmax (&softmax)[kOwn],
                             const float (&rescales)[kOwn]) const {
    const int first = max(own().viewpoints[0].keys.first - tile, 0);
    const int end = min(own().viewpoints[kOwn - 1].keys.end - tile, kTileKeys);
    float4 sums[kOwn] = {};  // From zero, so that rounding grows with the tiles only.
    with_storage(call_.cache.storage, [&](auto stored) {
#pragma unroll kUnrolled
      for (int n = first; n < end; ++n) {
        const float4 value = stored.four(shared_.values[n], lane());
        const Weights weights = own().weights[n];
#pragma unroll
        for (int j = 0; j < kOwn; ++j) {
          if (weights.of[j] != kHidden) sums[j] = multiply_add(weights.of[j], value, sums[j]);
        }
      }
    });
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      softmax[j].sums = multiply_add(rescales[j], softmax[j].sums, sums[j]);
    }
  }

  const QueryWork& work_;
  const AttentionCall& call_;
  Shared& shared_ = shared_memory<Shared>();
  bool is_kept_ = false;  ///< Which keys it is at.
};

}  // namespace

template <int Queries>
__global__ __launch_bounds__(kAttentionThreads, Queries == kFewQueries ? 4 : 2)  //
    void attend(const __grid_constant__ AttentionCall call) {
  const QueryWork work(call);
  if (work.part * Queries < work.queries) QueryTile<Queries>(work).run();
}

__global__ __launch_bounds__(kAttentionThreads)  //
    void join_strands(const __grid_constant__ AttentionCall call) {
  constexpr int kAtOnce = 16;  // So that their loads are in flight together.
  const QueryWork work(call);
  const int query = work.part * kAttentionWarps + warp();
  if (query >= work.queries || work.column() >= call.value_dim) return;
  const Partial* partials = work.partials(query);
  const int token = work.token_of(query);
  Softmax joined;
#pragma unroll 1
  for (int first = 0, end = 0; first < kStrands; first = end) {
    const Lookback back(work.stream().sight, first < kKeptStrands, token, token);
    end = min(first + kAtOnce, back.first_strand + back.strands);
    Softmax strands[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i < end && back.has_keys_in(first + i)) strands[i] = partials[first + i].read();
    }
#pragma unroll
    for (const Softmax& strand : strands) joined.join(strand);
  }
  work.write(query, joined);
}

template <int Queries>
static Entry entry() {
  constexpr int kBytes = sizeof(typename QueryTile<Queries>::Shared);
  static_assert(kBytes <= kMostSharedBytes);
  return {reinterpret_cast<const void*>(attend<Queries>), kBytes};
}

AttendKernels attend_kernels() {
  return {entry<kFewQueries>(),
          entry<kManyQueries>(),
          {reinterpret_cast<const void*>(join_strands), 0}};
}

}  // namespace retain::gpu
