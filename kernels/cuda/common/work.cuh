// What every kernel starts from: its block's share of the call, the caller's rows, and the rules
// for rotation and decay.
#pragma once

#include "cuda/common/ptx.cuh"
#include "cuda/kernels.hpp"

namespace retain::gpu {

constexpr unsigned kAllLanes = 0xFFFFFFFF;

template <Kernel K>
constexpr Geometry kGeometry = geometry(K);

__device__ inline int thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int warp() { return static_cast<int>(threadIdx.x / kWarp); }

template <class Layout>
__device__ Layout& shared_memory() {
  extern __shared__ uint4 block_memory[];
  return *reinterpret_cast<Layout*>(block_memory);
}

template <class Layout>
Entry entry_of(void (*kernel)(Call)) {
  static_assert(sizeof(Layout) <= kMostSharedBytes);
  return {reinterpret_cast<const void*>(kernel), sizeof(Layout)};
}

/// One head of one stream of an array.
struct Rows {
  __device__ Rows(const Array& array, int stream, int head)
      : array(array), first(array.data + stream * array.stream + head * array.head) {}
  __device__ Rows(const Array& array, char* first) : array(array), first(first) {}

  __device__ char* row(int token) const { return first + token * array.token; }
  __device__ char* place(int token, int channel) const {
    return row(token) + channel * array.channel;
  }

  /// In halves and without a branch on the type, so that several loads are in flight at once.
  __device__ float load(int token, int channel) const {
    const auto* halves = reinterpret_cast<const std::uint16_t*>(place(token, channel));
    const bool is_wide = array.dtype == DType::f32;
    const std::uint16_t low = halves[0];
    const Packed high = Packed{halves[is_wide ? 1 : 0]} << 16;
    const float f16 = widen_f16(low);
    return array.dtype == DType::f16 ? f16 : __uint_as_float(high | (low & (is_wide ? 0xFFFF : 0)));
  }

  __device__ void store(int token, int channel, float value) const {
    char* at = place(token, channel);
    if (array.dtype == DType::f32) {
      *reinterpret_cast<float*>(at) = value;
    } else {
      *reinterpret_cast<std::uint16_t*>(at) = static_cast<std::uint16_t>(narrow(value, 0));
    }
  }

  /// Calls write(store), where store(wanted, at, x, y) writes two neighbouring channels. The type
  /// is looked at once for all of them.
  template <class Write>
  __device__ void store_twos(const Write& write) const {
    if (array.dtype == DType::f32) {
      write([](bool wanted, char* at, float x, float y) { store_if(wanted, at, x, y); });
    } else {
      write([&](bool wanted, char* at, float x, float y) { store_if(wanted, at, narrow(x, y)); });
    }
  }

  __device__ Packed narrow(float x, float y) const {
    const Packed f16 = pack_f16(x, y);
    const Packed bf16 = pack_bf16(x, y);
    return array.dtype == DType::f16 ? f16 : bf16;
  }

  const Array& array;
  char* first;
};

/// The block's index, as digits from the lowest on.
struct BlockDigits {
  __device__ int take(unsigned extent) {
    const unsigned digit = rest % extent;
    rest /= extent;
    return static_cast<int>(digit);
  }

  unsigned rest = blockIdx.x;
};

/// This block's place in the grid.
struct Work {
  __device__ explicit Work(const Call& call) : call(call) {
    BlockDigits digits;
    slice = digits.take(call.slices);
    part = digits.take(call.parts);
    head = digits.take(call.heads);
    stream = call.first_stream + static_cast<int>(digits.rest);
    slot = call.slots != nullptr ? call.slots[stream] : stream;
    tokens = call.lengths != nullptr ? min(call.lengths[stream], call.tokens) : call.tokens;
  }

  /// The same in every block of a stream. If so, they all return at once.
  __device__ bool is_idle() const { return tokens <= 0 || slot < 0 || slot >= call.slot_count; }

