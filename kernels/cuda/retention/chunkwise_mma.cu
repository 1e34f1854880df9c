// The chunkwise form on tensor cores. With c the middle of a chunk of C tokens, and
// q̃_j = λ^(j−c) R q_j and k̃_n = λ^(c−n) R k_n,
//
//     o_j = q̃_jᵀ (λ^(c+1) S) + Σ_{n ≤ j} ⟨q̃_j, k̃_n⟩ v_n
//     S ← λ^C S + λ^(C−1−c) Σ_{n < C} k̃_n v_nᵀ
#include "cuda/retention/segment.cuh"
#include "cuda/retention/slab.cuh"

namespace retain::gpu {
namespace {

template <Kernel K, int KeyDim, int Chunk>
class Chunks {
 public:
  static constexpr int kThreads = kGeometry<K>.threads;
  static constexpr int kColumns = kGeometry<K>.columns;
  static constexpr int kWarps = kThreads / kWarp;
  static constexpr int kKeySquares = KeyDim / kSide;
  static constexpr int kTokenSquares = Chunk / kSide;
  static_assert(kColumns == kWarps * kSide && Chunk <= kChunk);

  /// What a chunk does to one pair's rows of S.
  struct alignas(16) Factors {
    Fade fade;   ///< λ^C
    float gain;  ///< λ^(C−1−c)
    float read;  ///< λ^(c+1)
  };

  struct Shared {
    Tile<Chunk, KeyDim> raw_queries, raw_keys;  ///< These three already receive the next chunk
    Tile<Chunk, kColumns> raw_values;           ///< while the products of this one are formed.
    Tile<Chunk, KeyDim> queries, keys;
    Tile<Chunk, Chunk> scores;
    HeadTables<KeyDim> tables;
    Factors factors[KeyDim / 2];
    Segment::Ending ending;  ///< It waits here because the widest has no register to spare.
  };

  __device__ explicit Chunks(const Work& work)
      : work_(work),
        call_(work.call),
        segment_(work),
        chunk_(min(Chunk, call_.tables.chunk[work.head])) {}

  __device__ void run() {
    fetch(segment_.begin);
    shared_.tables.fill(work_);
    if (thread() == 0) shared_.ending = segment_.ending;
    if (segment_.source != nullptr) matrix_.load(segment_.source);
    for (int first = segment_.begin; first < segment_.end; first += chunk_) {
      const int count = min(chunk_, segment_.end - first);
      wait_for_copies();
      __syncthreads();
      if (first == segment_.begin || count < chunk_) set_factors(count);
      turn(first, count);
      take_values();
      __syncthreads();
      fetch(first + count);
      if (has_output()) write_outputs(first, count);
      fold();
    }
    __syncthreads();
    matrix_.store(shared_.ending.matrix);
    shared_.ending.advance(call_);
  }

 private:
  using Matrix = Slab<kKeySquares, kColumns>;

  __device__ bool has_output() const { return call_.out.data != nullptr; }
  __device__ int centre() const { return chunk_ / 2; }

  __device__ void fetch(int first) const {
    const int count = min(chunk_, segment_.end - first);
    if (count == 0) return;
    const int key_dim = 2 * call_.pairs;
    if (has_output()) fetch_rows<kThreads>(shared_.raw_queries, queries_, first, count, key_dim);
    fetch_rows<kThreads>(shared_.raw_keys, keys_, first, count, key_dim);
    fetch_rows<kThreads>(shared_.raw_values, values_, first, count, call_.value_dim,
                         work_.slice * kColumns);
  }

  __device__ void set_factors(int count) const {
    if (thread() >= KeyDim / 2) return;
    const float log_decay = shared_.tables.log_decay[thread()];
    shared_.factors[thread()] = {Fade::of(log_decay * count),
                                 expf(log_decay * (count - 1 - centre())),
                                 expf(log_decay * (centre() + 1))};
  }

  __device__ void turn(int first, int count) const {
    using Turner = Rotor<KeyDim, kThreads>;
    const Turner rotor(call_, shared_.tables, segment_.position + first);
#pragma unroll 2
    for (int rows = 0; rows < Chunk; rows += Turner::kRowStep) {
      const int row = rows + Turner::first_row();
      const auto turns = rotor.turns(row);
      // The rows past the last are zeros, which an infinite factor would spoil.
      const auto steps = static_cast<float>(min(row, count - 1) - centre());
      rotor.apply(shared_.raw_keys.at[row], turns, -steps, shared_.keys.at[row]);
      if (!has_output()) continue;
      rotor.apply(shared_.raw_queries.at[row], turns, steps, shared_.queries.at[row]);
    }
  }

  /// This warp's columns of V, transposed.
  __device__ void take_values() {
#pragma unroll
    for (int i = 0; i < 2 * kTokenSquares; ++i) {
      const int token = i * 8 + lane_column();
      const Packed even = shared_.raw_values.template as<Packed>(token, Matrix::own_column());
      const Packed odd = shared_.raw_values.template as<Packed>(token + 1, Matrix::own_column());
      own_values_[i / 2].quarter[i % 2 * 2] = firsts(even, odd);
      own_values_[i / 2].quarter[i % 2 * 2 + 1] = seconds(even, odd);
    }
    if (call_.v.dtype != DType::f16) return;
    for (Fragment& square : own_values_) {
      for (Packed& quarter : square.quarter) quarter = f16_to_bf16(quarter);
    }
  }

