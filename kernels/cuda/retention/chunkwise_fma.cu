// The chunkwise form for float32 rows, with the matrix in registers. With q̃_j = λ^(j+1) R q_j and
// k̃_n = λ^−(n+1) R k_n in a chunk of C tokens,
//
//     o_j = q̃_jᵀ S + Σ_{n ≤ j} ⟨q̃_j, k̃_n⟩ v_n
//     S ← λ^C S + λ^C Σ_{n < C} k̃_n v_nᵀ
//
// A warp keeps 16 columns of S. A lane has four of them, in four rows of every 32.
#include "cuda/common/lanes.cuh"
#include "cuda/common/operands.cuh"

namespace retain::gpu {
namespace {

template <Kernel K, int KeyDim>
class Chunks {
 public:
  static constexpr int kThreads = kGeometry<K>.threads;
  static constexpr int kColumns = kGeometry<K>.columns;
  static constexpr int kTokens = 16;
  static constexpr int kPairs = KeyDim / 2;
  static constexpr int kGroups = 8;  ///< Lanes of a warp that share four columns.
  static constexpr int kBands = KeyDim / (4 * kGroups);
  static_assert(kColumns == kThreads / kGroups * 4);

  /// What a chunk does to one pair's rows of S.
  struct alignas(16) Factors {
    Fade fade;   ///< λ^C
    float gain;  ///< The same, as one number.
  };

  /// A float takes two places of a Tile.
  template <int Width>
  using Floats = Tile<kTokens, 2 * Width>;

  struct Shared {
    Floats<KeyDim> raw_queries, raw_keys;  ///< These two, and one of `values`, already receive
    Floats<kColumns> values[2];            ///< the next chunk while this one is computed.
    Floats<KeyDim> queries, keys;
    float scores[kTokens][kTokens];
    float power[kTokens][kPairs];  ///< λ^(j+1)
    HeadTables<KeyDim> tables;
    Factors factors[kPairs];
    Segment::Ending ending;
  };

  __device__ explicit Chunks(const Work& work) : work_(work), call_(work.call), segment_(work) {}

  __device__ void run() {
    fetch(segment_.begin);
    shared_.tables.fill(work_);
    if (thread() == 0) shared_.ending = segment_.ending;
    if (segment_.source != nullptr) {
      for_each_row([&](float4& entries, Index offset) {
        entries = *reinterpret_cast<const float4*>(segment_.source + offset);
      });
    }
    __syncthreads();
    set_powers();
    for (int first = segment_.begin; first < segment_.end; first += kTokens) {
      const int count = min(kTokens, segment_.end - first);
      wait_for_copies();
      __syncthreads();
      if (first == segment_.begin || count < kTokens) set_factors(count);
      turn(first);
      __syncthreads();
      fetch(first + count);
      if (has_output()) {
        score();
        __syncthreads();
        write_outputs(first, count);
      }
      fold(first);
    }
    for_each_row([&](float4& entries, Index offset) {
      *reinterpret_cast<float4*>(shared_.ending.matrix + offset) = entries;
    });
    shared_.ending.advance(call_);
  }

 private:
  __device__ bool has_output() const { return call_.out.data != nullptr; }
  __device__ static int group() { return lane() / 4; }
  /// The first of this lane's four.
  __device__ static int own_row(int band) { return 4 * (band * kGroups + group()); }
  __device__ static int own_column() { return warp() * kSide + lane() % 4 * 4; }
  __device__ int column() const { return work_.slice * kColumns + own_column(); }

  template <class Tile>
  __device__ static float4 four(Tile& tile, int row, int column) {
    return tile.template as<float4>(row, 2 * column);
  }
  __device__ auto& values_of(int first) const { return shared_.values[first / kTokens % 2]; }

  /// Calls visit(entries, offset) for each of this lane's rows that the matrix has.
  template <class Visit>
  __device__ void for_each_row(const Visit& visit) {
    if (column() >= call_.value_dim) return;
    const Index top = work_.in_matrix(0, column());
#pragma unroll
    for (int i = 0; i < 4 * kBands; ++i) {
      const int row = own_row(i / 4) + i % 4;
      if (row < 2 * call_.pairs) visit(matrix_[i / 4][i % 4], top + row * kPanel);
    }
  }

  __device__ void fetch(int first) const {
    const int count = min(kTokens, segment_.end - first);
    if (count == 0) return;
    const auto into = [&](auto& tile, const Rows& rows, int skipped, int channels) {
      tile.template fetch<kThreads>(count, 2 * (channels - skipped), rows.row(first) + 4 * skipped,
                                    rows.array.token);
    };
    if (has_output()) into(shared_.raw_queries, work_.q(), 0, 2 * call_.pairs);
    into(shared_.raw_keys, work_.k(), 0, 2 * call_.pairs);
    into(values_of(first), work_.v(), work_.slice * kColumns, call_.value_dim);
  }

  __device__ void set_powers() const {
    for (int i = thread(); i < kTokens * kPairs; i += kThreads) {
      shared_.power[i / kPairs][i % kPairs] =
          power_of(shared_.tables.log_decay[i % kPairs], i / kPairs + 1);
    }
  }

  /// λ^steps, with the rounding of the exponent put back, since these are divided by one another.
  __device__ static float power_of(float log_decay, int steps) {
    const float exponent = __fmul_rn(log_decay, steps);
    const float power = expf(exponent);
    return fmaf(power, fmaf(log_decay, steps, -exponent), power);
  }

  __device__ void set_factors(int count) const {
    if (thread() >= kPairs) return;
    shared_.factors[thread()] = {Fade::of(shared_.tables.log_decay[thread()] * count),
                                 shared_.power[count - 1][thread()]};
  }