  __device__ Clock& clock() const { return call.clocks[slot]; }
  __device__ Rows q() const { return {call.q, stream, head}; }
  __device__ Rows k() const { return {call.k, stream, head / call.group}; }
  __device__ Rows v() const { return {call.v, stream, head / call.group}; }
  __device__ Rows out() const { return {call.out, stream, head}; }

  __device__ std::uint64_t theta(int pair) const {
    return call.tables.theta[Index{head} * call.pairs + pair];
  }
  __device__ float log_decay(int pair) const {
    return call.tables.log_decay[Index{head} * call.pairs + pair];
  }

  __device__ float* matrix() const {
    return call.matrices + slot * call.slot_floats + head * call.matrix_floats;
  }
  /// Where [row, column] lies in a matrix.
  __device__ Index in_matrix(int row, int column) const {
    return (Index{column / kPanel} * 2 * call.pairs + row) * kPanel + column % kPanel;
  }

  const Call& call;
  int stream, slot, head, part, slice;
  int tokens;
};

/// The whole block calls it, after its last look at the clock. It is true in one thread of the
/// stream's last block to get here, which may then change the clock. No block reads what another
/// wrote, so there is no fence, which would hold each block until its stores had landed.
__device__ inline bool is_last_to_arrive(const Call& call, Clock& clock) {
  __syncthreads();
  if (thread() != 0) return false;
  const unsigned last = call.heads * call.parts * call.slices - 1;
  return atomicInc(&clock.arrivals, last) == last;  // Which wraps to 0, for the next launch.
}

/// (cos, sin) at float32 accuracy. The product wraps, and so is exact at any position.
__device__ inline float2 turn_at(std::uint64_t theta, std::uint64_t position) {
  const auto phase = static_cast<std::int32_t>(theta * position >> 32);
  float2 turn;
  sincospif(static_cast<float>(phase) * 0x1p-31F, &turn.y, &turn.x);
  return turn;
}

__device__ inline float2 rotate(float2 x, float2 turn) {
  return {fmaf(x.x, turn.x, -x.y * turn.y), fmaf(x.x, turn.y, x.y * turn.x)};
}

__device__ inline float2 load_pair(const Call& call, const Rows& rows, int token, int pair) {
  const bool is_split = pair < call.split_pairs;
  return {rows.load(token, is_split ? pair : 2 * pair),
          rows.load(token, is_split ? pair + call.split_pairs : 2 * pair + 1)};
}

/// eˣ, for x ≤ 0. Near 1, expf may be off by two units the same way every time, and a delta rule
/// that forgets little would add those up.
__device__ inline float decay_of(float x) {
  const float series = fmaf(x, fmaf(x, fmaf(x, fmaf(x, 1.0F / 24, 1.0F / 6), 0.5F), 1), 1);
  return x > -1.0F / 16 ? series : expf(x);
}

/// S ← f·S + U, computed as keep·S + (delta·S + U).
///
/// Close to 1, a rounded f is far off in 1 − f, which sets the length of the memory; there keep is
/// 1 and delta is f − 1, from expm1. Below ½ that sum would cancel; there keep is 0 and delta is f.
struct Fade {
  __device__ static Fade of(float log_factor) {
    constexpr float kLogHalf = -0.6931472F;
    return log_factor >= kLogHalf ? Fade{1, expm1f(log_factor)} : Fade{0, expf(log_factor)};
  }

  __device__ float operator()(float old, float update) const {
    return fmaf(keep, old, fmaf(delta, old, update));
  }
  __device__ float4 operator()(float4 old, float4 update) const {
    const Fade& f = *this;
    return {f(old.x, update.x), f(old.y, update.y), f(old.z, update.z), f(old.w, update.w)};
  }

  float keep, delta;
};

__device__ inline float4 scaled(float factor, float4 x) {
  return {factor * x.x, factor * x.y, factor * x.z, factor * x.w};
}

/// sum + factor · x
__device__ inline float4 multiply_add(float factor, float4 x, float4 sum) {
  return {fmaf(factor, x.x, sum.x), fmaf(factor, x.y, sum.y), fmaf(factor, x.z, sum.z),
          fmaf(factor, x.w, sum.w)};
}

}  // namespace retain::gpu
