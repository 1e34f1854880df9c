// A warp's share of a chunk in float32: 32 channels of q and k, and those rows of the matrix, of
// which a lane has `Width` columns. With Λ(n, j] the product of λ over the tokens after n and up to
// j, every factor is such a Λ. None is divided by another, so no gate is too steep.
#pragma once

#include "cuda/common/lanes.cuh"

namespace retain::gpu::grid {

constexpr int kRows = 2 * kPairsPerWarp;
constexpr int kQuads = kRows / 4;
/// Tokens that are answered together. No sum runs across them.
constexpr int kGroup = kWarp / kQuads;
static_assert(kRows == kWarp);

__device__ inline int threads() { return static_cast<int>(blockDim.x); }
__device__ inline int warps() { return threads() / kWarp; }

/// What reads the past: q, and under the delta rule k.
enum Reader { kQueries, kKeys, kReaders };

template <int Width>
struct alignas(Width * sizeof(float)) Columns {
  __device__ void add(float factor, const Columns& x) {
#pragma unroll
    for (int i = 0; i < Width; ++i) at[i] = fmaf(factor, x.at[i], at[i]);
  }

  float at[Width];
};

/// Tokens [first, last) of the chunk that starts at the call's token `start`.
struct Span {
  int start, first, last;
};

/// The block's head of its stream. It lies in shared memory, since the matrix takes the registers.
struct Head {
  /// From what the call does to the whole stream.
  __device__ Head(const Work& work, const Advance& whole, Clock* clock)
      : advance(whole),
        q(Rows(work.call.q, work.stream, work.head / work.call.query_group).first),
        k(Rows(work.call.k, work.stream, work.head / work.call.key_group).first),
        v(work.v().first),
        g(Rows(work.call.g, work.stream, work.head).first),
        beta(Rows(work.call.beta, work.stream, work.head).first),
        out(work.out().first),
        theta(work.call.tables.theta + Index{work.head} * work.call.pairs),
        log_decay(work.call.tables.log_decay + Index{work.head} * work.call.pairs),
        matrix(work.head * work.call.matrix_floats),
        row_floats(Index{work.call.heads} * work.call.record.floats),
        clock(clock),
        slice(work.slice),
        tokens(work.tokens) {
    advance.log += Index{work.head} * work.call.record.floats;
  }

  /// Of a token that is pending, or is to be logged.
  __device__ float* record(int token) const {
    int row = advance.next_row + (token < 0 ? token : token - advance.first_logged);
    row += row < 0 ? advance.log_rows : row >= advance.log_rows ? -advance.log_rows : 0;
    return advance.log + row * row_floats;
  }

  Advance advance;
  char *q, *k, *v, *g, *beta, *out;
  const std::uint64_t* theta;
  const float* log_decay;
  Index matrix;  ///< Where it starts among those of all heads.
  Index row_floats;
  Clock* clock;
  int slice, tokens;
};

template <int Width>
struct alignas(16) StripMemory {
  float keys[kGridChunk][kRows];
  float log_decay[kGridChunk][kRows], decay[kGridChunk][kRows];
  float readers[kReaders][kGroup][kRows];
  // These two are the strip's terms of sums over all channels.
  float scores[kReaders][kGroup][kGridChunk];
  Columns<Width> sums[kReaders][kGroup][kWarp];
  Fade fade[kRows];
};

template <int Width>
class Strip {
 public:
  using Own = Columns<Width>;

  __device__ Strip(const Call& call, const Head& head, StripMemory<Width>& memory)
      : head_(head), call_(call), memory_(memory) {}

  __device__ bool has_delta_rule() const { return call_.beta.data != nullptr; }
  /// The first of this lane's.
  __device__ int column() const { return (head_.slice * kWarp + lane()) * Width; }

  /// Whether each warp has one strip, as it has up to Dk = 256. That then stays in registers for
  /// the whole call. The wide kernel has registers for nothing else.
  __device__ bool is_whole() const { return Width > 1 || key_dim() <= threads(); }

  /// Calls visit() with this as each of the warp's strips in turn.
  template <class Visit>
  __device__ void for_each(const Visit& visit) {
    top_ = warp() * kRows;
#pragma unroll 1
    do {
      visit();
      if (Width == 1) top_ += threads();
    } while (Width == 1 && top_ < key_dim());
  }

