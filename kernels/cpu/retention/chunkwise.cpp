// The chunkwise form. With S the matrix before the chunk, q and k rotated, and Λ(j, n) the product
// of the decays of tokens n + 1 to j, token j of it gets
//
//     o_j = (Λ(j, −1) q_j)ᵀ S + Σ_{n ≤ j} ⟨Λ(j, n) q_j, k_n⟩ u_n
//
// where u_j is v_j, or under the delta rule
//
//     u_j = β_j (v_j − (Λ(j, −1) k_j)ᵀ S − Σ_{n < j} ⟨Λ(j, n) k_j, k_n⟩ u_n)
//
// and when the chunk closes after C tokens, it is folded in:
//
//     S ← Λ(C−1, −1) S + Σ_{n < C} (Λ(C−1, n) k_n) u_nᵀ
//
// Nothing is divided by a decay, so none is too steep. Every sum runs in one order whichever tokens
// share the call, so the bits do not depend on how the stream is cut.
#include "cpu/common/prefetch.hpp"
#include "cpu/entry.hpp"
#include "cpu/retention/chunk_factors.hpp"
#include "cpu/retention/delta_rule.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// A whole chunk takes the matrix in strips of one panel, which stay in the nearest cache from its
/// outputs to its fold. Where that is one vector, the tile is taller.
constexpr int kStripVectors = kLanes == kPanel ? 1 : kTileVectors;
constexpr int kStripTileRows = kLanes == kPanel ? kChunk : kTileRows;

struct Scratch {
  Scratch(const HeadShape& shape, Carver&& memory)
      : mover(shape, memory),
        factors(shape, memory),
        outputs{memory.take(kChunk * shape.padded_value_dim), kChunk},
        size(memory.used()) {}

  RowMover mover;
  ChunkFactors factors;
  Panels outputs;  ///< For what the keys recall, and for outputs that a tile cannot store itself.
  Index size;
};

/// Whether tiles can store straight into the caller's array.
HWY_INLINE bool takes_tiles(const Head& head) {
  return is_dense_f32(head.out) && head.shape.value_dim == head.shape.padded_value_dim;
}

/// Takes a tile that holds the first term of o_j, adds the second, and stores it. What the keys
/// recall is stored as it is.
template <class AnyTile>
HWY_INLINE void finish(AnyTile& tile, Reader reader, const Head& head, const ChunkSpan& span,
                       const Scratch& scratch) {
  if (reader == kQueries) {
    tile.add_causal_product({scratch.factors.scores(kQueries), kChunk, 1},
                            {head.state.values, kChunk}, span.pending);
  }
  if (reader == kKeys || !takes_tiles(head)) return tile.write_to(scratch.outputs);
  tile.scale(splat(head.shape.scale));
  tile.write_to(reinterpret_cast<float*>(head.out.data + span.first * head.out.token_stride),
                head.out.token_stride / kFloatBytes);
}

/// Calls `add(queries, rows, depth)` for the factors of the first term of o_j, a panel at a time.
template <class Add>
HWY_INLINE void for_each_query_panel(const Head& head, const float* queries, Add add) {
  const Index pairs = head.shape.pairs;
  float* rows = head.state.matrix;
  for (int half = 0; half < 2; ++half) {
    for (Index i = 0; i < pairs; i += kPanel, queries += kChunk * kPanel) {
      const Index depth = min(kPanel, pairs - i);
      add(queries, Panels{rows, 2 * pairs}, depth);
      rows += depth * kPanel;
    }
  }
}

template <int Vectors, int Tallest>
HWY_NOINLINE void read_strip(Reader reader, const Head& head, const ChunkSpan& span,
                             const Scratch& scratch, Index column, Prefetcher& upcoming) {
  // The tallest tiles serve only whole chunks, and knowing it spares the code for a remainder.
  const Index count = Tallest == kChunk ? kChunk : span.count;
  for_each_tile<Vectors, Tallest>(count, column, [&](auto tile) {
    for_each_query_panel(head, scratch.factors.decayed(reader).data,
                         [&](const float* queries, Panels rows, Index depth) {
                           upcoming.step();
                           tile.add_product({queries, kPanel, 1}, rows, depth);
                         });
    finish(tile, reader, head, span, scratch);
  });
}

