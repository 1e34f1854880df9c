// The chunkwise form in float32, for any spec, type and strides. With S the matrix before a chunk,
//
//     u_j = v_j,  or  β_j (v_j − Sᵀ Λ(−1, j] k_j − Σ_{n < j} ⟨Λ(n, j] k_j, k_n⟩ u_n)
//     o_j = Sᵀ Λ(−1, j] q_j + Σ_{n ≤ j} ⟨Λ(n, j] q_j, k_n⟩ u_n
//
// Chunks lie on a grid of absolute positions. Until one closes, its k, u and g wait in the log, and
// S is only read. Each sum has one order, which Dk and the token's place in its chunk decide, so
// the bits do not depend on how a stream is cut or batched.
//
// The recurrent form folds every token, and only then reads o = Sᵀ q.
#include "cuda/retention/strip.cuh"

namespace retain::gpu {
namespace grid {
namespace {

template <int Width>
struct Shared {
  alignas(16) Columns<Width> values[kGridChunk][kWarp];  ///< v, until it becomes u.
  float betas[kGroup];
  Head head;
  /// A launch has room for as many as it has warps.
  StripMemory<Width> strips[kGeometry<Kernel::chunkwise_fma_wide>.threads / kWarp];
};

/// A block takes 32·Width columns of one head, across which no sum runs.
template <int Width>
class Chunks {
 public:
  using Own = Columns<Width>;

  __device__ explicit Chunks(const Call& call) : call_(call) {}

  /// If it settles, the last chunk is folded even if it is not full.
  __device__ void run(bool settles) {
    const Advance& advance = head_.advance;
    if (strip_.is_whole()) strip_.for_each([&] { strip_.load(advance.source); });
    for (int start = -advance.pending; start < head_.tokens;) {
      const auto place = static_cast<int>(advance.position + start + call_.chunk_offset);
      const int room = call_.chunk_tokens - (place & (call_.chunk_tokens - 1));
      const int count = min(room, head_.tokens - start);
      if (start == advance.earlier_at) for_each_strip([&] { strip_.store(advance.earlier); });
      recall_values(start, min(-start, count));
      int taken = 0;
      for (int first = max(0, -start); first < count; first += kGroup) {
        const Span span = {start, first, min(first + kGroup, count)};
        answer(span, taken);
        if (strip_.is_whole()) taken = span.last;
      }
      if (count == room || settles) fold({start, count - 1, count}, taken);
      start += count;
    }
    wait_for_copies();
    if (has_folded_ ? strip_.is_whole() : settles)
      for_each_strip([&] { strip_.store(advance.target); });
  }

 private:
  __device__ bool has_output() const { return call_.out.data != nullptr; }
  __device__ bool is_recurrent() const { return call_.chunk_tokens == 1; }

  template <class Visit>
  __device__ void for_each_strip(const Visit& visit) {
    strip_.for_each([&] {
      if (!strip_.is_whole())
        strip_.load(has_folded_ ? head_.advance.target : head_.advance.source);
      visit();
    });
  }

  __device__ void recall_values(int start, int count) {
    constexpr int kPieces = kWarp * Width / 4;
    const int column = head_.slice * kWarp * Width + thread() % kPieces * 4;
#pragma unroll 1
    for (int n = thread() / kPieces; n < count; n += threads() / kPieces) {
      copy_async(reinterpret_cast<float4*>(shared_.values[n]) + thread() % kPieces,
                 head_.record(start + n) + column, column < call_.value_dim);
    }
  }

  /// Calls visit(j) for the tokens of the span that fall to this warp.
  template <class Visit>
  __device__ static void share_out(Span span, const Visit& visit) {
#pragma unroll 1
    for (int j = span.first + warp(); j < span.last; j += warps()) visit(j);
  }

  __device__ void take_value(Span span, int j) {
    const Rows v(call_.v, head_.v);
    Own value;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      value.at[i] = v.load(span.start + j, min(strip_.column() + i, call_.value_dim - 1));
    }
    if (strip_.has_delta_rule() && lane() == 0) {
      shared_.betas[j - span.first] = Rows(call_.beta, head_.beta).load(span.start + j, 0);
    }
    shared_.values[j][lane()] = value;
  }

  /// The strips have the chunk's first `taken` tokens already.
  __device__ void answer(Span span, int taken) {
    const bool asks = has_output() && !is_recurrent();
    for_each_strip([&] {
      strip_.take(span, taken);
      if (!asks && !strip_.has_delta_rule()) return;
      strip_.score(span);
      strip_.decay_readers(span, asks);
      if (asks) strip_.read(kQueries, span.last - span.first);
      if (strip_.has_delta_rule()) strip_.read(kKeys, span.last - span.first);
    });
    share_out(span, [&](int j) { take_value(span, j); });
    __syncthreads();
    if (strip_.has_delta_rule()) {
      if (warp() == 0) solve(span);
      __syncthreads();
    }
    share_out(span, [&](int j) {
      const int token = span.start + j;
      if (asks) write(token, total(kQueries, j - span.first, j + 1));
      if (token < head_.advance.first_logged || strip_.column() >= call_.value_dim) return;
      *reinterpret_cast<Own*>(head_.record(token) + strip_.column()) = shared_.values[j][lane()];
    });
    __syncthreads();
  }

