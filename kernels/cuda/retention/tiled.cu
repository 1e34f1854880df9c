// The parallel form in float32, for any shape, type and strides. A block
// takes a tile of queries, from token c on, through tiles of keys that end where it does:
//
//     score(m, n) = ⟨λ^(m−n) q_m, k_n⟩              in the queries' own tile
//     score(m, n) = ⟨λ^(m−c) q_m, λ^(c−n) k_n⟩      before it
//
// No power of λ is negative, so no decay is too steep.
#include "cuda/common/work.cuh"

namespace retain::gpu {
namespace {

constexpr int kThreads = kGeometry<Kernel::tiled>.threads;
constexpr int kColumns = kGeometry<Kernel::tiled>.columns;
constexpr int kTile = kGeometry<Kernel::tiled>.tokens;
constexpr int kTeam = kThreads / kTile;  ///< Lanes that share a query.
constexpr int kOwnKeys = kTile / kTeam;
constexpr int kOwnQuads = kColumns / 4 / kTeam;
constexpr int kBandPairs = 64;  ///< A wider head is scored in bands.

// Rows are one longer than they need be, to spread a column over the banks.
struct Shared {
  float2 queries[kTile][kBandPairs + 1];
  float2 keys[kTile][kBandPairs + 1];
  float power[kTile][kBandPairs + 1];  ///< λ^j
  alignas(16) float values[kTile][kColumns];
};

class QueryTile {
 public:
  __device__ QueryTile(const Work& work, int first)
      : work_(work),
        call_(work.call),
        first_(first),
        count_(min(kTile, work.tokens - first)),
        columns_(min(kColumns, call_.value_dim - work.slice * kColumns)) {}

  __device__ void run() {
    read_matrix();
    for (int keys = first_; keys >= 0; keys -= kTile) {
      float weights[kOwnKeys];
      score(keys, weights);
      take_values(keys);
      __syncthreads();
      add_values(keys, weights);
    }
    write();
  }

 private:
  __device__ static int row() { return thread() / kTeam; }
  __device__ static int member() { return thread() % kTeam; }
  __device__ static int own_column(int quad) { return 4 * (quad * kTeam + member()); }
  __device__ int query() const { return first_ + row(); }
  __device__ int band_pairs(int band) const { return min(kBandPairs, call_.pairs - band); }

  __device__ void take_queries(int band) const {
    const int pairs = band_pairs(band);
    for (int i = thread(); i < kTile * pairs; i += kThreads) {
      const int j = i / pairs;
      const int pair = band + i % pairs;
      const float2 q = j < count_ ? load_pair(call_, work_.q(), first_ + j, pair) : float2{};
      shared_.queries[j][pair - band] =
          rotate(q, turn_at(work_.theta(pair), position_ + first_ + j));
      shared_.power[j][pair - band] = expf(work_.log_decay(pair) * j);
    }
  }

  __device__ void take_keys(int band, int keys) const {
    const int pairs = band_pairs(band);
    for (int i = thread(); i < kTile * pairs; i += kThreads) {
      const int n = keys + i / pairs;
      const int pair = band + i % pairs;
      float2 key = {};
      if (n < first_ + count_) {
        key =
            rotate(load_pair(call_, work_.k(), n, pair), turn_at(work_.theta(pair), position_ + n));
      }
      const float decay = expf(work_.log_decay(pair) * max(first_ - n, 0));
      shared_.keys[n - keys][pair - band] = {decay * key.x, decay * key.y};
    }
  }

  __device__ void take_values(int keys) const {
    for (int i = thread(); i < kTile * columns_; i += kThreads) {
      const int n = keys + i / columns_;
      const int column = work_.slice * kColumns + i % columns_;
      if (n < first_ + count_) shared_.values[n - keys][i % columns_] = work_.v().load(n, column);
    }
  }