  // These two take the matrices of all heads.
  __device__ void load(const float* matrices) {
    const int rows = matrices != nullptr ? stored_rows() : 0;
    const float* first = matrices != nullptr ? matrices + offset() : nullptr;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      matrix_[row] = row < rows ? *reinterpret_cast<const Own*>(first + row * kPanel) : Own{};
    }
  }
  __device__ void store(float* matrices) const {
    const int rows = stored_rows();
    float* first = matrices + offset();
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row < rows) *reinterpret_cast<Own*>(first + row * kPanel) = matrix_[row];
    }
  }

  /// Brings in the keys and decays of the chunk's tokens from `from` to the span's end, and the
  /// span's queries.
  __device__ void take(Span span, int from) {
    __syncwarp();
    recall(span.start, from, min(-span.start, span.last));
#pragma unroll 1
    for (int n = max(from, -span.start) + lane() / kPairsPerWarp; n < span.last; n += 2) {
      take_new(span, n);
    }
    const float table = head_.log_decay[min((top_ + lane()) / 2, call_.pairs - 1)];
    wait_for_copies();
    __syncwarp();
#pragma unroll 4
    for (int n = from; n < span.last; ++n) {
      memory_.decay[n][lane()] = decay_of(memory_.log_decay[n][lane()] += table);
    }
    __syncwarp();
  }

  /// ⟨Λ(n, j] x_j, k_n⟩ for each reader x_j of the span and n ≤ j. Eight lanes share a reader,
  /// which decays as they go back through the keys.
  __device__ void score(Span span) {
    const int member = lane() / kQuads;
    const int j = min(span.first + member, span.last - 1);
    float4 query = quad_of(memory_.readers[kQueries][j - span.first]);
    float4 key = quad_of(memory_.keys[j]);
#pragma unroll 2
    for (int n = span.last - 1; n >= 0; --n) {
      const float4 earlier = quad_of(memory_.keys[n]);
      const float4 decay = quad_of(memory_.decay[n]);
      const auto step = [&](Reader reader, float4& x) {
        float sum = add_dot(x, earlier, 0);
        for (int apart = 1; apart < kQuads; apart *= 2) sum += from_lane(apart, sum);
        float& score = memory_.scores[reader][member][n];
        if (lane() % kQuads == 0) score = is_first() ? sum : score + sum;
        if (n <= j) x = x * decay;
      };
      step(kQueries, query);
      if (has_delta_rule()) step(kKeys, key);
    }
    __syncwarp();
  }

  /// Gives the span's readers the factor Λ(−1, j], which takes them back to the chunk's start.
  __device__ void decay_readers(Span span, bool queries_too) {
    float since_start = 0;
    int j = 0;
#pragma unroll 4
    for (; j < span.first; ++j) since_start += memory_.log_decay[j][lane()];
#pragma unroll 1
    for (; j < span.last; ++j) {
      const Fade fade = Fade::of(since_start += memory_.log_decay[j][lane()]);
      float& query = memory_.readers[kQueries][j - span.first][lane()];
      if (queries_too) query = fade(query, 0);
      memory_.readers[kKeys][j - span.first][lane()] = fade(memory_.keys[j][lane()], 0);
    }
    __syncwarp();
  }

  /// Sᵀ x for the first `count` of one kind of reader.
  __device__ void read(Reader reader, int count) {
#pragma unroll 1
    for (int member = 0; member < count; ++member) {
      const auto* factors = reinterpret_cast<const float4*>(memory_.readers[reader][member]);
      Own& total = memory_.sums[reader][member][lane()];
      Own even = is_first() ? Own{} : total;
      Own odd = {};
#pragma unroll
      for (int row = 0; row < kRows; row += 4) {
        const float4 x = factors[row / 4];
        even.add(x.x, matrix_[row]);
        odd.add(x.y, matrix_[row + 1]);
        even.add(x.z, matrix_[row + 2]);
        odd.add(x.w, matrix_[row + 3]);
      }
      even.add(1, odd);
      total = even;
    }
  }

  /// S ← Λ(−1, e] S + Σ_{n ≤ e} Λ(n, e] k_n u_nᵀ, with e = count − 1. The sum starts from zero, so
  /// that S is rounded once for all of the tokens. It uses the keys up.
  __device__ void fold(const Own (*values)[kWarp], int count) {
    constexpr int kAtOnce = 8;
    float to_end = 0;
#pragma unroll 2
    for (int n = count - 1; n >= 0; --n) {
      memory_.keys[n][lane()] *= decay_of(to_end);
      to_end += memory_.log_decay[n][lane()];
    }
    memory_.fade[lane()] = Fade::of(to_end);
    __syncwarp();
#pragma unroll
    for (int rows = 0; rows < kRows; rows += kAtOnce) {
      if (top_ + rows >= key_dim()) break;
      Own update[kAtOnce] = {};
#pragma unroll 1
      for (int n = 0; n < count; ++n) {
        const Own u = values[n][lane()];
#pragma unroll
        for (int row = 0; row < kAtOnce; row += 4) {
          const float4 k = reinterpret_cast<const float4&>(memory_.keys[n][rows + row]);
          update[row].add(k.x, u);
          update[row + 1].add(k.y, u);
          update[row + 2].add(k.z, u);
          update[row + 3].add(k.w, u);
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce * Width; ++i) {
        float& entry = matrix_[rows + i / Width].at[i % Width];
        entry = memory_.fade[rows + i / Width](entry, update[i / Width].at[i % Width]);
      }
    }
  }

 private:
  __device__ int key_dim() const { return 2 * call_.pairs; }
  __device__ bool is_first() const { return Width > 1 || top_ < threads(); }
  __device__ int stored_rows() const { return column() < call_.value_dim ? key_dim() - top_ : 0; }
  __device__ Index offset() const {
    return head_.matrix + (Index{column() / kPanel} * key_dim() + top_) * kPanel +
           column() % kPanel;
  }
  __device__ static float4& quad_of(float* row) {
    return reinterpret_cast<float4*>(row)[lane() % kQuads];
  }

  /// Starts to copy the keys and gates of pending tokens, all at once.
  __device__ void recall(int start, int from, int to) {
    const Record& places = call_.record;
    const int row = top_ + lane() % kQuads * 4;
    const int gate = call_.gate_dim > 1 ? row : 0;
#pragma unroll 1
    for (int n = from + lane() / kQuads; n < to; n += kGroup) {
      const float* record = head_.record(start + n);
      copy_async(&quad_of(memory_.keys[n]), record + places.key + row, row < key_dim());
      copy_async(&quad_of(memory_.log_decay[n]), record + places.gate + gate,
                 gate < places.gate_floats);
    }
  }

  /// One pair of one of the call's own tokens.
  __device__ void take_new(Span span, int n) {
    const int token = span.start + n;
    const int index = lane() % kPairsPerWarp;
    const int row = top_ + 2 * index;
    const int pair = min(row / 2, call_.pairs - 1);  // So that no branch keeps the loads apart.
    const auto load = [&](const Rows& rows) { return load_pair(call_, rows, token, pair); };
    float2 q = load({call_.q, head_.q});
    float2 k = load({call_.k, head_.k});
    const float2 g = call_.gate_dim > 0 ? load({call_.g, head_.g}) : float2{};
    if (const std::uint64_t theta = head_.theta[pair]; theta != 0) {
      const float2 turn = turn_at(theta, head_.advance.position + token);
      q = rotate(q, turn);
      k = rotate(k, turn);
    }
    if (row >= key_dim()) q = k = {};

    const auto put = [](float* to, float2 x) { *reinterpret_cast<float2*>(to) = x; };
    put(&memory_.keys[n][2 * index], k);
    put(&memory_.log_decay[n][2 * index], g);
    if (n >= span.first) put(&memory_.readers[kQueries][n - span.first][2 * index], q);
    if (head_.slice != 0 || token < head_.advance.first_logged) return;
    const Record& places = call_.record;
    if (row < places.gate - places.key) put(head_.record(token) + places.key + row, k);
    if (row < places.gate_floats) put(head_.record(token) + places.gate + row, g);
  }

  const Head& head_;
  const Call& call_;
  StripMemory<Width>& memory_;
  int top_ = 0;
  Own matrix_[kRows] = {};
};

}  // namespace retain::gpu::grid
