// From 16-bit rows in device memory to the operands of tensor cores. Those are bfloat16 whatever
// the input is, since a factor of decay needs its range.
#pragma once

#include "cuda/common/work.cuh"

namespace retain::gpu {

constexpr float kLog2E = 1.442695041F;
constexpr int kSide = 16;  ///< Of a Fragment and of a Sum.
constexpr int kPiece = 8;  ///< Numbers in 16 bytes.

// Lane 4g + t holds rows g and g + 8 of a Sum, in columns 2t and 2t + 1 of each half.
__device__ inline int lane_row() { return lane() / 4; }
__device__ inline int lane_column() { return lane() % 4 * 2; }

/// A warp's 16×16 float32 sums.
struct Sum {
  __device__ static int row(int i) { return lane_row() + i / 2 * 8; }
  __device__ static int column(int half, int i) { return half * 8 + lane_column() + i % 2; }

  /// Calls visit(entry, row, column, lower), where `lower` is 1 from row 8 on and else 0.
  template <class Visit>
  __device__ void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      visit(half[i / 4][i % 4], row(i % 4), column(i / 4, i), i % 4 / 2);
    }
  }

  __device__ void add_product(const Fragment& left, const Fragment& right) {
    mma(half[0], left, right.quarter[0], right.quarter[1]);
    mma(half[1], left, right.quarter[2], right.quarter[3]);
  }

  /// Rounded, with each half scaled by a factor of this lane's.
  __device__ Fragment as_left(float first = 1, float second = 1) const {
    return {{pack_bf16(first * half[0][0], first * half[0][1]),
             pack_bf16(first * half[0][2], first * half[0][3]),
             pack_bf16(second * half[1][0], second * half[1][1]),
             pack_bf16(second * half[1][2], second * half[1][3])}};
  }

  float half[2][4] = {};  ///< The left eight columns, then the right.
};

/// 16-bit numbers in shared memory. Rows are a piece longer than they need be, so that eight of
/// them cover all the banks.
template <int Height, int Width>
struct Tile {
  /// Starts to copy `count` rows of `channels` numbers, and zeros beyond them. Row r is at
  /// source(r), which beyond them may be any address.
  template <int Threads, class Source>
  __device__ void fetch(int count, int channels, const Source& source) {
    constexpr int kPieces = Width / kPiece;
    static_assert(Threads % kPieces == 0 && Height % (Threads / kPieces) == 0);
    const int column = thread() % kPieces * kPiece;
#pragma unroll
    for (int rows = 0; rows < Height; rows += Threads / kPieces) {
      const int row = rows + thread() / kPieces;
      copy_async(&at[row][column], source(row) + 2 * column, row < count && column < channels);
    }
  }

  /// The same for evenly spaced rows. One running pointer takes fewer registers than the offsets
  /// of all of them, which the compiler would keep.
  template <int Threads>
  __device__ void fetch(int count, int channels, const char* top, Index stride) {
    constexpr int kPieces = Width / kPiece;
    const char* next = top + thread() / kPieces * stride;
    fetch<Threads>(count, channels, [&](int) {
      const char* row = next;
      next += Threads / kPieces * stride;
      return row;
    });
  }

  template <class T>
  __device__ T& as(int row, int column) {
    return *reinterpret_cast<T*>(&at[row][column]);
  }

  // The square from [row, column], as a factor of Sum::add_product.
  __device__ Fragment left(int row, int column) const {
    return load_quarters(&at[row + lane() % 16][column + lane() / 16 * 8]);
  }
  __device__ Fragment right(int row, int column) const {
    return load_quarters_transposed(&at[row + lane() % 16][column + lane() / 16 * 8]);
  }
  __device__ Fragment right_transposed(int row, int column) const {
    return load_quarters(&at[row + lane() % 8 + lane() / 16 * 8][column + lane() / 8 % 2 * 8]);
  }

  alignas(16) std::uint16_t at[Height][Width + kPiece];
};

template <DType Type>
__device__ float2 widen(Packed packed) {
  if (Type == DType::f16) return {widen_f16(packed & 0xFFFF), widen_f16(packed >> 16)};
  return {__uint_as_float(packed << 16), __uint_as_float(packed & 0xFFFF0000)};
}

__device__ inline Packed f16_to_bf16(Packed packed) {
  const float2 wide = widen<DType::f16>(packed);
  return pack_bf16(wide.x, wide.y);
}

__device__ inline Packed firsts(Packed x, Packed y) { return __byte_perm(x, y, 0x5410); }
__device__ inline Packed seconds(Packed x, Packed y) { return __byte_perm(x, y, 0x7632); }

