// The seam between the operators and the CPU kernels: plain data, and one table of functions for
// each instruction set. Kernels only compute. They check nothing, allocate nothing and start no
// thread, and they expect subnormals to be flushed.
#pragma once

#include <cstdint>

#include "retain/types.hpp"

namespace retain::cpu {

/// Floats in the widest vector. Buffers are padded and aligned to it on every instruction set, so
/// that a state can move between code paths.
constexpr Index kPanel = 16;
/// Most tokens in a chunk of the chunkwise form.
constexpr Index kChunk = 16;
/// Rotations are computed from the exact phase at multiples of this, and from a table in between.
constexpr Index kAnchor = 16;

// Three layouts recur below. With P pairs (a_i, b_i), and W = P rounded up to kPanel:
//
//   planar   a row of 2W floats: a_0 … a_(P−1), zeros up to W, b_0 … b_(P−1), zeros up to 2W
//   compact  a row of 2W floats that starts a_0 … a_(P−1), b_0 … b_(P−1): the order of S's rows
//   panels   a matrix [R, C] stored as [C / kPanel][R][kPanel], with C rounded up to kPanel

struct HeadShape {
  Index pairs;         ///< P
  Index split_pairs;   ///< Pair i is channels (i, i + split_pairs) below this, else (2i, 2i + 1).
  Index value_dim;     ///< Dv
  Index padded_pairs;  ///< W
  Index padded_value_dim;
  float scale;
  Index gate_width;  ///< Floats in a token's gate: none, one, or a planar row.
  bool delta_rule;
  bool turns = true;           ///< False if every θ is 0.
  bool decays_evenly = false;  ///< Whether all pairs of a head have one λ.
};

struct HeadTables {
  const std::uint64_t* theta;  ///< [W], in 2⁻⁶⁴ turns
  const float* rotation;       ///< [kAnchor][2][W]: cos(j·θ), then sin(j·θ)
  const float* log_decay;      ///< [W]: ln λ, finite
  const float* power;          ///< [kChunk + 1][W]: λ^j
  const float* power_m1;       ///< [kChunk + 1][W]: λ^j − 1
};

struct HeadState {
  float* matrix;  ///< S up to the first pending token, [Dk, Dv] in panels
  float* keys;    ///< Pending keys, rotated but not decayed: kChunk planar rows
  float* values;  ///< Pending values, or the delta rule's u: [kChunk, Dv] in panels
  float* gates;   ///< Pending gates: [kChunk][gate_width]
  float* folded;  ///< Where the chunkwise form leaves S after a fold. It may be `matrix`.
};

/// One head of a caller's array. Strides are in bytes.
template <class Byte>
struct Rows {
  Byte* data;
  DType dtype;
  Index token_stride;
  Index channel_stride;
};
using InputRows = Rows<const char>;
using OutputRows = Rows<char>;

/// One head of one stream, for the length of one call.
struct Head {
  HeadShape shape;
  HeadTables tables;
  HeadState state;
  InputRows q, k, v;
  OutputRows out;
  Index tokens;
  std::uint64_t position;  ///< Of token 0.
  float* scratch;          ///< Of any content. See Kernels::retention_scratch.
  InputRows g, beta;
  // These two only guide the prefetching.
  Index pending;     ///< Before token 0.
  const Head* next;  ///< What this thread takes soon, if it is unlikely to be cached.
};

/// The tokens of a call that fall into one chunk.
struct ChunkSpan {
  Index first;    ///< Index in the call.
  Index count;    ///< At least 1.
  Index pending;  ///< Tokens of this chunk that the state already holds.
  bool closes;    ///< Whether the chunk ends here, and is folded into the matrix.
};

/// A run of heads with the same q, k, tables and pending keys, and no gate for each channel.
struct Bundle {
  Index heads;
  Index state_stride;                                 ///< From one to the next, in floats.
  Index v_stride, out_stride, g_stride, beta_stride;  ///< In bytes.
  bool is_cached;                                     ///< Only guides the prefetching.
};

struct AttentionKernels;  // In attention.hpp.

struct Kernels {
  /// Floats for each thread: room for kChunk keys and gates, and after that Head::scratch.
  Index (*retention_scratch)(const HeadShape& shape);
  /// Writes the outputs of one span, whose tokens join the pending ones. A fold leaves those as
  /// they are.
  void (*chunkwise)(const Head& first, const Bundle& bundle, const ChunkSpan& span);
  /// Folds `pending` tokens into the matrix, ahead of their chunk's end.
  void (*fold)(const Head& head, Index pending);
  /// These two run the whole call, from a state with no pending token, and leave none.
  void (*parallel)(const Head& head);
  void (*recurrent)(const Head& head);

  const AttentionKernels& attention;
};

// Each exists only in builds for its architecture.
// clang-format off
namespace scalar { extern const Kernels kKernels; }
namespace sse4 { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
namespace wasm { extern const Kernels kKernels; }
namespace neon { extern const Kernels kKernels; }
// clang-format on

}  // namespace retain::cpu
