// The parallel form with gates, the delta rule or shared q and k: in float32, for any shape, type
// and strides. Without the delta rule, u is v.
#include "cuda/gated/chunk.cuh"

namespace retain::gpu {
namespace gated {
namespace {

/// With S the matrix before a piece whose last token is e,
///
///     u_j = β_j (v_j − Sᵀ Λ(−1, j] k_j − Σ_{n < j} ⟨k_j, Λ(n, j] k_n⟩ u_n)
///     o_j = Sᵀ Λ(−1, j] q_j + Σ_{n ≤ j} ⟨q_j, Λ(n, j] k_n⟩ u_n
///     S ← Λ(−1, e] S + Σ_n Λ(n, e] k_n u_nᵀ
///
/// A piece has 128 tokens, which is as many u as shared memory has room for.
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

/// Whether x is from 0 to `bound`. By their bits, since a comparison takes a subnormal for 0.
__device__ bool is_within(float x, float bound) {
  const unsigned bits = __float_as_uint(x);
  const unsigned most = __float_as_uint(bound);
  return bits << 1 == 0 || (bits >> 31 == most >> 31 && bits <= most);
}

}  // namespace
}  // namespace gated

__global__ __launch_bounds__(gated::kThreads, kGeometry<Kernel::gated_parallel>.resident)  //
    void gated_parallel(const __grid_constant__ Call call) {
  Work work(call);
  if (work.is_idle() || work.clock().refused != 0) return;
  if (call.first_rows != nullptr) work.stream = call.first_rows[work.stream];
  const gated::Head head(work);
  shared_memory<gated::Parallel>().run(head);
  head.advance();
}

/// Goes before every kernel that takes gates from a caller, and marks the streams that bring a g or
/// a β out of range.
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
  if (kernel == Kernel::gated_parallel) return entry_of<gated::Parallel>(gated_parallel);
  return {reinterpret_cast<const void*>(screen_gates), 0};
}

}  // namespace retain::gpu
