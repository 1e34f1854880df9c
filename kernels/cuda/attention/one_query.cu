// Softmax attention for a call of one token, whose time is that of reading the cache. A key that
// lies d tokens back stays as it is, and the query goes to meet it:
//
//     score(d) = ⟨λ^d R(dθ) q, k⟩
//
// A team of lanes takes whole keys and values, eight channels to a lane, in float32.
#include <type_traits>

#include "cuda/attention/visible_keys.cuh"
#include "cuda/common/operands.cuh"

namespace retain::gpu {
namespace {

/// One column's softmax over some of the keys. Scores are in powers of 2.
struct Share {
  __device__ static Share join(const Share* shares, int count, Index stride) {
    Share all = {kLowestScore, 0, 0};
    for (int i = 0; i < count; ++i) all.highest = fmaxf(all.highest, shares[i * stride].highest);
    for (int i = 0; i < count; ++i) {
      const Share& share = shares[i * stride];
      const float weight = fast_exp2(share.highest - all.highest);
      all.total = fmaf(weight, share.total, all.total);
      all.sum = fmaf(weight, share.sum, all.sum);
    }
    return all;
  }

  float highest, total, sum;
};
static_assert(sizeof(Share) == kShareFloats * sizeof(float));

/// [segments, Dv] of them.
__device__ Share* shares_of(const Work& work) {
  const Call& call = work.call;
  return reinterpret_cast<Share*>(call.partials) +
         (Index{work.stream} * call.heads + work.head) * call.segments * call.value_dim;
}

/// Eight numbers as they lie in memory: two runs of four.
template <DType Type>
struct Piece {
  using Run = std::conditional_t<Type == DType::f32, float4, uint2>;

  /// The second run starts `gap` channels after the first.
  __device__ void load(const char* row, int first, int gap) {
    constexpr int kSize = sizeof(Run) / 4;
    runs[0] = *reinterpret_cast<const Run*>(row + first * kSize);
    runs[1] = *reinterpret_cast<const Run*>(row + (first + gap) * kSize);
  }

  __device__ float4 operator[](int i) const {
    if constexpr (Type == DType::f32) {
      return runs[i];
    } else {
      const float2 low = widen<Type>(runs[i].x);
      const float2 high = widen<Type>(runs[i].y);
      return {low.x, low.y, high.x, high.y};
    }
  }

  Run runs[2] = {};
};

template <Kernel K>
struct Teams {
  static constexpr int kColumns = kGeometry<K>.columns;
  static constexpr int kLanes = kColumns / kPiece;
  static constexpr int kCount = kGeometry<K>.threads / kLanes;

  Share shares[kCount][kColumns];
};

template <Kernel K, DType Type>
class Query {
 public:
  __device__ Query(const Work& work, const VisibleKeys& visible)
      : work_(work), call_(work.call), visible_(visible) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int pair = min(first_pair() + i, call_.pairs - 1);  // A spare lane's keys are zeros.
      const float2 q = load_pair(call_, work.q(), 0, pair);
      const float scale = first_pair() < call_.pairs ? kLog2E * call_.scale : 0;
      query_[i] = {scale * q.x, scale * q.y};
      theta_[i] = work.theta(pair);
      log_decay_[i] = work.log_decay(pair);
      stride_[i] = power(i, kTeams);
    }
  }

  __device__ void run() {
    const int seen = 1 - visible_.first_key(0);
    const int each = (seen + call_.parts - 1) / call_.parts;
    const int end = min(seen, (work_.part + 1) * each);
    for (int back = work_.part * each; back < end; back += kTeams * kKeys)
      attend(back + team(), end);
    write();
  }

 private:
  static constexpr int kLanes = Teams<K>::kLanes;
  static constexpr int kTeams = Teams<K>::kCount;
  static constexpr int kPairs = kPiece / 2;
  /// That a team loads at once. The query's turn is exact for the first, and a product after it.
  static constexpr int kKeys = Type == DType::f32 ? 4 : 8;

  __device__ static int team() { return thread() / kLanes; }
  __device__ static int first_pair() { return thread() % kLanes * kPairs; }
  __device__ int first_column() const { return work_.slice * Teams<K>::kColumns; }
  __device__ bool is_split() const { return first_pair() < call_.split_pairs; }

  /// λ^d (cos dθ, sin dθ)
  __device__ float2 power(int i, int d) const {
    const float2 turn = turn_at(theta_[i], d);
    const float decay = expf(log_decay_[i] * d);
    return {decay * turn.x, decay * turn.y};
  }

  /// To the keys that lie `nearest`, `nearest` + kTeams, … tokens back, short of `end`.
  __device__ void attend(int nearest, int end) {
    Piece<Type> keys[kKeys], values[kKeys];
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      const int back = nearest + j * kTeams;
      const int row = visible_.row_of(-back);
      const int column = first_column() + 2 * first_pair();
      if (back < end && first_pair() < call_.pairs) {
        keys[j].load(back == 0 ? work_.k().first : cached_keys_.row(row),
                     is_split() ? first_pair() : 2 * first_pair(),
                     is_split() ? call_.split_pairs : 4);
      }
      if (back < end && column < call_.value_dim) {
        values[j].load(back == 0 ? work_.v().first : cached_values_.row(row), column, 4);
      }
    }

