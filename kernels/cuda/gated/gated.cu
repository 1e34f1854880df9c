// Retention with gates, the delta rule or shared q and k: in float32, for any shape, type and
// strides. Without the delta rule, u is v.
#include "cuda/gated/chunk.cuh"

namespace retain::gpu {
namespace gated {
namespace {

/// u_m = β_m (v_m − Sᵀ λ_m k_m)        S ← diag(λ_m) S + k_m u_mᵀ        o_m = Sᵀ q_m
struct Recurrent {
  struct alignas(16) Row {
    float q, k;
    Fade fade;
  };

  __device__ void run(const Head& head) {
    Band band(head);
    if (band.is_whole()) band.load();
    for (int token = 0; token < head.tokens; ++token) {
      float4 u = head.value(token);
      if (head.has_delta_rule()) {
        const float beta = head.beta(token);
        u = scaled(beta, multiply_add(-1, recall(band, token), u));
      }
      const float4 output = update(band, token, u);
      if (group() == 0) head.write(token, output);
    }
    if (band.is_whole()) band.store();
  }

  __device__ void take(Band& band, int token) {
    if (!band.is_whole()) band.load();
    __syncthreads();
    Row row = {};
    if (band.has_row(thread())) {
      const auto [q, k, log_decay] = band.head.pair(token, (band.first + thread()) / 2);
      const auto own = [](float2 pair) { return thread() % 2 == 0 ? pair.x : pair.y; };
      row = {own(q), own(k), Fade::of(own(log_decay))};
    }
    rows[place(thread())] = row;
    __syncthreads();
  }

  __device__ float4 recall(Band& band, int token) {
    float4 sum = {};
    band.for_each([&] {
      take(band, token);
      if (!band.head.has_columns()) return;
      band.for_each_row([&](const float4& entries, int index) {
        const Row row = rows[place(index)];
        sum = multiply_add(row.fade(row.k, 0), entries, sum);
      });
    });
    return across_groups(sum);
  }

  __device__ float4 update(Band& band, int token, float4 u) {
    float4 sum = {};
    band.for_each([&] {
      if (!band.is_whole() || !band.head.has_delta_rule()) take(band, token);
      if (!band.head.has_columns()) return;
      band.for_each_row([&](float4& entries, int index) {
        const Row row = rows[place(index)];
        entries = row.fade(entries, scaled(row.k, u));
        sum = multiply_add(row.q, entries, sum);
      });
      if (!band.is_whole()) band.store();
    });
    return across_groups(sum);
  }

  __device__ static float4 across_groups(float4 x) {
    for (int apart = 4; apart < kWarp; apart *= 2) x = x + from_lane(apart, x);
    return x;
  }

  /// With a gap after every four, to spread the groups over the banks.
  __device__ static int place(int row) { return row + row / 4; }

  Row rows[kBandRows + kBandRows / 4];
};

/// With S the matrix before a chunk whose last token is e,
///
///     u_j = β_j (v_j − Sᵀ Λ(−1, j] k_j − Σ_{n < j} ⟨k_j, Λ(n, j] k_n⟩ u_n)
///     o_j = Sᵀ Λ(−1, j] q_j + Σ_{n ≤ j} ⟨q_j, Λ(n, j] k_n⟩ u_n
///     S ← Λ(−1, e] S + Σ_n Λ(n, e] k_n u_nᵀ
struct Chunkwise {
  __device__ void run(const Head& head) {
    Band band(head);
    if (band.is_whole()) band.load();
    for (int first = 0; first < head.tokens; first += kTokens) {
      const Span span(first, head.tokens);
      Outputs outputs(head, span);
      band.for_each([&] {
        chunk.take(band, span);
        if (!band.is_whole()) band.load();
        outputs.read(chunk, band);
      });
      outputs.solve(chunk.own_scores, values);
      band.for_each([&] {
        if (!band.is_whole()) {
          chunk.take_keys(band, span, 0);
          band.load();
        }
        fold(chunk, values, span.count, band,
             [&](float4 old, float4 update, int row) { return chunk.fade[row](old, update); });
        if (!band.is_whole()) band.store();
      });
    }
    if (band.is_whole()) band.store();
  }

  Chunk chunk;
  Values values;
};

/// The same equations over a piece of 128 tokens, which is as many u as shared memory has room for.
/// Every query scores every earlier key of its piece, and the matrix changes only between pieces.
struct Parallel {
  static constexpr int kPiece = 128;

  __device__ void run(const Head& head) {
    for (int begin = 0; begin < head.tokens; begin += kPiece) {
      const int end = min(begin + kPiece, head.tokens);
      for (int first = begin; first < end; first += kTokens) answer(head, begin, {first, end});
      fold_piece(head, begin, end);
    }
  }

