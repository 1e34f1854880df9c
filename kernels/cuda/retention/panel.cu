// The recurrent form, and the chunkwise form in float32, for any shape, type and strides. A block
// takes one panel of one head's matrix. Up to Dk = 256 the panel stays in registers for the whole
// call; a taller one goes through them in bands.
#include "cuda/common/work.cuh"

namespace retain::gpu {
namespace {

constexpr int kMostThreads = kGeometry<Kernel::recurrent>.threads;
constexpr int kMostWarps = kMostThreads / kWarp;
constexpr int kMostPairs = kMostWarps * kPairsPerWarp;  ///< In a band.
constexpr int kQuads = kPanel / 4;                      ///< Threads side by side in a row.
constexpr int kOwnPairs = kPairsPerWarp * kQuads / kWarp;

__device__ int threads() { return static_cast<int>(blockDim.x); }
__device__ int band_pairs() { return threads() / kWarp * kPairsPerWarp; }
__device__ int quad() { return thread() % kQuads; }
__device__ bool is_padding(const Work& work) {
  return work.slice * kPanel + 4 * quad() >= work.call.value_dim;
}

/// This thread's share of a band: four columns of the two rows of a few pairs.
struct Band {
  /// Calls visit(i, pair) for each of them, with `pair` counted from the band's first.
  template <class Visit>
  __device__ void for_each_pair(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kOwnPairs; ++i) {
      const int pair = (thread() + i * threads()) / kQuads;
      if (pair < pairs) visit(i, pair);
    }
  }

  __device__ Index offset(const Work& work, int pair) const {
    return work.in_matrix(2 * (first + pair), work.slice * kPanel) + 4 * quad();
  }

  __device__ void load(const Work& work, const float* matrix) {
    for_each_pair([&](int i, int pair) {
      a[i] = b[i] = {};
      if (matrix == nullptr || is_padding(work)) return;
      const auto* rows = reinterpret_cast<const float4*>(matrix + offset(work, pair));
      a[i] = rows[0];
      b[i] = rows[kQuads];
    });
  }

  __device__ void store(const Work& work, float* matrix) const {
    if (is_padding(work)) return;
    for_each_pair([&](int i, int pair) {
      auto* rows = reinterpret_cast<float4*>(matrix + offset(work, pair));
      rows[0] = a[i];
      rows[kQuads] = b[i];
    });
  }

  int first, pairs;
  float4 a[kOwnPairs], b[kOwnPairs];
};

/// A few tokens' inputs, and their outputs in the making.
template <int Tokens>
struct Step {
  static constexpr int kTokens = Tokens;

  struct alignas(16) Turned {
    float2 q, k;
  };

  __device__ void take(const Work& work, const Band& band, std::uint64_t position, int first,
                       int count) {
    for (int i = thread(); i < count * band.pairs; i += threads()) {
      const int token = first + i / band.pairs;
      const int pair = band.first + i % band.pairs;
      const float2 q = load_pair(work.call, work.q(), token, pair);
      const float2 k = load_pair(work.call, work.k(), token, pair);
      const float2 turn = turn_at(work.theta(pair), position + token);
      turned[token - first][pair - band.first] = {rotate(q, turn), rotate(k, turn)};
    }
    // From the last thread down, so that for one token these loads do not wait for those above.
    for (int i = threads() - 1 - thread(); i < count * kPanel; i += threads()) {
      const int column = work.slice * kPanel + i % kPanel;
      values[i / kPanel][i % kPanel] =
          column < work.call.value_dim ? work.v().load(first + i / kPanel, column) : 0;
    }
  }

  __device__ float4 value(int token) const {
    return reinterpret_cast<const float4*>(values[token])[quad()];
  }