    float2 turned[kPairs];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) turned[i] = rotate(query_[i], power(i, nearest));
    float scores[kKeys];
    float highest = highest_;
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      const int back = nearest + j * kTeams;
      const float score = sum_across<kLanes>(dot(turned, keys[j]));
      scores[j] = back < end ? score - slope_ * back : -INFINITY;
      highest = fmaxf(highest, scores[j]);
#pragma unroll
      for (int i = 0; i < kPairs; ++i) turned[i] = rotate(turned[i], stride_[i]);
    }

    float total = 0;
    float4 sums[2] = {};  // From zero, so that rounding grows with the rounds only.
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      const float weight = fast_exp2(scores[j] - highest);
      total += weight;
      for (int i = 0; i < 2; ++i) sums[i] = multiply_add(weight, values[j][i], sums[i]);
    }
    const float rescale = fast_exp2(highest_ - highest);
    highest_ = highest;
    total_ = fmaf(rescale, total_, total);
    for (int i = 0; i < 2; ++i) sums_[i] = multiply_add(rescale, sums_[i], sums[i]);
  }

  __device__ float dot(const float2 (&q)[kPairs], const Piece<Type>& key) const {
    const float4 a = key[0];
    const float4 b = key[1];
    const auto with = [&](int i, float x, float y) { return q[i].x * x + q[i].y * y; };
    if (is_split()) {
      return with(0, a.x, b.x) + with(1, a.y, b.y) + with(2, a.z, b.z) + with(3, a.w, b.w);
    }
    return with(0, a.x, a.y) + with(1, a.z, a.w) + with(2, b.x, b.y) + with(3, b.z, b.w);
  }

  __device__ void write() const {
    auto& shares = shared_memory<Teams<K>>().shares;
    const float sums[] = {sums_[0].x, sums_[0].y, sums_[0].z, sums_[0].w,
                          sums_[1].x, sums_[1].y, sums_[1].z, sums_[1].w};
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      shares[team()][2 * first_pair() + i] = Share{highest_, total_, sums[i]};
    }
    __syncthreads();
    for (int i = thread(); i < Teams<K>::kColumns; i += kGeometry<K>.threads) {
      const int column = first_column() + i;
      if (column >= call_.value_dim) break;
      const Share share = Share::join(&shares[0][i], kTeams, Teams<K>::kColumns);
      if (call_.segments == 1) {
        work_.out().store(0, column, share.sum / share.total);
      } else {
        shares_of(work_)[work_.part * call_.value_dim + column] = share;
      }
    }
  }

  const Work& work_;
  const Call& call_;
  const VisibleKeys& visible_;
  const Rows cached_keys_ = visible_.cached_keys(), cached_values_ = visible_.cached_values();
  const float slope_ = kLog2E * call_.tables.slope[work_.head];
  float2 query_[kPairs];
  std::uint64_t theta_[kPairs];
  float log_decay_[kPairs];
  float2 stride_[kPairs];  ///< From one of a team's keys to its next.
  float highest_ = kLowestScore;
  float total_ = 0;
  float4 sums_[2] = {};
};

}  // namespace

template <Kernel K>
__global__ __launch_bounds__(kGeometry<K>.threads, kGeometry<K>.resident)  //
    void one_query(const __grid_constant__ Call call) {
  const Work work(call);
  if (work.is_idle()) return;
  const VisibleKeys visible(work);
  if (visible.overflows()) return;
  if (call.k.dtype == DType::f32) return Query<K, DType::f32>(work, visible).run();
  if (call.k.dtype == DType::f16) return Query<K, DType::f16>(work, visible).run();
  Query<K, DType::bf16>(work, visible).run();
}

/// Follows `one_query`, if that cut the keys into segments.
__global__ void join_segments(const __grid_constant__ Call call) {
  const Work work(call);
  const int column = work.slice * kGeometry<Kernel::join_segments>.columns + thread();
  if (work.is_idle() || column >= call.value_dim || VisibleKeys(work).overflows()) return;
  const Share share = Share::join(shares_of(work) + column, call.segments, call.value_dim);
  work.out().store(0, column, share.sum / share.total);
}

template <Kernel K>
static Entry entry() {
  return entry_of<Teams<K>>(one_query<K>);
}

Entry one_query_entry(Kernel kernel) {
  if (kernel == Kernel::one_query_64) return entry<Kernel::one_query_64>();
  if (kernel == Kernel::one_query_128) return entry<Kernel::one_query_128>();
  if (kernel == Kernel::one_query_256) return entry<Kernel::one_query_256>();
  return {reinterpret_cast<const void*>(join_segments), 0};
}

}  // namespace retain::gpu
