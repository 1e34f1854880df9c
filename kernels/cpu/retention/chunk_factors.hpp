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

  /// Does what heads with the same q, k and tables have in common. The keys go to `owner`'s state.
  void load_shared(const Head& owner, const ChunkSpan& span, RowMover& mover);
  /// Then for each of those heads, the owner last: `decayed` and `scores`.
  void prepare_outputs(const Head& head, const Head& owner, const ChunkSpan& span, RowMover& mover);
  /// Then, if the chunk closes after `count` tokens: `fade`, and the head's keys decayed and
  /// compact, where they lie, since nothing reads them after the fold.
  void prepare_fold(const Head& head, const Head& owner, Index count);
  /// The same with no span before it.
  void prepare_early_fold(const Head& head, Index count);

  /// Row t is Λ(j, −1) times the span's token t, planar. In panels, a tile's rows lie at constant
  /// offsets.
  Panels decayed(Reader reader) const { return {decayed_ + reader * reader_stride(), kChunk}; }
  Index reader_stride() const { return kChunk * 2 * width_; }
  /// [kChunk, kChunk]: row t is ⟨Λ(j, n) · token t, k_n⟩ for n ≤ j, and then junk.
  const float* scores(Reader reader) const { return scores_ + reader * kChunk * kChunk; }
  const Fade& fade() const { return fade_; }

 private:
  const float* plain(Index reader, const Head& owner, const ChunkSpan& span) const;
  void raise_gates(const Head& head, Index first, Index end);
  void decay_keys_through_gates(const Head& head, Index count);

  Index width_;
  Index readers_;
  Fade fade_;
  float* plain_queries_;  ///< Planar, before their decay.
  float* decayed_;
  float* plain_scores_;  ///< Without a head's gate.
  float* scores_;
  /// With a head's gate, [kChunk + 1][kChunk]: its part of Λ(j, n), and last of each Λ(j, −1). With
  /// a channel's, kChunk + 1 planar rows: each token's λ · e^g, and last 1.
  float* gate_factors_;
  float* spare_;  ///< A planar row.
};

}  // namespace retain::cpu::RETAIN_ISA