  /// Adds each thread's term to its columns of a token's output.
  __device__ void add(const Band& band, int token, float4 term) {
#pragma unroll
    for (int distance = kQuads; distance < kWarp; distance *= 2) {
      const auto other = [&](float x) { return __shfl_xor_sync(kAllLanes, x, distance); };
      term = multiply_add(1, {other(term.x), other(term.y), other(term.z), other(term.w)}, term);
    }
    if (lane() >= kQuads) return;
    float4& sum = reinterpret_cast<float4*>(sums[warp()][token])[quad()];
    sum = band.first == 0 ? term : multiply_add(1, term, sum);
  }

  __device__ float output(int token, int column) const {
    float sum = 0;
    for (int i = 0; i < threads() / kWarp; ++i) sum += sums[i][token][column];
    return sum;
  }

  Turned turned[Tokens][kMostPairs + 1];  // One more, to spread a column over the banks.
  alignas(16) float values[Tokens][kPanel];
  alignas(16) float sums[kMostWarps][Tokens][kPanel];
};

/// S_m = diag(λ) · S_(m−1) + k_m v_mᵀ        o_m = S_mᵀ q_m
struct Recurrent : Step<4> {
  __device__ void prepare(const Work& work, const Band& band) {
    for (int pair = threads() - 1 - thread(); pair < band.pairs; pair += threads()) {
      fade[pair] = Fade::of(work.log_decay(band.first + pair));
    }
  }

  __device__ void compute(const Work&, Band& band, int count) {
    for (int m = 0; m < count; ++m) {
      const float4 v = value(m);
      float4 term = {};
      band.for_each_pair([&](int i, int pair) {
        const auto [q, k] = turned[m][pair];
        band.a[i] = fade[pair](band.a[i], multiply_add(k.x, v, {}));
        band.b[i] = fade[pair](band.b[i], multiply_add(k.y, v, {}));
        term = multiply_add(q.y, band.b[i], multiply_add(q.x, band.a[i], term));
      });
      add(band, m, term);
    }
  }

  Fade fade[kMostPairs];
};

/// With S the matrix before a chunk of C tokens,
///
///     o_j = (λ^(j+1) q_j)ᵀ S + Σ_{n ≤ j} ⟨λ^(j−n) q_j, k_n⟩ v_n
///     S ← λ^C S + Σ_{n < C} (λ^(C−1−n) k_n) v_nᵀ
///
/// No power of λ is negative, so no decay is too steep.
struct Chunkwise : Step<16> {
  __device__ void prepare(const Work& work, const Band& band) {
    for (int i = thread(); i < (kTokens + 1) * band.pairs; i += threads()) {
      const int steps = i / band.pairs;
      const int pair = i % band.pairs;
      power[steps][pair] = expf(work.log_decay(band.first + pair) * steps);
    }
  }

  __device__ void compute(const Work& work, Band& band, int count) {
    if (work.call.out.data != nullptr) {
      score(band, count);
      read(band, count);
    }
    fold(work, band, count);
  }

  __device__ void score(const Band& band, int count) {
    for (int i = thread(); i < count * kTokens; i += threads()) {
      const int j = i / kTokens;
      const int n = i % kTokens;
      if (n > j) continue;
      float sum = 0;
      for (int pair = 0; pair < band.pairs; ++pair) {
        const float2 q = turned[j][pair].q;
        const float2 k = turned[n][pair].k;
        sum = fmaf(power[j - n][pair], q.x * k.x + q.y * k.y, sum);
      }
      scores[j][n] = band.first == 0 ? sum : scores[j][n] + sum;
    }
  }

  __device__ void read(const Band& band, int count) {
    for (int j = 0; j < count; ++j) {
      float4 term = {};
      band.for_each_pair([&](int i, int pair) {
        const float2 q = turned[j][pair].q;
        const float decay = power[j + 1][pair];
        term = multiply_add(decay * q.y, band.b[i], multiply_add(decay * q.x, band.a[i], term));
      });
      add(band, j, term);
    }
  }