  /// o_m = (λ^(m+1) q_m)ᵀ S, for the tokens before the call.
  __device__ void read_matrix() {
    for (int band = 0; band < call_.pairs; band += kBandPairs) {
      __syncthreads();
      take_queries(band);
      __syncthreads();
      for (int pair = band; pair < band + band_pairs(band); ++pair) {
        const float2 q = shared_.queries[row()][pair - band];
        const float decay = expf(work_.log_decay(pair) * (query() + 1));
#pragma unroll
        for (int quad = 0; quad < kOwnQuads; ++quad) {
          if (own_column(quad) >= columns_) continue;
          const auto* rows = reinterpret_cast<const float4*>(
              work_.matrix() +
              work_.in_matrix(2 * pair, work_.slice * kColumns + own_column(quad)));
          sums_[quad] = multiply_add(decay * q.x, rows[0], sums_[quad]);
          sums_[quad] = multiply_add(decay * q.y, rows[kPanel / 4], sums_[quad]);
        }
      }
    }
  }

  /// Of this thread's query, against keys + member() + i·kTeam. Those that it cannot see get junk.
  __device__ void score(int keys, float (&scores)[kOwnKeys]) const {
    for (float& score : scores) score = 0;
    for (int band = 0; band < call_.pairs; band += kBandPairs) {
      __syncthreads();
      if (keys == first_ || call_.pairs > kBandPairs) take_queries(band);
      take_keys(band, keys);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kOwnKeys; ++i) {
        const int n = member() + i * kTeam;
        const float* power = shared_.power[keys == first_ ? max(row() - n, 0) : row()];
        float sum = 0;
        for (int pair = 0; pair < band_pairs(band); ++pair) {
          const float2 q = shared_.queries[row()][pair];
          const float2 k = shared_.keys[n][pair];
          sum = fmaf(power[pair], q.x * k.x + q.y * k.y, sum);
        }
        scores[i] += sum;
      }
    }
  }

  __device__ bool sees(int key) const { return key <= query() && row() < count_; }

  /// Unseen values are passed over and not weighted by zero, so that a NaN cannot reach back.
  __device__ void add_values(int keys, const float (&weights)[kOwnKeys]) {
    float4 tile[kOwnQuads] = {};  // From zero, so that rounding grows with the tiles only.
#pragma unroll
    for (int i = 0; i < kOwnKeys; ++i) {
#pragma unroll 1
      for (int owner = 0; owner < kTeam; ++owner) {
        const int n = owner + i * kTeam;
        const float weight = __shfl_sync(kAllLanes, weights[i], owner, kTeam);
#pragma unroll
        for (int quad = 0; quad < kOwnQuads; ++quad) {
          if (!sees(keys + n) || own_column(quad) >= columns_) continue;
          const auto& value = reinterpret_cast<const float4&>(shared_.values[n][own_column(quad)]);
          tile[quad] = multiply_add(weight, value, tile[quad]);
        }
      }
    }
#pragma unroll
    for (int quad = 0; quad < kOwnQuads; ++quad) {
      sums_[quad] = multiply_add(1, tile[quad], sums_[quad]);
    }
  }

  __device__ void write() const {
    if (row() >= count_) return;
#pragma unroll
    for (int quad = 0; quad < kOwnQuads; ++quad) {
      const float sums[] = {sums_[quad].x, sums_[quad].y, sums_[quad].z, sums_[quad].w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int column = own_column(quad) + i;
        if (column >= columns_) break;
        work_.out().store(query(), work_.slice * kColumns + column, call_.scale * sums[i]);
      }
    }
  }

  const Work& work_;
  const Call& call_;
  Shared& shared_ = shared_memory<Shared>();
  int first_, count_, columns_;
  const std::uint64_t position_ = work_.clock().position;
  float4 sums_[kOwnQuads] = {};
};

}  // namespace

__global__ __launch_bounds__(kThreads, kGeometry<Kernel::tiled>.resident)  //
    void tiled(const __grid_constant__ Call call) {
  const Work work(call);
  const int first = (call.parts - 1 - work.part) * kTile;  // The longest rows start first.
  if (!work.is_idle() && first < work.tokens) QueryTile(work, first).run();
}

Entry tiled_entry() { return entry_of<Shared>(tiled); }

}  // namespace retain::gpu
