// The seam between retain::cuda and its kernels: plain data, and one description for each kernel.
// Kernels only compute. Each takes one Call, on a grid of one dimension.
#pragma once

#include <cstdint>

#include "retain/types.hpp"

namespace retain::gpu {

constexpr int kWarp = 32;
/// A matrix [Dk, Dv] lies in panels, [Dv / kPanel][Dk][kPanel], with Dv rounded up. Rows 2i and
/// 2i + 1 are pair i, whatever the caller's layout.
constexpr int kPanel = 32;
/// Most tokens that share one centre of decay on tensor cores: in a chunk, and in a tile of
/// queries.
constexpr int kChunk = 64;
constexpr int kLongestTile = 128;
/// Tensor cores take λ^(m−n) as λ^(m−c) · λ^(c−n). Neither factor may pass e to this power, which
/// is about 2⁶⁰ and leaves the rest of bfloat16's range to the inputs.
constexpr double kMostLogFactor = 42;
/// In float32, chunks of so many tokens lie on a grid of absolute positions, as on the CPU.
constexpr int kGridChunk = 16;
/// On tensor cores, a stream that brings more tokens than this may be cut into segments.
constexpr int kLeastSegment = 8192;
/// More than any count of columns or tokens.
constexpr int kAll = 1 << 30;

/// A device array [streams, heads, tokens, channels]. Strides are in bytes.
struct Array {
  char* data;
  Index stream, head, token, channel;
  DType dtype;
};

/// Why a stream did not take a call's tokens, as bits.
constexpr unsigned kCacheFull = 1, kBadGate = 2, kBadBeta = 4;

/// Where one stream stands. It lives on the device, so that a recorded launch can be replayed.
struct Clock {
  std::uint64_t position;  ///< Of the next token.
  unsigned arrivals;       ///< Blocks of the running launch that are done with this clock.
  unsigned refused;        ///< Why, if any call was. Only the host clears it.
  int pending = 0;         ///< As in Advance.
  int next_row = 0;
  std::uint64_t taken = 0;  ///< Tokens since the cache was reset.
};

/// What a state's log keeps of one token in one head, by where each part starts. First comes u.
struct Record {
  int key;   ///< Turned, in the order of the matrix's rows, and then zeros.
  int gate;  ///< Likewise. A head's gate stands there four times.
  int gate_floats;
  int floats;
};

/// The rows of a log that only holds pending tokens. A call writes beside those that it reads.
constexpr int kPendingRows = 2 * (kGridChunk - 1);

/// What a call does to one stream's state, which is H matrices and a log of the tokens after them.
/// Tokens count from the call's first.
struct Advance {
  std::uint64_t position;  ///< Of token 0.
  const float* source;     ///< The matrices before token −pending, or null for zeros.
  float* target;           ///< Written only by a call that folds or settles.
  float* earlier;  ///< Takes the matrices before token `earlier_at`, if a chunk starts there.
  float* log;      ///< A ring of [log_rows, H] Records.
  int log_rows;
  int next_row;      ///< The pending tokens lie before it.
  int pending;       ///< Any number.
  int first_logged;  ///< The tokens from this one on go to the rows from `next_row` on.
  int earlier_at;
};

/// With P pairs.
struct Tables {
  const std::uint64_t* theta;  ///< [H, P], in 2⁻⁶⁴ turns
  const float* log_decay;      ///< [H, P]: ln λ, finite
  const int* chunk;            ///< [H]: the most tokens, up to kLongestTile, for kMostLogFactor
  const float* slope;          ///< [H]: ALiBi's, or zeros
};

/// Which keys a query sees, and whether its scores go through a softmax.
enum class Weighting { retention, causal, window, blockwise };

/// A long call is cut into segments that run side by side, in three launches.
enum class Pass {
  whole,    ///< Not cut: from the state to the state.
  partial,  ///< Segment s is summed from zero into partial s + 1, and `carry` completes those.
  segments  ///< Segment s starts from partial s, and the last leaves the state.
};

struct Call {
  int heads;
  int group;        ///< Heads for each key/value head.
  int pairs;        ///< P
  int split_pairs;  ///< Pair i is channels (i, i + split_pairs) below this, else (2i, 2i + 1).
  int value_dim;
  float scale;
  Tables tables;

  Array q, k, v;
  Array out;  ///< If its data is null, a chunkwise kernel only advances the state.
  int tokens;
  const int* lengths;  ///< [streams], or null
  const int* slots;    ///< [streams], or null
  int first_stream;    ///< Of this launch.
  int slot_count;
  Clock* clocks;  ///< [slot_count]

  /// The grid is [streams, heads, parts, slices]. Parts divide the tokens, and slices Dv.
  int parts;
  int slices;

  float* matrices;      ///< Each slot has H of them, and then a log of kPendingRows.
  Index matrix_floats;  ///< Of each.
  Index slot_floats;
  Pass pass;
  float* partials;    ///< [streams, H, segments] matrices
  int segments;       ///< No stream of this call has more.
  int most_segments;  ///< Nor of any other.

