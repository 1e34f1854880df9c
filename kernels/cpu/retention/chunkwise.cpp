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

/// A span takes the matrix in strips, each of which stays in the nearest cache from its first
/// reader to its fold.
constexpr int kStripVectors = kLanes == kPanel ? 2 : kTileVectors;
constexpr int kTallTile = kLanes == kPanel ? 8 : kTileRows;
constexpr int kShortTile = 4;

struct Scratch {
  Scratch(const HeadShape& shape, Carver&& memory)
      : mover(shape, memory),
        factors(shape, memory),
        outputs{memory.take(kChunk * shape.padded_value_dim), kChunk},
        gated_values{memory.take(kChunk * kStripVectors * kPanel), kChunk},
        betas(memory.take(kChunk)),
        size(memory.used()) {}

  RowMover mover;
  ChunkFactors factors;
  Panels outputs;       ///< For those that a tile cannot store itself.
  Panels gated_values;  ///< One strip of u, times a head's gates until the fold.
  float* betas;
  Index size;
};

/// Whether tiles can store straight into the caller's array.
HWY_INLINE bool takes_tiles(const Head& head) {
  return is_dense_f32(head.out) && head.shape.value_dim == head.shape.padded_value_dim;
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

/// Goes on from the first term of the span's tokens from `row` on, to their u for the keys, and to
/// their outputs for the queries. Rows past the span are junk, and are not stored.
template <int Rows, int Vectors>
HWY_INLINE void finish(Tile<Rows, Vectors>& tile, Reader reader, const Head& head,
                       const ChunkSpan& span, const Scratch& scratch, Index row, Index column) {
  const Index first = span.pending + row;
  const Index count = span.count - row;
  const Scalars scores = {scratch.factors.scores(reader), kChunk, 1};
  const Panels values = {head.state.values, kChunk};
  if (head.shape.gate_width == 1) tile.scale_rows(scratch.factors.gates_since_start() + first);
  tile.add_product(scores, values, first);

  const bool is_direct = takes_tiles(head);
  const Vec scale = splat(is_direct ? head.shape.scale : 1);
  const Panels target = {nullptr, is_direct ? 1 : kChunk};
  const Index stride = is_direct ? head.out.token_stride / kFloatBytes : kPanel;
  float* out = is_direct
                   ? reinterpret_cast<float*>(head.out.data) + (span.first + row) * stride + column
                   : scratch.outputs.at(row, column);
  float* value = values.at(first, column);
  RETAIN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    if (r == count) break;
    Vec u[Vectors];
    RETAIN_UNROLL
    for (int c = 0; c < Vectors; ++c) {
      float* place = value + r * kPanel + values.offset(c);
      u[c] = load(place);
      if (reader == kKeys)
        store(u[c] = splat(scratch.betas[row + r]) * (u[c] - tile.at(r, c)), place);
    }
    tile.add_term(scores, first + r, u, r);
    if (reader == kKeys) continue;
    RETAIN_UNROLL
    for (int c = 0; c < Vectors; ++c)
      store(tile.at(r, c) * scale, out + r * stride + target.offset(c));
  }
}

template <int Rows, int Vectors>
HWY_NOINLINE void read_tile(Reader reader, const Head& head, const ChunkSpan& span,
                            const Scratch& scratch, Index row, Index column, Prefetcher& upcoming) {
  Tile<Rows, Vectors> tile(row, column);
  for_each_query_panel(head, scratch.factors.decayed(reader).data,
                       [&](const float* queries, Panels rows, Index depth) {
                         upcoming.step();
                         tile.add_product({queries, kPanel, 1}, rows, depth);
                       });
  finish(tile, reader, head, span, scratch, row, column);
}

template <int Vectors>
HWY_INLINE void read_strip(Reader reader, const Head& head, const ChunkSpan& span,
                           const Scratch& scratch, Index column, Prefetcher& upcoming) {
  for (Index row = 0; row < span.count;) {
    const bool is_tall = !kIsCompact && span.count - row > kShortTile;
    (is_tall ? read_tile<kTallTile, Vectors>
             : read_tile<kShortTile, Vectors>)(reader, head, span, scratch, row, column, upcoming);
    row += is_tall ? kTallTile : kShortTile;
  }
}

