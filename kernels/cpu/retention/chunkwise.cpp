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
#include "cpu/common/decay.hpp"
#include "cpu/common/prefetch.hpp"
#include "cpu/common/rows.hpp"
#include "cpu/entry.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// One token has a single row of sums, which must be this wide to hide the FMA's latency.
constexpr int kDecodeVectors = 8;

/// A whole chunk takes the matrix in strips of one panel, which stay in the nearest cache from its
/// outputs to its fold. Where that is one vector, the tile is taller.
constexpr int kStripVectors = kLanes == kPanel ? 1 : kTileVectors;
constexpr int kStripTileRows = kLanes == kPanel ? kChunk : kTileRows;

/// Queries that are scored together, each against four keys.
constexpr int kScoreRows = kHas32Registers ? 4 : 2;

struct Scratch {
  Scratch(const HeadShape& shape, Carver&& memory)
      : mover(shape, memory),
        fade(shape, memory),
        plain_queries(memory.take(kChunk * 2 * shape.padded_pairs)),
        queries{memory.take(kChunk * 2 * shape.padded_pairs), kChunk},
        scores(memory.take(kChunk * kChunk)),
        outputs{memory.take(kChunk * shape.padded_value_dim), kChunk},
        size(memory.used()) {}

  RowMover mover;
  Fade fade;
  float* plain_queries;  ///< Planar, before their decay.
  Panels queries;        ///< Planar and decayed. In panels, a tile's rows lie at constant offsets.
  float* scores;         ///< [kChunk, kChunk]
  Panels outputs;        ///< Only for outputs that a tile cannot store itself.
  Index size;
};

/// scores[r][n] = ⟨λ^(j+r−n) queries[r], k_n⟩ for n ≤ j + r. The entries past those get junk.
template <int Rows>
HWY_INLINE void score_rows(const Head& head, const float* queries, Index j, float* scores) {
  const Index width = head.shape.padded_pairs;
  const Index pairs = head.shape.pairs;
  for (Index first = 0; first < j + Rows; first += 4) {
    const float* keys = head.state.keys + first * 2 * width;
    const float* powers[Rows + 3];  // One for each diagonal.
    RETAIN_UNROLL
    for (int d = 0; d < Rows + 3; ++d) {
      const Index distance = j - first + d - 3;
      powers[d] = head.tables.power + (distance < 0 ? 0 : distance) * width;
    }
    Vec sums[Rows][4];
    RETAIN_UNROLL
    for (int i = 0; i < Rows * 4; ++i) sums[i / 4][i % 4] = zero();
    for (Index i = 0; i < pairs; i += kLanes) {
      RETAIN_UNROLL
      for (int c = 0; c < 4; ++c) {
        const Vec a = load(keys + 2 * width * c + i);
        const Vec b = load(keys + 2 * width * c + width + i);
        RETAIN_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const float* query = queries + 2 * width * r + i;
          const Vec dot = hn::MulAdd(load(query), a, load(query + width) * b);
          sums[r][c] = hn::MulAdd(dot, load(powers[r - c + 3] + i), sums[r][c]);
        }
      }
    }
    RETAIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      hn::StoreU(sum_lanes(sums[r]), hn::Full128<float>(), scores + r * kChunk + first);
    }
  }
}

/// From a planar row into a row of Scratch::queries.
HWY_INLINE void decay_query(const float* query, const float* factor, Index width, float* decayed) {
  for (Index i = 0; i < width; i += kPanel) {
    RETAIN_UNROLL
    for (Index lane = 0; lane < kPanel; lane += kLanes) {
      const Vec f = load(factor + i + lane);
      store(load(query + i + lane) * f, decayed + i * kChunk + lane);
      store(load(query + width + i + lane) * f, decayed + (width + i) * kChunk + lane);
    }
  }
}