  /// The warps share out the squares on and below the diagonal.
  __device__ void score() const {
#pragma unroll 1
    for (int index = warp(); index < kTokenSquares * (kTokenSquares + 1) / 2; index += kWarps) {
      const int square_row = (index >= 1) + (index >= 3) + (index >= 6);
      const int top = square_row * kSide;
      const int left = (index - square_row * (square_row + 1) / 2) * kSide;
      Sum scores;
#pragma unroll
      for (int channel = 0; channel < KeyDim; channel += kSide) {
        scores.add_product(shared_.queries.left(top, channel),
                           shared_.keys.right_transposed(left, channel));
      }
      scores.for_each([&](float& score, int row, int column, int) {
        if (left + column > top + row) score = 0;
      });
      const Fragment rounded = scores.as_left();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        shared_.scores.template as<Packed>(top + i % 2 * 8 + lane_row(),
                                           left + i / 2 * 8 + lane_column()) = rounded.quarter[i];
      }
    }
  }

  __device__ void write_outputs(int first, int count) const {
    score();
    Sum outputs[kTokenSquares];
#pragma unroll
    for (int square = 0; square < kKeySquares; ++square) {
      const Fragment entries =
          matrix_.at[square].as_left(shared_.factors[Matrix::pair_of(square, 0)].read,
                                     shared_.factors[Matrix::pair_of(square, 1)].read);
#pragma unroll
      for (int j = 0; j < kTokenSquares; ++j) {
        outputs[j].add_product(entries,
                               shared_.queries.right_transposed(j * kSide, square * kSide));
      }
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < kTokenSquares; ++j) {
#pragma unroll
      for (int n = 0; n <= j; ++n) {
        outputs[j].add_product(own_values_[n],
                               shared_.scores.right_transposed(j * kSide, n * kSide));
      }
    }
    matrix_.write(outputs, out_, first, count);
  }

  /// Tensor cores truncate their sums, so each chunk's starts from zero and joins S in an FMA.
  __device__ void fold() {
#pragma unroll
    for (int square = 0; square < kKeySquares; ++square) {
      // Keeps ptxas from forming so many updates ahead that the widest spills.
      if (KeyDim > 128 && square % 4 == 0) __syncwarp();
      Sum update;
#pragma unroll
      for (int n = 0; n < kTokenSquares; ++n) {
        update.add_product(own_values_[n], shared_.keys.right(n * kSide, square * kSide));
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Factors factors = shared_.factors[Matrix::pair_of(square, half)];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float& entry = matrix_.at[square].half[half][i];
          entry = factors.fade(entry, factors.gain * update.half[half][i]);
        }
      }
    }
  }

  const Work& work_;
  const Call& call_;
  const Segment segment_;
  const int chunk_;  ///< Shorter than Chunk for a head whose decay is steep.
  const Rows queries_ = work_.q(), keys_ = work_.k(), values_ = work_.v(), out_ = work_.out();
  Shared& shared_ = shared_memory<Shared>();
  Matrix matrix_ = {work_};
  Fragment own_values_[kTokenSquares];
};

}  // namespace

/// The widest takes half chunks, so that its tiles fit shared memory and its matrix the registers.
template <Kernel K, int KeyDim>
using ChunksFor = Chunks<K, KeyDim, KeyDim <= 128 ? kChunk : kChunk / 2>;

template <Kernel K, int KeyDim>
__global__ __launch_bounds__(kGeometry<K>.threads, kGeometry<K>.resident)  //
    void chunkwise_mma(const __grid_constant__ Call call) {
  const Work work(call);
  if (Segment::has_work(work)) ChunksFor<K, KeyDim>(work).run();
}

/// Turns each segment's own sum into the matrix that the next starts from.
__global__ void carry(const __grid_constant__ Call call) {
  constexpr int kQuads = kPanel / 4;
  const Work work(call);
  const int row = work.part * kCarryRows + thread() / kQuads;
  const int column = work.slice * kPanel + thread() % kQuads * 4;
  if (!is_for_tensor_cores(work) || row >= 2 * call.pairs || column >= call.value_dim) return;
  const auto entries_of = [&](float* matrix) -> float4& {
    return *reinterpret_cast<float4*>(matrix + work.in_matrix(row, column));
  };
  const int length = Segment::length(work);
  const Fade fade = Fade::of(work.log_decay(row / 2) * length);
  float4 entries = entries_of(Segment::partial(work, 0)) = entries_of(work.matrix());
  for (int segment = 1; segment * length < work.tokens; ++segment) {
    float4& partial = entries_of(Segment::partial(work, segment));
    partial = entries = fade(entries, partial);
  }
}

template <Kernel K, int KeyDim>
static Entry entry() {
  return entry_of<typename ChunksFor<K, KeyDim>::Shared>(chunkwise_mma<K, KeyDim>);
}

Entry chunkwise_mma_entry(Kernel kernel) {
  if (kernel == Kernel::carry) return {reinterpret_cast<const void*>(carry), 0};
  if (kernel == Kernel::chunkwise_mma_64) return entry<Kernel::chunkwise_mma_64, 64>();
  if (kernel == Kernel::chunkwise_mma_128) return entry<Kernel::chunkwise_mma_128, 128>();
  return entry<Kernel::chunkwise_mma_256, 256>();
}

}  // namespace retain::gpu