template <int Vectors>
HWY_NOINLINE void fold_strip(const Head& head, Index count, const Scratch& scratch, Index column,
                             Prefetcher& upcoming) {
  const Index rows = 2 * head.shape.pairs;
  const Scalars keys = {scratch.factors.decayed_keys(), 1, 2 * head.shape.padded_pairs};
  const Panels before = {Panels{head.state.matrix, rows}.at(0, column), rows};
  const Panels after = {Panels{head.state.folded, rows}.at(0, column), rows};
  Panels values = {Panels{head.state.values, kChunk}.at(0, column), kChunk};
  if (head.shape.gate_width == 1) {
    for (Index n = 0; n < count; ++n) {
      Tile<1, Vectors> value(n, 0);
      value.read_from(values);
      value.scale_rows(scratch.factors.gates_until(count - 1) + n);
      value.write_to(scratch.gated_values);
    }
    values = scratch.gated_values;
  }
  const Fade fade = scratch.factors.fade();
  const auto fold_tile = [&](auto tile) {
    upcoming.step();
    tile.add_product(keys, values, count);
    if (fade.is_gentle()) {
      tile.merge(before, after, fade.gentle_rule());
    } else {
      tile.merge(before, after, fade);
    }
  };
  Index row = 0;
  for (; row + kTallTile <= rows; row += kTallTile) fold_tile(Tile<kTallTile, Vectors>(row, 0));
  for (; row < rows; row += 2) fold_tile(Tile<2, Vectors>(row, 0));
}

HWY_NOINLINE void fold_matrix(const Head& head, Index count, const Scratch& scratch,
                              Prefetcher& upcoming) {
  for_each_strip<kStripVectors>(head.shape.padded_value_dim, [&]<int Vectors>(Index column) {
    fold_strip<Vectors>(head, count, scratch, column, upcoming);
  });
}

/// At least how many steps of a prefetcher a reader takes, and below, the fold.
Index read_steps(const HeadShape& shape, Index count, Index vectors) {
  return divide_up(shape.padded_value_dim, vectors * kLanes) * divide_up(count, kTallTile) * 2 *
         shape.padded_pairs / kPanel;
}
Index fold_steps(const HeadShape& shape) {
  return divide_up(shape.padded_value_dim, kStripVectors * kLanes) *
         divide_up(2 * shape.pairs, kTallTile);
}

/// The output of one token. All of its time goes into reading the state, so with two readers, they
/// take it in one pass.
template <int Readers>
HWY_NOINLINE void decode(const Head& head, const ChunkSpan& span, const Scratch& scratch,
                         const float* next_matrix, RowPrefetcher& next_rows) {
  constexpr int kFitting = kHas32Registers ? kRowVectors : kRowVectors / Readers;
  constexpr int kWidest = kIsCompact && kLanes > 1 ? 4 : kFitting;
  const ChunkFactors& factors = scratch.factors;
  for_each_strip<kWidest>(head.shape.padded_value_dim, [&]<int Vectors>(Index column) {
    Tile<Readers, Vectors> tile(0, column);
    StripPrefetcher<(Vectors * kLanes + kPanel - 1) / kPanel> ahead(head, column, next_matrix);
    for_each_query_panel(head, factors.decayed(kQueries).data,
                         [&](const float* queries, Panels rows, Index depth) {
                           next_rows.step<kToL2>();
                           tile.add_product({queries, factors.reader_stride(), 1}, rows, depth,
                                            [&] { ahead.step(); });
                         });
    RETAIN_UNROLL
    for (int reader = Readers - 1; reader >= 0; --reader) {
      Tile<1, Vectors> sums(0, column);
      RETAIN_UNROLL
      for (int c = 0; c < Vectors; ++c) sums.at(0, c) = tile.at(reader, c);
      finish(sums, static_cast<Reader>(reader), head, span, scratch, 0, column);
    }
  });
}