/// Takes the span's q and k in, and leaves the left factors of both terms of o_j in the scratch.
HWY_NOINLINE void prepare_outputs(const Head& head, const ChunkSpan& span, Scratch& scratch) {
  const Index width = head.shape.padded_pairs;
  const Panels queries = scratch.queries;
  const float* query = scratch.plain_queries;
  scratch.mover.load_rotated(head, span.first, span.count, scratch.plain_queries,
                             head.state.keys + span.pending * 2 * width);
  Index t = 0;
  const auto take = [&]<int Rows>() {
    while (t + Rows <= span.count) {
      score_rows<Rows>(head, query, span.pending + t, scratch.scores + t * kChunk);
      for (int r = 0; r < Rows; ++r, ++t, query += 2 * width) {
        decay_query(query, head.tables.power + (span.pending + t + 1) * width, width,
                    queries.at(t, 0));
      }
    }
  };
  take.operator()<kScoreRows>();
  take.operator()<1>();
}

/// Decays the pending keys where they lie, since nothing reads them after the fold.
HWY_NOINLINE void prepare_fold(const Head& head, Index count, Scratch& scratch) {
  const HeadShape shape = head.shape;
  const Index width = shape.padded_pairs;
  scratch.fade.set(shape, head.tables.power + count * width, head.tables.power_m1 + count * width);
  for (Index n = 0; n < count; ++n) {
    float* key = head.state.keys + n * 2 * width;
    decay_row(shape, key, head.tables.power + (count - 1 - n) * width, key);
  }
}

/// Whether tiles can store straight into the caller's array.
HWY_INLINE bool takes_tiles(const Head& head) {
  return is_dense_f32(head.out) && head.shape.value_dim == head.shape.padded_value_dim;
}

/// Adds the second term of o_j to a tile that holds the first, and stores it.
template <class AnyTile>
HWY_INLINE void finish_outputs(AnyTile& tile, const Head& head, const ChunkSpan& span,
                               const Scratch& scratch) {
  tile.add_causal_product({scratch.scores, kChunk, 1}, {head.state.values, kChunk}, span.pending);
  if (!takes_tiles(head)) return tile.write_to(scratch.outputs);
  tile.scale(splat(head.shape.scale));
  tile.write_to(reinterpret_cast<float*>(head.out.data + span.first * head.out.token_stride),
                head.out.token_stride / kFloatBytes);
}

/// Calls `add(queries, rows, depth)` for the factors of the first term of o_j, a panel at a time.
template <class Add>
HWY_INLINE void for_each_query_panel(const Head& head, const Scratch& scratch, Add add) {
  const Index pairs = head.shape.pairs;
  const float* queries = scratch.queries.data;
  float* rows = head.state.matrix;
  for (int half = 0; half < 2; ++half) {
    for (Index i = 0; i < pairs; i += kPanel, queries += kChunk * kPanel) {
      const Index depth = min(kPanel, pairs - i);
      add(Scalars{queries, kPanel, 1}, Panels{rows, 2 * pairs}, depth);
      rows += depth * kPanel;
    }
  }
}

template <int Vectors, int Tallest>
HWY_NOINLINE void output_strip(const Head& head, const ChunkSpan& span, const Scratch& scratch,
                               Index column, Prefetcher& upcoming) {
  // The tallest tiles serve only whole chunks, and knowing it spares the code for a remainder.
  const Index count = Tallest == kChunk ? kChunk : span.count;
  for_each_tile<Vectors, Tallest>(count, column, [&](auto tile) {
    for_each_query_panel(head, scratch, [&](Scalars queries, Panels rows, Index depth) {
      upcoming.step();
      tile.add_product(queries, rows, depth);
    });
    finish_outputs(tile, head, span, scratch);
  });
}