/// Turns the span's v into u, from what its keys have recalled into the rows from `row` on.
void correct_values(const Head& head, const ChunkSpan& span, const Scratch& scratch, Index row) {
  float betas[kChunk];
  RowMover::load_betas(head, span.first, span.count, betas);
  for (Index t = 0; t < span.count; ++t) {
    correct_value(head.shape, scratch.outputs, row + t, scratch.factors.scores(kKeys) + t * kChunk,
                  betas[t], {head.state.values, kChunk}, span.pending + t);
  }
}

template <int Vectors>
HWY_NOINLINE void fold_strip(const Head& head, Index count, const Scratch& scratch, Index column,
                             Prefetcher& upcoming) {
  const Scalars keys = {head.state.keys, 1, 2 * head.shape.padded_pairs};
  const Panels values = {head.state.values, kChunk};
  const Panels matrix = {head.state.matrix, 2 * head.shape.pairs};
  const Fade fade = scratch.factors.fade();
  for_each_tile<Vectors, kStripTileRows>(matrix.rows, column, [&](auto tile) {
    upcoming.step();
    tile.add_product(keys, values, count);
    if (fade.is_gentle()) {
      tile.merge_into(matrix, fade.gentle_rule());
    } else {
      tile.merge_into(matrix, fade);
    }
  });
}

/// At least how many steps of a prefetcher a reader takes, and below, the fold.
Index read_steps(const HeadShape& shape, Index count, Index vectors, Index tallest) {
  return divide_up(shape.padded_value_dim, vectors * kLanes) * divide_up(count, tallest) * 2 *
         shape.padded_pairs / kPanel;
}
Index fold_steps(const HeadShape& shape) {
  return divide_up(shape.padded_value_dim, kStripVectors * kLanes) *
         divide_up(2 * shape.pairs, kStripTileRows);
}

/// The output of one token. All of its time goes into reading the state, so with two readers, they
/// take it in one pass.
template <int Readers>
HWY_NOINLINE void decode(const Head& head, const ChunkSpan& span, const Scratch& scratch,
                         RowPrefetcher& next_rows) {
  constexpr int kWidest = kHas32Registers ? kRowVectors : kRowVectors / Readers;
  const ChunkFactors& factors = scratch.factors;
  for_each_strip<kWidest>(head.shape.padded_value_dim, [&]<int Vectors>(Index column) {
    Tile<Readers, Vectors> tile(0, column);
    StripPrefetcher<(Vectors * kLanes + kPanel - 1) / kPanel> ahead(head, column, !span.closes);
    for_each_query_panel(head, factors.decayed(kQueries).data,
                         [&](const float* queries, Panels rows, Index depth) {
                           next_rows.step<kToL2>();
                           tile.add_product({queries, factors.reader_stride(), 1}, rows, depth,
                                            [&] { ahead.step(); });
                         });
    finish(tile, Readers == 1 ? kQueries : kKeys, head, span, scratch);
  });
  if constexpr (Readers == 2) {
    correct_values(head, span, scratch, kKeys);
    continue_sums(head.shape, scratch.outputs, kQueries, factors.scores(kQueries),
                  {head.state.values, kChunk}, span.pending + 1);
  }
}

void fold_matrix(const Head& head, Index count, const Scratch& scratch, Prefetcher& upcoming) {
  for_each_strip<kStripVectors>(head.shape.padded_value_dim, [&]<int Vectors>(Index column) {
    fold_strip<Vectors>(head, count, scratch, column, upcoming);
  });
}

