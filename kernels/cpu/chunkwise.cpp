// The chunkwise form. With S the matrix before the chunk, and q and k rotated, token j of it gets
//
//     o_j = (λ^(j+1) q_j)ᵀ S + Σ_{n ≤ j} ⟨λ^(j−n) q_j, k_n⟩ v_n
//
// and when the chunk closes after C tokens, it is folded in:
//
//     S ← λ^C S + Σ_{n < C} (λ^(C−1−n) k_n) v_nᵀ
//
// No power of λ is negative, so no decay is too steep. Every sum runs in one order whichever tokens
// share the call, so the bits do not depend on how the stream is cut.
#include "cpu/decay.hpp"
#include "cpu/entry.hpp"
#include "cpu/prefetch.hpp"
#include "cpu/rows.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// One token has a single row of sums, which must be this wide to hide the FMA's latency.
constexpr int kDecodeVectors = 8;

struct Scratch {
  Scratch(const HeadShape& shape, Carver&& memory)
      : mover(shape, memory),
        fade(shape, memory),
        queries(memory.take(kChunk * 2 * shape.padded_pairs)),
        decayed_queries(memory.take(kChunk * 2 * shape.padded_pairs)),
        scores(memory.take(kChunk * kChunk)),
        outputs{memory.take(kChunk * shape.padded_value_dim), kChunk},
        size(memory.used()) {}

  /// Compact. They take the place of the planar queries, which are done with by then.
  float* decayed_keys() const { return queries; }

  RowMover mover;
  Fade fade;
  float* queries;          ///< planar
  float* decayed_queries;  ///< compact
  float* scores;           ///< [kChunk, kChunk]
  Panels outputs;
  Index size;
};

/// scores[n] = ⟨λ^(j−n) query, k_n⟩ for n ≤ j. Up to three entries past j get junk.
void score_row(const Head& head, const float* query, Index j, float* scores) {
  const Index width = head.shape.padded_pairs;
  for (Index first = 0; first <= j; first += 4) {
    const float* keys[4];
    const float* powers[4];
    Vec sums[4];
    RETAIN_UNROLL
    for (int c = 0; c < 4; ++c) {
      const Index n = min(first + c, j);
      keys[c] = head.state.keys + n * 2 * width;
      powers[c] = head.tables.power + (j - n) * width;
      sums[c] = zero();
    }
    for (Index i = 0; i < head.shape.pairs; i += kLanes) {
      const Vec a = load(query + i);
      const Vec b = load(query + width + i);
      RETAIN_UNROLL
      for (int c = 0; c < 4; ++c) {
        const Vec dot = hn::MulAdd(a, load(keys[c] + i), b * load(keys[c] + width + i));
        sums[c] = hn::MulAdd(dot, load(powers[c] + i), sums[c]);
      }
    }
    hn::StoreU(sum_lanes(sums), hn::Full128<float>(), scores + first);
  }
}

/// Takes the span's tokens in, and leaves the left factors of both terms of o_j in the scratch.
void prepare_outputs(const Head& head, const ChunkSpan& span, Scratch& scratch) {
  const Index width = head.shape.padded_pairs;
  scratch.mover.load_rotated(head, head.q, span.first, span.count, scratch.queries);
  scratch.mover.load_rotated(head, head.k, span.first, span.count,
                             head.state.keys + span.pending * 2 * width);
  scratch.mover.load_values(head, span.first, span.count, {head.state.values, kChunk},
                            span.pending);
  for (Index t = 0; t < span.count; ++t) {
    const Index j = span.pending + t;
    const float* query = scratch.queries + t * 2 * width;
    score_row(head, query, j, scratch.scores + t * kChunk);
    decay_row(head.shape, query, head.tables.power + (j + 1) * width,
              scratch.decayed_queries + t * 2 * width);
  }
}

void prepare_fold(const Head& head, Index count, const Scratch& scratch) {
  const Index width = head.shape.padded_pairs;
  scratch.fade.set(head.shape, head.tables.power + count * width,
                   head.tables.power_m1 + count * width);
  for (Index n = 0; n < count; ++n) {
    decay_row(head.shape, head.state.keys + n * 2 * width,
              head.tables.power + (count - 1 - n) * width, scratch.decayed_keys() + n * 2 * width);
  }
}

template <class AnyTile>
HWY_INLINE void output_tile(AnyTile tile, const Head& head, Index pending, const Scratch& scratch) {
  const Index key_dim = 2 * head.shape.pairs;
  tile.add_product({scratch.decayed_queries, 2 * head.shape.padded_pairs, 1},
                   {head.state.matrix, key_dim}, key_dim);
  tile.add_causal_product({scratch.scores, kChunk, 1}, {head.state.values, kChunk}, pending);
  tile.write_to(scratch.outputs);
}

template <int Vectors>
HWY_NOINLINE void output_strip(const Head& head, const ChunkSpan& span, const Scratch& scratch,
                               Index column) {
  for_each_tile<Vectors>(span.count, column,
                         [&](auto tile) { output_tile(tile, head, span.pending, scratch); });
}

template <int Vectors>
HWY_NOINLINE void fold_strip(const Head& head, Index count, const Scratch& scratch, Index column,
                             Prefetcher& upcoming) {
  const Scalars keys = {scratch.decayed_keys(), 1, 2 * head.shape.padded_pairs};
  const Panels values = {head.state.values, kChunk};
  const Panels matrix = {head.state.matrix, 2 * head.shape.pairs};
  const Fade fade = scratch.fade;
  for_each_tile<Vectors>(matrix.rows, column, [&](auto tile) {
    upcoming.step();
    tile.add_product(keys, values, count);
    tile.merge_into(matrix, fade);
  });
}

}  // namespace

Index chunkwise_scratch(const HeadShape& shape) { return Scratch(shape, Carver()).size; }

void chunkwise(const Head& head, const ChunkSpan& span) {
  Scratch scratch(head.shape, Carver(head.scratch));
  const Index columns = head.shape.padded_value_dim;
  const Index filled = span.pending + span.count;
  prepare_outputs(head, span, scratch);

  if (span.count == 1 && !span.closes) {
    for_each_strip<kDecodeVectors>(columns, [&]<int Vectors>(Index column) {
      output_tile(Tile<1, Vectors>(0, column), head, span.pending, scratch);
    });
  } else {
    if (span.closes) prepare_fold(head, filled, scratch);
    Prefetcher upcoming(head, span.first + span.count);
    // Each strip of the matrix is read and folded in one visit, while it is in the nearest cache.
    for_each_strip(columns, [&]<int Vectors>(Index column) {
      output_strip<Vectors>(head, span, scratch, column);
      if (span.closes) fold_strip<Vectors>(head, filled, scratch, column, upcoming);
    });
  }
  scratch.mover.store_outputs(head, span.first, span.count, scratch.outputs);
}

void fold(const Head& head, Index pending) {
  const Scratch scratch(head.shape, Carver(head.scratch));
  Prefetcher upcoming(head, 0);
  prepare_fold(head, pending, scratch);
  for_each_strip(head.shape.padded_value_dim, [&]<int Vectors>(Index column) {
    fold_strip<Vectors>(head, pending, scratch, column, upcoming);
  });
}

}  // namespace retain::cpu::RETAIN_ISA
