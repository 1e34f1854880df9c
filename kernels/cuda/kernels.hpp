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
  int held;                ///< Tokens in the cache.
  int next;                ///< The cache's row for the next token.
  unsigned refused;        ///< Why, if any call was. Only the host clears it.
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
  int slot_count;
  Clock* clocks;  ///< [slot_count]

  /// The grid is [streams, heads, parts, slices]. Parts divide the tokens, and slices Dv.
  int parts;
  int slices;

  float* matrices;      ///< [slot_count, H] of them
  Index matrix_floats;  ///< Of each.
  Pass pass;
  float* partials;  ///< [streams, H, segments] matrices
  int segments;
  int segment_tokens;

  Weighting weighting;
  int block;
  int ring;  ///< Rows of the cache, which holds keys and values as they came.
  Array cached_keys, cached_values;

  // For the gated kernels.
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
///     chunkwise_fma   the same in float32                 4·Dk·Dv + 20(Dk + Dv)
///     tiled_mma       the parallel form and attention     2(Dk + Dv) for each key
///     one_query       attention's decoding                5·Dk + 2·Dv for each key
///     recurrent       the recurrent form, and decoding    7·Dk·Dv
///     gated_*         gates, the delta rule and qk_heads  about 4·Dk·Dv by chunks, or 6 with β
///
/// Retention moves 4(Dk + Dv) bytes for each token, and 8·Dk·Dv for each call. If the heads are too
/// few to fill the GPU, a call is cut into segments that run side by side, which `carry` or
/// `join_segments` combines. Gated calls are never cut so, and their parallel form takes 128 tokens
/// at a time. `append` fills a cache.
enum class Kernel {
  recurrent,
  chunkwise,  ///< Any shape, type and strides, in float32.
  tiled,      ///< Likewise, for the parallel form and for attention.
  carry,
  append,
  join_segments,
  one_query_64,  ///< The rest are for aligned rows of one type, and Dk up to the number.
  one_query_128,
  one_query_256,
  chunkwise_fma_64,
  chunkwise_fma_128,
  chunkwise_fma_256,
  chunkwise_mma_64,
  chunkwise_mma_128,
  chunkwise_mma_256,
  tiled_mma_64,
  tiled_mma_128,
  tiled_mma_256,
  screen_gates,
  gated_recurrent,  ///< These three take any shape, type and strides, in float32.
  gated_chunkwise,
  gated_parallel,
};
constexpr int kKernels = static_cast<int>(Kernel::gated_parallel) + 1;

/// More than any count of columns or tokens.
constexpr int kAll = 1 << 30;

struct Geometry {
  int threads;
  int columns;   ///< Of Dv, in a slice.
  int tokens;    ///< In a part, unless the call is cut into segments.
  int resident;  ///< Blocks that the compiler leaves a multiprocessor the registers for.
};

/// The recurrent and the float32 chunkwise kernel give each warp this many pairs of one panel.
constexpr int kPairsPerWarp = 16;
/// For `carry`, a part is this many rows of a panel.
constexpr int kCarryRows = 32;
/// What `one_query` leaves in the partials for each segment and column.
constexpr int kShareFloats = 3;

constexpr Geometry geometry(Kernel kernel) {
  switch (kernel) {
    case Kernel::recurrent:
    case Kernel::chunkwise:
      return {256, kPanel, kAll, 3};  // Or fewer threads, for a narrow head.
    case Kernel::tiled:
      return {256, 128, 32, 2};
    case Kernel::carry:
      return {kCarryRows * kPanel / 4, kPanel, kAll, 1};
    case Kernel::append:
      return {256, kAll, 16, 1};
    case Kernel::join_segments:
      return {128, 128, kAll, 1};
    case Kernel::one_query_64:
      return {128, 64, kAll, 3};
    case Kernel::one_query_128:
      return {128, 128, kAll, 3};
    case Kernel::one_query_256:
      return {128, 256, kAll, 3};
    case Kernel::chunkwise_fma_64:
    case Kernel::chunkwise_mma_64:
      return {128, 64, kAll, 3};
    case Kernel::chunkwise_fma_128:
    case Kernel::chunkwise_fma_256:
    case Kernel::chunkwise_mma_128:
    case Kernel::chunkwise_mma_256:
      return {256, 128, kAll, 1};
    case Kernel::tiled_mma_64:
      return {128, 64, kLongestTile, 2};
    case Kernel::tiled_mma_128:
      return {128, 128, kLongestTile, 2};
    case Kernel::tiled_mma_256:
      return {128, 128, kChunk, 2};
    case Kernel::screen_gates:
      return {128, kAll, 128, 1};
    case Kernel::gated_recurrent:
      return {128, 64, kAll, 3};
    case Kernel::gated_chunkwise:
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
};

// One for each .cu file.
Entry panel_entry(Kernel kernel);
Entry tiled_entry(Kernel kernel);
Entry one_query_entry(Kernel kernel);
Entry chunkwise_fma_entry(Kernel kernel);
Entry chunkwise_mma_entry(Kernel kernel);
Entry tiled_mma_entry(Kernel kernel);
Entry gated_entry(Kernel kernel);

}  // namespace retain::gpu