void run_whole_chunk(const Head& head, const ChunkSpan& span, const Scratch& scratch) {
  const HeadShape& shape = head.shape;
  Prefetcher upcoming(
      head, span,
      read_steps(shape, kChunk, kStripVectors, kStripTileRows) * (shape.delta_rule ? 2 : 1) +
          fold_steps(shape));
  if (shape.delta_rule) {
    for_each_strip<kStripVectors>(shape.padded_value_dim, [&]<int Vectors>(Index column) {
      read_strip<Vectors, kStripTileRows>(kKeys, head, span, scratch, column, upcoming);
    });
    correct_values(head, span, scratch, 0);
  }
  for_each_strip<kStripVectors>(shape.padded_value_dim, [&]<int Vectors>(Index column) {
    read_strip<Vectors, kStripTileRows>(kQueries, head, span, scratch, column, upcoming);
    fold_strip<Vectors>(head, kChunk, scratch, column, upcoming);
  });
}

/// Fewer tokens need wider tiles to keep the FMA units busy.
void run_part_of_chunk(const Head& head, const ChunkSpan& span, const Scratch& scratch) {
  const HeadShape& shape = head.shape;
  Prefetcher upcoming(
      head, span,
      read_steps(shape, span.count, kTileVectors, kTileRows) * (shape.delta_rule ? 2 : 1) +
          (span.closes ? fold_steps(shape) : 0));
  const auto read = [&](Reader reader) {
    for_each_strip(shape.padded_value_dim, [&]<int Vectors>(Index column) {
      read_strip<Vectors, kTileRows>(reader, head, span, scratch, column, upcoming);
    });
  };
  if (shape.delta_rule) {
    read(kKeys);
    correct_values(head, span, scratch, 0);
  }
  read(kQueries);
  if (span.closes) fold_matrix(head, span.pending + span.count, scratch, upcoming);
}

void run_one_token(const Head& head, const ChunkSpan& span, const Scratch& scratch) {
  const auto read = head.shape.delta_rule ? decode<2> : decode<1>;
  if (span.closes) {
    RowPrefetcher idle;
    read(head, span, scratch, idle);
    Prefetcher upcoming(head, span, fold_steps(head.shape));
    fold_matrix(head, span.pending + 1, scratch, upcoming);
  } else {
    // In half of the steps, since the next head starts with them.
    RowPrefetcher next_rows(head, span, read_steps(head.shape, 1, kRowVectors, 1) / 2);
    read(head, span, scratch, next_rows);
  }
}

}  // namespace

Index chunkwise_scratch(const HeadShape& shape) { return Scratch(shape, Carver()).size; }

void chunkwise(const Head* heads, Index count, const ChunkSpan& span) {
  const Head& owner = heads[count - 1];
  Scratch scratch(owner.shape, Carver(owner.scratch));
  scratch.factors.load_shared(owner, span, scratch.mover);
  for (Index h = 0; h < count; ++h) {
    const Head& head = heads[h];
    scratch.factors.prepare_outputs(head, owner, span, scratch.mover);
    if (span.closes) scratch.factors.prepare_fold(head, owner, span.pending + span.count);
    scratch.mover.load_values(head, span.first, span.count, {head.state.values, kChunk},
                              span.pending);
    if (span.count == kChunk) {
      run_whole_chunk(head, span, scratch);
    } else if (span.count > 1) {
      run_part_of_chunk(head, span, scratch);
    } else {
      run_one_token(head, span, scratch);
    }
    if (!takes_tiles(head) || (span.count == 1 && head.shape.delta_rule)) {
      scratch.mover.store_outputs(head, span.first, span.count, scratch.outputs);
    }
  }
}

void fold(const Head& head, Index pending) {
  Scratch scratch(head.shape, Carver(head.scratch));
  Prefetcher idle;
  scratch.factors.prepare_early_fold(head, pending);
  fold_matrix(head, pending, scratch, idle);
}

}  // namespace retain::cpu::RETAIN_ISA