/// One head's tables in shared memory, with zeros past its last pair.
template <int KeyDim>
struct HeadTables {
  __device__ void fill(const Work& work) {
    const int pair = thread();
    if (pair >= KeyDim / 2) return;
    theta[pair] = pair < work.call.pairs ? work.theta(pair) : 0;
    log_decay[pair] = pair < work.call.pairs ? work.log_decay(pair) : 0;
  }

  alignas(16) std::uint64_t theta[KeyDim / 2];
  alignas(16) float log_decay[KeyDim / 2];
};

/// Rotates and decays rows of q or k, and sets each pair's channels side by side. A thread takes
/// the same four pairs of a few rows.
template <int KeyDim, int Threads>
class Rotor {
 public:
  static constexpr int kPairs = kPiece / 2;
  static constexpr int kRowStep = Threads / (KeyDim / kPiece);

  struct Turns {
    float2 of[kPairs];
  };

  /// For rows whose first is at `position`.
  __device__ Rotor(const Call& call, const HeadTables<KeyDim>& tables, std::uint64_t position)
      : call_(call) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const std::uint64_t theta = tables.theta[first_pair() + i];
      phase_[i] = static_cast<std::uint32_t>(theta * position >> 32);
      step_[i] = static_cast<std::uint32_t>(theta >> 32);
      log2_decay_[i] = kLog2E * tables.log_decay[first_pair() + i];
    }
  }

  __device__ static int first_row() { return thread() / (KeyDim / kPiece); }

  /// To about 10⁻⁶, far below bfloat16's rounding.
  __device__ Turns turns(int row) const {
    constexpr float kTurn = 6.283185307F;
    Turns turns;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      // Half a turn on, as the fraction of a float in [1, 2), which spares a conversion.
      const std::uint32_t phase = phase_[i] + 0x80000000 + step_[i] * row;
      const float angle = fmaf(__uint_as_float(phase >> 9 | 0x3F800000), kTurn, -1.5F * kTurn);
      turns.of[i] = {__cosf(angle), __sinf(angle)};
    }
    return turns;
  }

  /// to = λ^steps · R · from
  __device__ void apply(const std::uint16_t* from, const Turns& turns, float steps,
                        std::uint16_t* to) const {
    write(
        load(from), [&](int i, float2 pair) { return rotate(pair, turns.of[i]); }, steps, to);
  }

  /// to = λ^steps · scale · from, for a row that is turned and in order already.
  __device__ void decay(const std::uint16_t* from, float scale, float steps,
                        std::uint16_t* to) const {
    const auto scaled_pair = [&](int, float2 x) { return float2{scale * x.x, scale * x.y}; };
    write(piece_of(from), scaled_pair, steps, to);
  }

 private:
  __device__ static int first_pair() { return thread() % (KeyDim / kPiece) * kPairs; }

  __device__ static uint4 piece_of(const std::uint16_t* row) {
    return *reinterpret_cast<const uint4*>(row + 2 * first_pair());
  }

  template <class Turn>
  __device__ void write(uint4 piece, const Turn& turn, float steps, std::uint16_t* to) const {
    const Packed packed[] = {piece.x, piece.y, piece.z, piece.w};
    float2 pairs[kPairs];
    if (call_.q.dtype == DType::f16) {
      for (int i = 0; i < kPairs; ++i) pairs[i] = widen<DType::f16>(packed[i]);
    } else {
      for (int i = 0; i < kPairs; ++i) pairs[i] = widen<DType::bf16>(packed[i]);
    }
    const auto result = [&](int i) {
      const float2 turned = turn(i, pairs[i]);
      const float factor = fast_exp2(steps * log2_decay_[i]);
      return pack_bf16(factor * turned.x, factor * turned.y);
    };
    *reinterpret_cast<uint4*>(to + 2 * first_pair()) = {result(0), result(1), result(2), result(3)};
  }

  __device__ uint4 load(const std::uint16_t* row) const {
    if (first_pair() >= call_.split_pairs) return piece_of(row);
    const uint2 a = *reinterpret_cast<const uint2*>(row + first_pair());
    const uint2 b = *reinterpret_cast<const uint2*>(row + first_pair() + call_.split_pairs);
    return {firsts(a.x, b.x), seconds(a.x, b.x), firsts(a.y, b.y), seconds(a.y, b.y)};
  }

  const Call& call_;
  std::uint32_t phase_[kPairs], step_[kPairs];  ///< In 2⁻³² turns.
  float log2_decay_[kPairs];
};

}  // namespace retain::gpu