  /// What a reader has found in the matrix, and in the chunk's first tokens. Later ones are passed
  /// over and not weighted by zero, so that a NaN cannot reach back.
  __device__ Own total(Reader reader, int member, int tokens) const {
    Own sum = {};
    float score = 0;  // Of token lane().
#pragma unroll 2
    for (int i = 0; i < warps(); ++i) {
      sum.add(1, shared_.strips[i].sums[reader][member][lane()]);
      if (lane() < tokens) score += shared_.strips[i].scores[reader][member][lane()];
    }
#pragma unroll 4
    for (int n = 0; n < tokens; ++n) {
      sum.add(__shfl_sync(kAllLanes, score, n), shared_.values[n][lane()]);
    }
    return sum;
  }

  /// Finds each u in turn, by forward substitution.
  __device__ void solve(Span span) {
#pragma unroll 1
    for (int j = span.first; j < span.last; ++j) {
      Own residual = shared_.values[j][lane()];
      residual.add(-1, total(kKeys, j - span.first, j));
      Own u = {};
      u.add(shared_.betas[j - span.first], residual);
      shared_.values[j][lane()] = u;
    }
  }

  __device__ void write(int token, Own sum) const {
    const Rows out(call_.out, head_.out);
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      const int column = strip_.column() + i;
      if (column < call_.value_dim) out.store(token, column, call_.scale * sum.at[i]);
    }
  }

  /// The span is the chunk's last token.
  __device__ void fold(Span span, int taken) {
    const bool asks = has_output() && is_recurrent() && span.start >= 0;
    wait_for_copies();
    __syncthreads();
    for_each_strip([&] {
      if (taken < span.last) strip_.take(span, taken);
      strip_.fold(shared_.values, span.last);
      if (asks) strip_.read(kQueries, 1);
      if (!strip_.is_whole()) strip_.store(head_.advance.target);
    });
    has_folded_ = true;
    __syncthreads();
    if (!asks) return;
    if (warp() == 0) write(span.start, total(kQueries, 0, 0));
    __syncthreads();
  }

  const Call& call_;
  Shared<Width>& shared_ = shared_memory<Shared<Width>>();
  const Head& head_ = shared_.head;
  Strip<Width> strip_ = {call_, head_, shared_.strips[warp()]};
  bool has_folded_ = false;
};

/// How many tokens are pending after a call that does not settle.
__device__ int pending_after(const Call& call, std::uint64_t position, int pending, int tokens) {
  const auto place = static_cast<int>(position + tokens + call.chunk_offset);
  return min(pending + tokens, place & (call.chunk_tokens - 1));
}

__device__ Advance advance_of_slot(const Work& work) {
  const Call& call = work.call;
  const Clock& clock = work.clock();
  float* matrices = call.matrices + work.slot * call.slot_floats;
  float* log = matrices + call.heads * call.matrix_floats;
  const int left = pending_after(call, clock.position, clock.pending, work.tokens);
  const int first_logged = max(work.tokens - left, 0);
  return {clock.position, matrices,       matrices,      nullptr,      log,
          kPendingRows,   clock.next_row, clock.pending, first_logged, kAll};
}

__device__ void advance_clock(const Call& call, const Head& head, bool settles) {
  const Advance& from = head.advance;
  Clock& clock = *head.clock;
  clock.position = from.position + head.tokens;
  clock.pending = settles ? 0 : pending_after(call, from.position, from.pending, head.tokens);
  clock.next_row = (from.next_row + head.tokens - from.first_logged) % kPendingRows;
}

/// Also for the streams that it would leave to another kernel.
__device__ void give_nan(const Work& work, int columns) {
  const int first = work.slice * columns;
  for (int token = warp(); token < work.tokens; token += warps()) {
    for (int column = first + lane(); column < min(first + columns, work.call.value_dim);
         column += kWarp) {
      work.out().store(token, column, NAN);
    }
  }
}

template <int Width>
__device__ void run(const Call& call) {
  Work work(call);
  const bool has_clock = call.advances == nullptr;
  if (has_clock && work.is_idle()) return;
  if (has_clock && work.clock().refused != 0) return give_nan(work, kWarp * Width);
  const bool settles = work.tokens > call.most_fma_tokens;
  if (settles && has_clock && work.clock().pending == 0) return;
  if (settles) work.tokens = 0;
  if (!has_clock) work.stream = call.first_rows[work.slot];
  Head& head = shared_memory<Shared<Width>>().head;
  if (thread() == 0) {
    head = {work, has_clock ? advance_of_slot(work) : call.advances[work.slot], &work.clock()};
  }
  __syncthreads();
  Chunks<Width>(call).run(settles);
  if (has_clock && is_last_to_arrive(call, *head.clock)) advance_clock(call, head, settles);
}

}  // namespace
}  // namespace grid

template <Kernel K>
__global__ __launch_bounds__(kGeometry<K>.threads, kGeometry<K>.resident)  //
    void chunkwise_fma(const __grid_constant__ Call call) {
  grid::run<kGeometry<K>.columns / kWarp>(call);
}

template <Kernel K>
static Entry entry(int threads) {
  constexpr int kWidth = kGeometry<K>.columns / kWarp;
  Entry entry = entry_of<grid::Shared<kWidth>>(chunkwise_fma<K>);
  entry.most_shared_bytes = entry.shared_bytes;
  entry.shared_bytes -=
      (kGeometry<K>.threads - threads) / kWarp * sizeof(grid::StripMemory<kWidth>);
  return entry;
}

Entry chunkwise_fma_entry(Kernel kernel, int threads) {
  return kernel == Kernel::chunkwise_fma_wide ? entry<Kernel::chunkwise_fma_wide>(threads)
                                              : entry<Kernel::chunkwise_fma_narrow>(threads);
}

}  // namespace retain::gpu