  __device__ void answer(const Head& head, int begin, Span span) {
    Outputs outputs(head, span);
    Band band(head);
    band.for_each([&] {
      chunk.take(band, span);
      float gap = 0;
      for (int keys = span.first - kTokens; keys >= begin; keys -= kTokens) {
        gap = chunk.take_keys(band, {keys, span.first}, gap);
        chunk.score_earlier(band, scores);
        outputs.read(scores, values_of(keys));
      }
      band.load();
      if (span.first > begin) {
        band.for_each_row(
            [&](float4& entries, int row) { entries = chunk.fade[row](entries, {}); });
      }
      outputs.read(chunk, band);
    });
    outputs.solve(chunk.own_scores, values_of(span.first));
  }

  __device__ void fold_piece(const Head& head, int begin, int end) {
    Band sum(head);
    sum.for_each([&] {
      sum.clear();
      float gap = 0;
      for (int keys = (end - 1) / kTokens * kTokens; keys >= begin; keys -= kTokens) {
        const Span span(keys, end);
        gap = chunk.take_keys(sum, span, gap);
        fold(chunk, values_of(keys), span.count, sum,
             [](float4 later, float4 update, int) { return later + update; });
      }
      sum.for_each_stored([&](float4 update, float4& stored, int row) {
        stored = chunk.fade[row](stored, update);
      });
    });
  }

  __device__ Values& values_of(int first) { return values[first % kPiece / kTokens]; }

  Chunk chunk;
  Scores scores;
  Values values[kPiece / kTokens];
};

template <class Form>
__device__ void run(const Call& call) {
  const Work work(call);
  if (work.is_idle()) return;
  const Head head(work);
  if (head.clock().refused != 0) {
    for (int m = group(); m < head.tokens; m += kGroups) head.write(m, {NAN, NAN, NAN, NAN});
    return;
  }
  shared_memory<Form>().run(head);
  head.advance();
}

/// Whether x is from 0 to `bound`. By their bits, since a comparison takes a subnormal for 0.
__device__ bool is_within(float x, float bound) {
  const unsigned bits = __float_as_uint(x);
  const unsigned most = __float_as_uint(bound);
  return bits << 1 == 0 || (bits >> 31 == most >> 31 && bits <= most);
}

}  // namespace
}  // namespace gated

__global__ __launch_bounds__(gated::kThreads, kGeometry<Kernel::gated_recurrent>.resident)  //
    void gated_recurrent(const __grid_constant__ Call call) {
  gated::run<gated::Recurrent>(call);
}

__global__ __launch_bounds__(gated::kThreads, kGeometry<Kernel::gated_chunkwise>.resident)  //
    void gated_chunkwise(const __grid_constant__ Call call) {
  gated::run<gated::Chunkwise>(call);
}

__global__ __launch_bounds__(gated::kThreads, kGeometry<Kernel::gated_parallel>.resident)  //
    void gated_parallel(const __grid_constant__ Call call) {
  gated::run<gated::Parallel>(call);
}

/// Goes before each of those, and marks the streams that bring a g or a β out of range.
__global__ void screen_gates(const __grid_constant__ Call call) {
  constexpr int kTokens = kGeometry<Kernel::screen_gates>.tokens;
  constexpr int kThreads = kGeometry<Kernel::screen_gates>.threads;
  const Work work(call);
  if (work.is_idle()) return;
  const int first = work.part * kTokens;
  const int count = min(kTokens, work.tokens - first);
  const auto is_sound = [&](const Array& array, int channels, float bound) {
    const Rows rows(array, work.stream, work.head);
    bool all = true;
    for (int i = thread(); i < count * channels; i += kThreads) {
      all &= gated::is_within(rows.load(first + i / channels, i % channels), bound);
    }
    return all;
  };
  unsigned refused = 0;
  if (call.gate_dim > 0 && !is_sound(call.g, call.gate_dim, -INFINITY)) refused |= kBadGate;
  if (call.beta.data != nullptr && !is_sound(call.beta, 1, 2)) refused |= kBadBeta;
  if (refused == 0) return;
  atomicOr(&work.clock().refused, refused);
  if (call.also_refused != nullptr) atomicOr(call.also_refused, refused);
}

Entry gated_entry(Kernel kernel) {
  if (kernel == Kernel::gated_recurrent) return entry_of<gated::Recurrent>(gated_recurrent);
  if (kernel == Kernel::gated_chunkwise) return entry_of<gated::Chunkwise>(gated_chunkwise);
  if (kernel == Kernel::gated_parallel) return entry_of<gated::Parallel>(gated_parallel);
  return {reinterpret_cast<const void*>(screen_gates), 0};
}

}  // namespace retain::gpu