  __device__ void turn(int first) const {
    const int pair = thread() % kPairs;
    const bool is_split = pair < call_.split_pairs;
    const int x = is_split ? pair : 2 * pair;
    const int y = is_split ? pair + call_.split_pairs : 2 * pair + 1;
#pragma unroll 4
    for (int rows = 0; rows < kTokens; rows += kThreads / kPairs) {
      const int row = rows + thread() / kPairs;
      const float2 turn = turn_at(shared_.tables.theta[pair], segment_.position + first + row);
      const auto apply = [&](Floats<KeyDim>& from, float decay, Floats<KeyDim>& to) {
        const float2 turned = rotate(
            {from.template as<float>(row, 2 * x), from.template as<float>(row, 2 * y)}, turn);
        to.template as<float2>(row, 4 * pair) = {decay * turned.x, decay * turned.y};
      };
      const float power = shared_.power[row][pair];
      apply(shared_.raw_keys, 1 / power, shared_.keys);
      if (has_output()) apply(shared_.raw_queries, power, shared_.queries);
    }
  }

  /// Sixteen lanes share the channels of a 4×4 square on or below the diagonal.
  __device__ void score() const {
    constexpr int kSquares = 10;
    for (int index = thread() / 16; index < kSquares; index += kThreads / 16) {
      const int square_row = (index >= 1) + (index >= 3) + (index >= 6);
      const int top = 4 * square_row;
      const int left = 4 * (index - square_row * (square_row + 1) / 2);
      float terms[16] = {};
#pragma unroll 1
      for (int channel = lane() % 16 * 4; channel < KeyDim; channel += 64) {
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          const float4 q = four(shared_.queries, top + i / 4, channel);
          const float4 k = four(shared_.keys, left + i % 4, channel);
          terms[i] = add_dot(q, k, terms[i]);
        }
      }
      shared_.scores[top + lane() % 16 / 4][left + lane() % 4] = scatter_sums<16, 1>(terms);
    }
  }

  __device__ void write_outputs(int first, int count) const {
    const Rows out = work_.out();
#pragma unroll 1
    for (int top = 0; top < count; top += kGroups) {
      float4 terms[kGroups] = {};
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
#pragma unroll
        for (int j = 0; j < kGroups; ++j) {
          const float4 q = four(shared_.queries, top + j, own_row(band));
          const float factors[] = {q.x, q.y, q.z, q.w};
          for (int i = 0; i < 4; ++i)
            terms[j] = multiply_add(factors[i], matrix_[band][i], terms[j]);
        }
      }
      // Later values are passed over and not weighted by zero, so that a NaN cannot reach back.
      for (int n = group(); n < top + kGroups; n += kGroups) {
        const float4 v = four(values_of(first), n, own_column());
#pragma unroll
        for (int j = 0; j < kGroups; ++j) {
          if (n <= top + j) terms[j] = multiply_add(shared_.scores[top + j][n], v, terms[j]);
        }
      }
      const float4 sums = scaled(call_.scale, scatter_sums<kGroups, 4>(terms));
      const bool wanted = top + group() < count && column() < call_.value_dim;
      out.store_twos([&](const auto& store) {
        store(wanted, out.place(first + top + group(), column()), sums.x, sums.y);
        store(wanted, out.place(first + top + group(), column() + 2), sums.z, sums.w);
      });
    }
  }

  /// Each chunk's sum starts from zero, so that S is rounded once for all of its tokens.
  __device__ void fold(int first) {
    constexpr int kAtOnce = kBands == 4 ? 4 : 2;  // The widest has registers for no more.
#pragma unroll
    for (int bands = 0; bands < kBands; bands += kAtOnce) {
      float4 update[kAtOnce][4] = {};
#pragma unroll 4
      for (int n = 0; n < kTokens; ++n) {
        const float4 v = four(values_of(first), n, own_column());
#pragma unroll
        for (int band = 0; band < kAtOnce; ++band) {
          const float4 k = four(shared_.keys, n, own_row(bands + band));
          const float factors[] = {k.x, k.y, k.z, k.w};
          for (int i = 0; i < 4; ++i)
            update[band][i] = multiply_add(factors[i], v, update[band][i]);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kAtOnce; ++i) {
        const Factors factors = shared_.factors[(own_row(bands + i / 4) + i % 4) / 2];
        float4& entries = matrix_[bands + i / 4][i % 4];
        entries = factors.fade(entries, scaled(factors.gain, update[i / 4][i % 4]));
      }
    }
  }

  const Work& work_;
  const Call& call_;
  const Segment segment_;
  Shared& shared_ = shared_memory<Shared>();
  float4 matrix_[kBands][4] = {};
};

}  // namespace

template <Kernel K, int KeyDim>
__global__ __launch_bounds__(kGeometry<K>.threads, kGeometry<K>.resident)  //
    void chunkwise_fma(const __grid_constant__ Call call) {
  const Work work(call);
  if (!work.is_idle()) Chunks<K, KeyDim>(work).run();
}

template <Kernel K, int KeyDim>
static Entry entry() {
  return entry_of<typename Chunks<K, KeyDim>::Shared>(chunkwise_fma<K, KeyDim>);
}

Entry chunkwise_fma_entry(Kernel kernel) {
  if (kernel == Kernel::chunkwise_fma_64) return entry<Kernel::chunkwise_fma_64, 64>();
  if (kernel == Kernel::chunkwise_fma_128) return entry<Kernel::chunkwise_fma_128, 128>();
  return entry<Kernel::chunkwise_fma_256, 256>();
}

}  // namespace retain::gpu