  Record record;
  int chunk_tokens;  ///< kGridChunk, or 1 for the recurrent form.
  int chunk_offset;
  /// `chunkwise_fma` advances the streams that bring up to so many tokens. The others it settles,
  /// by folding their pending tokens, and leaves to another kernel.
  int most_fma_tokens;
  // For a model, whose host knows where its streams stand: [streams] each, or null.
  const Advance* advances;  ///< In place of the clocks and the matrices.
  const int* first_rows;    ///< Where each stream starts in the arrays, in steps of Array::stream.

  Weighting weighting;
  int block;
  int keep;
  int ring;         ///< These four are a Ring, of attention/sight.hpp.
  int cache_group;  ///< Heads for each head of the cache, which is laid out as CacheLayout says.
  Array cached_keys, cached_values;

  // For the kernels that take gates.
  int query_group, key_group;  ///< Heads for each head of q, and of k.
  int gate_dim;                ///< 0, 1 or Dk
  Array g;
  Array beta;              ///< Its data is null without the delta rule.
  unsigned* also_refused;  ///< If not null, it gathers every Clock::refused.
};

/// Computed, not measured, for one head with 16-bit input, and with a multiply-add as two:
///
///     kernel          runs                                operations for each token
///     chunkwise_mma   the chunkwise form on tensor cores  4·Dk·Dv + 80(Dk + Dv), up to 128×128
///     chunkwise_fma   it or the recurrent, in float32     4·Dk·Dv + 26·Dk·Dv/64 + 17·Dv
///     tiled_mma       the parallel form and attention     2(Dk + Dv) for each key
///     gated_mma       chunkwise with a head's gate        8·Dk·Dv + 80·Dk + 240·Dv, at 128×128
///     gated_parallel  the parallel form with gates        2(Dk + Dv) for each key
///
/// The delta rule adds about half. Retention moves 4(Dk + Dv) bytes for each token, and reads
/// 4·Dk·Dv for each call, which it writes back only if it folds. `carry` combines segments.
/// `gated_parallel` takes 128 tokens at a time. attention/attention.hpp has attention's others.
enum class Kernel {
  chunkwise_fma_narrow,  ///< Any spec, type and strides.
  chunkwise_fma_wide,    ///< The same bits, for Dk up to 256.
  tiled,                 ///< Any shape, type and strides in float32, for the parallel form.
  carry,
  chunkwise_mma_64,  ///< These six are for aligned rows of one type, and Dk up to the number.
  chunkwise_mma_128,
  chunkwise_mma_256,
  tiled_mma_64,
  tiled_mma_128,
  tiled_mma_256,
  screen_gates,
  gated_parallel,  ///< Any shape, type and strides, in float32.
  gated_mma,
};
constexpr int kKernels = static_cast<int>(Kernel::gated_mma) + 1;

struct Geometry {
  int threads;
  int columns;   ///< Of Dv, in a slice.
  int tokens;    ///< In a part, unless the call is cut into segments.
  int resident;  ///< Blocks that the compiler leaves a multiprocessor the registers for.
};

/// `chunkwise_fma` gives each warp the rows of this many pairs.
constexpr int kPairsPerWarp = 16;
/// Of `gated_mma`.
constexpr int kMostGatedKeyDim = 128;
/// For `carry`, a part is this many rows of a panel.
constexpr int kCarryRows = 32;

constexpr Geometry geometry(Kernel kernel) {
  switch (kernel) {
    case Kernel::chunkwise_fma_narrow:
      return {256, kPanel, kAll, 2};  // Or fewer threads, for a small Dk.
    case Kernel::chunkwise_fma_wide:
      return {256, 2 * kPanel, kAll, 2};
    case Kernel::tiled:
      return {256, 128, 32, 2};
    case Kernel::carry:
      return {kCarryRows * kPanel / 4, kPanel, kAll, 1};
    case Kernel::chunkwise_mma_64:
      return {128, 64, kAll, 3};
    case Kernel::chunkwise_mma_128:
    case Kernel::chunkwise_mma_256:
    case Kernel::gated_mma:
      return {256, 128, kAll, 1};
    case Kernel::tiled_mma_64:
      return {128, 64, kLongestTile, 2};
    case Kernel::tiled_mma_128:
      return {128, 128, kLongestTile, 2};
    case Kernel::tiled_mma_256:
      return {128, 128, kChunk, 2};
    case Kernel::screen_gates:
      return {128, kAll, 128, 1};
    case Kernel::gated_parallel:
      return {128, 64, kAll, 2};
  }
  return {};
}

/// The most shared memory that every GPU from sm_80 on gives a block.
constexpr int kMostSharedBytes = 99 * 1024;

struct Entry {
  const void* function;
  int shared_bytes;
  int most_shared_bytes = 0;  ///< If other launches of the function take more.
};

// One for each .cu file.
Entry tiled_entry();
Entry chunkwise_fma_entry(Kernel kernel, int threads);
Entry chunkwise_mma_entry(Kernel kernel);
Entry tiled_mma_entry(Kernel kernel);
Entry gated_entry(Kernel kernel);
Entry gated_mma_entry();

}  // namespace retain::gpu