void run_one_token(const Head& head, const ChunkSpan& span, const Scratch& scratch,
                   Prefetcher& upcoming) {
  const auto read = head.shape.delta_rule ? decode<2> : decode<1>;
  if (span.closes) {
    RowPrefetcher idle;
    read(head, span, scratch, nullptr, idle);
    upcoming.start(fold_steps(head.shape));
    fold_matrix(head, span.pending + 1, scratch, upcoming);
  } else {
    // In half of the steps, since the next head starts with them.
    upcoming.rows.start(divide_up(read_steps(head.shape, 1, kRowVectors), 2));
    read(head, span, scratch, upcoming.matrix.target(), upcoming.rows);
  }
}

void run_tokens(const Head& head, const ChunkSpan& span, const Scratch& scratch,
                Prefetcher& upcoming) {
  const HeadShape& shape = head.shape;
  upcoming.start(read_steps(shape, span.count, kStripVectors) * (shape.delta_rule ? 2 : 1) +
                 (span.closes ? fold_steps(shape) : 0));
  for_each_strip<kStripVectors>(shape.padded_value_dim, [&]<int Vectors>(Index column) {
    if (shape.delta_rule) read_strip<Vectors>(kKeys, head, span, scratch, column, upcoming);
    read_strip<Vectors>(kQueries, head, span, scratch, column, upcoming);
    if (span.closes)
      fold_strip<Vectors>(head, span.pending + span.count, scratch, column, upcoming);
  });
}

HWY_NOINLINE void run_head(const Head& head, const ChunkSpan& span, Scratch& scratch,
                           Prefetcher& upcoming) {
  if (head.shape.gate_width == 1) scratch.factors.prepare_head_gate(head, span, scratch.mover);
  if (head.shape.delta_rule) RowMover::load_betas(head, span.first, span.count, scratch.betas);
  scratch.mover.load_values(head, span.first, span.count, {head.state.values, kChunk},
                            span.pending);
  (span.count == 1 ? run_one_token : run_tokens)(head, span, scratch, upcoming);
  if (!takes_tiles(head))
    scratch.mover.store_outputs(head, span.first, span.count, scratch.outputs);
}

void move_on(Head& head, const Bundle& bundle) {
  head.state.matrix += bundle.state_stride;
  head.state.folded += bundle.state_stride;
  head.state.values += bundle.state_stride;
  head.state.gates += bundle.state_stride;
  head.v.data += bundle.v_stride;
  head.out.data += bundle.out_stride;
  head.g.data += bundle.g_stride;
  head.beta.data += bundle.beta_stride;
}

}  // namespace

Index chunkwise_scratch(const HeadShape& shape) { return Scratch(shape, Carver()).size; }

void chunkwise(const Head& first, const Bundle& bundle, const ChunkSpan& span) {
  Scratch scratch(first.shape, Carver(first.scratch));
  scratch.factors.prepare_shared(first, span, scratch.mover);
  const auto run_last = [&](const Head& last) {
    Prefetcher upcoming;
    if (kPrefetches && first.next != nullptr) upcoming.add_head(*first.next);
    if (const Index end = span.first + span.count; end < first.tokens) {
      upcoming.rows.add_chunk(first, end);
    }
    run_head(last, span, scratch, upcoming);
  };
  if (bundle.heads == 1) return run_last(first);

  Head head = first;
  Head following = first;
  for (Index h = 1; h < bundle.heads; ++h, move_on(head, bundle)) {
    move_on(following, bundle);
    Prefetcher upcoming;
    if (!bundle.is_cached) upcoming.add_own_state(following);
    upcoming.rows.add_own_rows(following, span.first);
    run_head(head, span, scratch, upcoming);
  }
  run_last(head);
}

void fold(const Head& head, Index pending) {
  Scratch scratch(head.shape, Carver(head.scratch));
  Prefetcher idle;
  scratch.factors.prepare_early_fold(head, pending);
  fold_matrix(head, pending, scratch, idle);
}

}  // namespace retain::cpu::RETAIN_ISA