  __device__ void fold(const Work& work, Band& band, int count) const {
    band.for_each_pair([&](int i, int pair) {
      float4 a = {};
      float4 b = {};
#pragma unroll 2
      for (int n = 0; n < count; ++n) {
        const float2 k = turned[n][pair].k;
        const float decay = power[count - 1 - n][pair];
        a = multiply_add(decay * k.x, value(n), a);
        b = multiply_add(decay * k.y, value(n), b);
      }
      const Fade fade = Fade::of(work.log_decay(band.first + pair) * count);
      band.a[i] = fade(band.a[i], a);
      band.b[i] = fade(band.b[i], b);
    });
  }

  __device__ float output(int j, int column) const {
    float sum = Step::output(j, column);
    for (int n = 0; n <= j; ++n) sum = fmaf(scores[j][n], values[n][column], sum);
    return sum;
  }

  float power[kTokens + 1][kMostPairs + 1];  ///< λ^j
  float scores[kTokens][kTokens];
};

template <class Form>
__device__ void write_outputs(const Work& work, const Form& form, int first, int count) {
  for (int i = thread(); i < count * kPanel; i += threads()) {
    const int column = work.slice * kPanel + i % kPanel;
    if (column >= work.call.value_dim) continue;
    work.out().store(first + i / kPanel, column,
                     work.call.scale * form.output(i / kPanel, i % kPanel));
  }
}

template <class Form>
__device__ void run_panel(const Call& call) {
  const Work work(call);
  if (work.is_idle()) return;
  const Segment segment(work);
  Form& form = shared_memory<Form>();
  const bool stays = call.pairs <= band_pairs();
  Band band;
  int first = segment.begin;
  do {  // Once even for an empty segment, which passes its matrix on.
    const int count = min(Form::kTokens, segment.end - first);
    for (band.first = 0; band.first < call.pairs; band.first += band_pairs()) {
      band.pairs = min(band_pairs(), call.pairs - band.first);
      if (first == segment.begin || !stays) {
        band.load(work, first == segment.begin ? segment.source : segment.ending.matrix);
        form.prepare(work, band);
      }
      form.take(work, band, segment.position, first, count);
      __syncthreads();
      form.compute(work, band, count);
      if (first + count == segment.end || !stays) band.store(work, segment.ending.matrix);
      __syncthreads();
    }
    if (call.out.data != nullptr) write_outputs(work, form, first, count);
    __syncthreads();
    first += count;
  } while (first < segment.end);
  segment.ending.advance(call);
}

}  // namespace

__global__ __launch_bounds__(kMostThreads, kGeometry<Kernel::recurrent>.resident)  //
    void recurrent(const __grid_constant__ Call call) {
  run_panel<Recurrent>(call);
}

__global__ __launch_bounds__(kMostThreads, kGeometry<Kernel::chunkwise>.resident)  //
    void chunkwise(const __grid_constant__ Call call) {
  run_panel<Chunkwise>(call);
}

/// Turns each segment's own sum into the matrix that the next starts from.
__global__ void carry(const __grid_constant__ Call call) {
  const Work work(call);
  const int row = work.part * kCarryRows + thread() / kQuads;
  if (work.is_idle() || is_padding(work) || row >= 2 * call.pairs) return;
  const Index offset = work.in_matrix(row, work.slice * kPanel) + 4 * quad();
  const float log_decay = work.log_decay(row / 2);
  float4 entries = *reinterpret_cast<const float4*>(work.matrix() + offset);
  *reinterpret_cast<float4*>(work.partial(0) + offset) = entries;
  for (int segment = 1; segment < call.segments; ++segment) {
    const int left = work.tokens - (segment - 1) * call.segment_tokens;
    auto& partial = *reinterpret_cast<float4*>(work.partial(segment) + offset);
    entries = Fade::of(log_decay * max(0, min(left, call.segment_tokens)))(entries, partial);
    partial = entries;
  }
}

Entry panel_entry(Kernel kernel) {
  if (kernel == Kernel::recurrent) return entry_of<Recurrent>(recurrent);
  if (kernel == Kernel::chunkwise) return entry_of<Chunkwise>(chunkwise);
  return {reinterpret_cast<const void*>(carry), 0};
}

}  // namespace retain::gpu
