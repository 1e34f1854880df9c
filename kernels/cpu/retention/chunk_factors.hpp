// The left factors of the chunkwise form's products: decayed queries, scores and decayed keys.
#pragma once

#include "cpu/common/decay.hpp"
#include "cpu/common/rows.hpp"

namespace retain::cpu::RETAIN_ISA {

/// Who reads the state. Under the delta rule each key does, just as a query would.
enum Reader { kQueries, kKeys };

class ChunkFactors {
 public:
  ChunkFactors(const HeadShape& shape, Carver& memory);

  /// What the heads of a bundle have in common, which is all but a head's gate. The span's keys
  /// join the pending ones.
  void prepare_shared(const Head& head, const ChunkSpan& span, RowMover& mover);
  /// Then for each of those heads, if it has a gate of one number.
  void prepare_head_gate(const Head& head, const ChunkSpan& span, RowMover& mover);
  /// In place of both, for a fold with no span before it.
  void prepare_early_fold(const Head& head, Index count);

  // A head's gate is left out of `decayed` and `decayed_keys`, so that a bundle can share them. It
  // goes onto the other side of those products.

  /// Row t is Λ(j, −1) times the span's token t, planar. In panels, a tile's rows lie at constant
  /// offsets.
  Panels decayed(Reader reader) const { return {decayed_ + reader * reader_stride(), kChunk}; }
  Index reader_stride() const { return kChunk * 2 * width_; }
  /// [kChunk, kChunk]: row t is ⟨Λ(j, n) · token t, k_n⟩ for n ≤ j, and then junk.
  const float* scores(Reader reader) const { return scores_ + reader * kChunk * kChunk; }
  /// If the chunk closes after C tokens, row n is Λ(C−1, n) k_n, compact.
  const float* decayed_keys() const { return rows_; }
  const Fade& fade() const { return fade_; }

  /// A head's gate's part of Λ(j, n), at [n], and of Λ(j, −1), at [j]. Junk follows.
  const float* gates_until(Index j) const { return gate_factors_ + j * kChunk; }
  const float* gates_since_start() const { return gates_until(kChunk); }

 private:
  void raise_channel_gates(const Head& head, Index count);
  void decay_keys(const Head& head, Index count);
  void set_gated_fade(const Head& head, Index count);

  Index width_;
  Index readers_;
  Fade fade_;
  float* rows_;  ///< The queries, planar and before their decay, and later `decayed_keys`.
  float* decayed_;
  float* plain_scores_;  ///< Without a head's gate.
  float* scores_;
  /// With a channel's gate, kChunk + 1 planar rows: each token's λ · e^g, and last 1.
  float* gate_factors_;
  float* spare_;  ///< A planar row.
};

}  // namespace retain::cpu::RETAIN_ISA