template <int Vectors>
HWY_NOINLINE void fold_strip(const Head& head, Index count, const Scratch& scratch, Index column,
                             Prefetcher& upcoming) {
  const Scalars keys = {head.state.keys, 1, 2 * head.shape.padded_pairs};
  const Panels values = {head.state.values, kChunk};
  const Panels matrix = {head.state.matrix, 2 * head.shape.pairs};
  const Fade fade = scratch.fade;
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

/// At least how many steps of a prefetcher the outputs take, and below, the fold.
Index output_steps(const HeadShape& shape, Index count, Index vectors, Index tallest) {
  return divide_up(shape.padded_value_dim, vectors * kLanes) * divide_up(count, tallest) * 2 *
         shape.padded_pairs / kPanel;
}
Index fold_steps(const HeadShape& shape) {
  return divide_up(shape.padded_value_dim, kStripVectors * kLanes) *
         divide_up(2 * shape.pairs, kStripTileRows);
}

/// The output of one token. All of its time goes into reading the state.
HWY_NOINLINE void decode(const Head& head, const ChunkSpan& span, const Scratch& scratch,
                         RowPrefetcher& next_rows) {
  for_each_strip<kDecodeVectors>(head.shape.padded_value_dim, [&]<int Vectors>(Index column) {
    Tile<1, Vectors> tile(0, column);
    StripPrefetcher<(Vectors * kLanes + kPanel - 1) / kPanel> ahead(head, column, !span.closes);
    for_each_query_panel(head, scratch, [&](Scalars queries, Panels rows, Index depth) {
      next_rows.step<kToL2>();
      tile.add_product(queries, rows, depth, [&] { ahead.step(); });
    });
    finish_outputs(tile, head, span, scratch);
  });
}

void fold_matrix(const Head& head, Index count, const Scratch& scratch, Prefetcher& upcoming) {
  for_each_strip<kStripVectors>(head.shape.padded_value_dim, [&]<int Vectors>(Index column) {
    fold_strip<Vectors>(head, count, scratch, column, upcoming);
  });
}

void run_whole_chunk(const Head& head, const ChunkSpan& span, const Scratch& scratch) {
  const HeadShape& shape = head.shape;
  Prefetcher upcoming(
      head, span, output_steps(shape, kChunk, kStripVectors, kStripTileRows) + fold_steps(shape));
  for_each_strip<kStripVectors>(shape.padded_value_dim, [&]<int Vectors>(Index column) {
    output_strip<Vectors, kStripTileRows>(head, span, scratch, column, upcoming);
    fold_strip<Vectors>(head, kChunk, scratch, column, upcoming);
  });
}

/// Fewer tokens need wider tiles to keep the FMA units busy.
void run_part_of_chunk(const Head& head, const ChunkSpan& span, const Scratch& scratch) {
  const HeadShape& shape = head.shape;
  Prefetcher upcoming(head, span,
                      output_steps(shape, span.count, kTileVectors, kTileRows) +
                          (span.closes ? fold_steps(shape) : 0));
  for_each_strip(shape.padded_value_dim, [&]<int Vectors>(Index column) {
    output_strip<Vectors, kTileRows>(head, span, scratch, column, upcoming);
  });
  if (span.closes) fold_matrix(head, span.pending + span.count, scratch, upcoming);
}

void run_one_token(const Head& head, const ChunkSpan& span, const Scratch& scratch) {
  if (span.closes) {
    RowPrefetcher idle;
    decode(head, span, scratch, idle);
    Prefetcher upcoming(head, span, fold_steps(head.shape));
    fold_matrix(head, span.pending + 1, scratch, upcoming);
  } else {
    // In half of the steps, since the next head starts with them.
    RowPrefetcher next_rows(head, span, output_steps(head.shape, 1, kDecodeVectors, 1) / 2);
    decode(head, span, scratch, next_rows);
  }
}

}  // namespace

Index chunkwise_scratch(const HeadShape& shape) { return Scratch(shape, Carver()).size; }

void chunkwise(const Head& head, const ChunkSpan& span) {
  Scratch scratch(head.shape, Carver(head.scratch));
  prepare_outputs(head, span, scratch);
  if (span.closes) prepare_fold(head, span.pending + span.count, scratch);
  scratch.mover.load_values(head, span.first, span.count, {head.state.values, kChunk},
                            span.pending);
  if (span.count == kChunk) {
    run_whole_chunk(head, span, scratch);
  } else if (span.count > 1) {
    run_part_of_chunk(head, span, scratch);
  } else {
    run_one_token(head, span, scratch);
  }
  if (takes_tiles(head)) return;
  scratch.mover.store_outputs(head, span.first, span.count, scratch.outputs);
}

void fold(const Head& head, Index pending) {
  Scratch scratch(head.shape, Carver(head.scratch));
  Prefetcher idle;
  prepare_fold(head, pending, scratch);
  fold_matrix(head, pending, scratch, idle);
}

}  // namespace retain::cpu::RETAIN_ISA
