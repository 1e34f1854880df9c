// The parallel form. With S the matrix before the call, q and k rotated, and Λ(m, n) the product of
// the decays of tokens n + 1 to m, token m of T gets
//
//     o_m = (Λ(m, −1) q_m)ᵀ S + Σ_{n ≤ m} ⟨Λ(m, n) q_m, k_n⟩ u_n
//
// a block of queries against a block of keys at a time, and the call leaves
//
//     S ← Λ(T−1, −1) S + Σ_{n < T} (Λ(T−1, n) k_n) u_nᵀ
//
// u_m is v_m. Under the delta rule it is β_m (v_m − r_m), and r_m is that first sum with k_m for
// q_m, over n < m.
//
// Between blocks, Λ(m, n) is split at the last token before the queries, so that neither side is
// divided by a decay. Each comes from logarithms, and not from the other forms' tables.
#include "cpu/common/decay.hpp"
#include "cpu/common/rows.hpp"
#include "cpu/entry.hpp"
#include "cpu/retention/delta_rule.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// Tokens in a block. A microcontroller has no room for the scratch of a larger one.
constexpr Index kBlock = kLanes == 1 ? 16 : 64;
/// The delta rule must keep each token's u, and where keys are alike, the terms of its sums
/// cancel more the more there are. So it takes a call in pieces of this many.
constexpr Index kPiece = kBlock;

/// c[rows, columns] += a · b. All but one of the products share this one copy of the tiles.
HWY_NOINLINE void add_product(Scalars a, Panels b, Index depth, Panels c, Index rows,
                              Index columns) {
  for_each_tile(rows, columns, [&](auto tile) {
    tile.add_product(a, b, depth);
    tile.add_to(c);
  });
}

void clear(Panels panels, Index columns) {
  __builtin_memset(panels.data, 0, panels.rows * columns * sizeof(float));
}

class ParallelForm {
 public:
  ParallelForm(const Head& head, Carver&& memory)
      : head_(head),
        shape_(head.shape),
        width_(shape_.padded_pairs),
        matrix_{head.state.matrix, 2 * shape_.pairs},
        mover_(shape_, memory),
        fade_(shape_, memory),
        powers_(memory.take((kBlock + 1) * width_)),
        factors_(memory.take(4 * width_)),
        gates_(memory.take(kBlock * shape_.gate_width)),
        since_start_(take_gate(memory)),
        between_(take_gate(memory)),
        within_(take_gate(memory)),
        whole_(take_gate(memory)),
        queries_(memory.take(kBlock * 2 * width_)),
        keys_(memory.take(kBlock * 2 * width_)),
        decayed_(memory.take(kBlock * 2 * width_)),
        transposed_queries_{memory.take(kBlock * matrix_.rows), matrix_.rows},
        scores_{memory.take(kBlock * kBlock), kBlock},
        values_{memory.take(kBlock * shape_.padded_value_dim), kBlock},
        outputs_{memory.take(kBlock * shape_.padded_value_dim), kBlock},
        scratch_size_(memory.used()) {}

  Index scratch_size() const { return scratch_size_; }

  void run() {
    for (Index j = 0; j <= min(kBlock, head_.tokens); ++j) raise(j, powers_ + j * width_);
    clear_gate(shape_, since_start_);
    for (Index first = 0; first < head_.tokens; first += kBlock) {
      const Index count = min(kBlock, head_.tokens - first);
      if (shape_.delta_rule) correct_values();
      read_past(head_.q, first, count);
      load_values(first, count);
      // Apart, since the keys and the values would push each other out of the nearest cache.
      for (Index m = 0; m < count; ++m) score_own_block(m);
      for (Index m = 0; m < count; ++m) {
        continue_sums(shape_, outputs_, m, scores_.data + m * kBlock, values_, m + 1);
      }
      mover_.store_outputs(head_, first, count, outputs_);
      // The last query's scores have summed the block's gates.
      add_gates(shape_, since_start_, within_, since_start_);
    }
    advance_matrix();
  }

 private:
  float* take_gate(Carver& memory) const {
    return memory.take(divide_up(shape_.gate_width, kPanel) * kPanel);
  }

  /// power = λ^exponent
  HWY_NOINLINE void raise(Index exponent, float* power) const {
    const Vec times = splat(static_cast<float>(exponent));
    for (Index i = 0; i < width_; i += kLanes) {
      store(exp_negative(times * load(head_.tables.log_decay + i)), power + i);
    }
  }

  enum class Decay { from_before, to_after };

  /// decayed_ = the rows of the block at `first`, each decayed from `gap` tokens before the block,
  /// or to `gap` tokens after it. The gates of those sum to `gap_gate`, and the block's to within_.
  HWY_NOINLINE void decay_block(const float* rows, Index first, Index count, Decay way, Index gap,
                                const float* gap_gate) {
    float* far = factors_;
    float* factor = factors_ + width_;
    float* gated = factors_ + 2 * width_;
    raise(gap, far);
    mover_.load_gates(head_, first, count, gates_);
    clear_gate(shape_, within_);
    for (Index step = 0; step < count; ++step) {
      const bool is_query = way == Decay::from_before;
      const Index t = is_query ? step : count - 1 - step;
      const float* near = powers_ + (is_query ? step + 1 : step) * width_;
      for (Index i = 0; i < width_; i += kLanes) store(load(far + i) * load(near + i), factor + i);
      if (shape_.gate_width == 0) {
        decay_row(shape_, rows + t * 2 * width_, factor, decayed_ + t * 2 * width_);
        continue;
      }
      if (is_query) pass_token(t);
      add_gates(shape_, gap_gate, within_, whole_);
      apply_gate(shape_, factor, whole_, gated);
      decay_row(shape_, rows + t * 2 * width_, gated, decayed_ + t * 2 * width_, width_);
      if (!is_query) pass_token(t);
    }
  }

  void pass_token(Index t) { add_gates(shape_, within_, gates_ + t * shape_.gate_width, within_); }

  /// values_ = the u of a block. Under the delta rule there is one block, and they are there.
  void load_values(Index first, Index count) {
    if (!shape_.delta_rule) mover_.load_values(head_, first, count, values_, 0);
  }

  /// Decays a block of keys to the token before `end`. Blocks must come from the latest to the
  /// earliest, for between_ to hold the gates that lie between.
  void load_decayed_keys(Index first, Index count, Index end) {
    mover_.load_rotated(head_, head_.k, first, count, keys_);
    decay_block(keys_, first, count, Decay::to_after, end - first - count, between_);
    add_gates(shape_, between_, within_, between_);
  }

  /// outputs_ = what the matrix and all earlier blocks give to a block of `readers`. It leaves that
  /// block's own keys and gates loaded.
  HWY_NOINLINE void read_past(const InputRows& readers, Index first, Index count) {
    mover_.load_rotated(head_, readers, first, count, queries_);
    decay_block(queries_, first, count, Decay::from_before, first, since_start_);
    clear(outputs_, shape_.padded_value_dim);
    add_product({decayed_, 2 * width_, 1}, matrix_, matrix_.rows, outputs_, count,
                shape_.padded_value_dim);
    clear_gate(shape_, between_);
    if (first > 0) transpose_queries(first, count);
    for (Index earlier = first - kBlock; earlier >= 0; earlier -= kBlock) {
      add_block(earlier, first, count);
    }
    mover_.load_rotated(head_, head_.k, first, count, keys_);
    mover_.load_gates(head_, first, count, gates_);
  }

  /// Queries are the columns of the scores, so that only they need transposing, once per block.
  void transpose_queries(Index first, Index count) {
    decay_block(queries_, first, count, Decay::from_before, 0, between_);
    const Panels target = transposed_queries_;
    for (Index m = 0; m < kBlock; ++m) {
      const float* query = decayed_ + m * 2 * width_;
      float* column = target.at(0, m);
      for (Index row = 0; row < target.rows; ++row) {
        column[row * kPanel] = m < count ? query[row] : 0;
      }
    }
  }

  /// What the whole block of keys at `earlier` gives to the queries at `first`.
  void add_block(Index earlier, Index first, Index count) {
    load_decayed_keys(earlier, kBlock, first);
    clear(scores_, kBlock);
    add_product({decayed_, 2 * width_, 1}, transposed_queries_, matrix_.rows, scores_, kBlock,
                kBlock);
    load_values(earlier, kBlock);
    for (Index m = 0; m < count; m += kPanel) {
      add_product({scores_.at(0, m), 1, kPanel}, values_, kBlock, {outputs_.at(m, 0), kBlock},
                  min(kPanel, count - m), shape_.padded_value_dim);
    }
  }

  /// Query m against the keys n ≤ m of its own block. No token lies between all of those and all
  /// the queries, so each score takes its own decay.
  HWY_NOINLINE const float* score_own_block(Index m) {
    const Index width = width_;
    const float* query = queries_ + m * 2 * width;
    const Index b_offset = shape_.gate_width > 0 ? width : 0;
    float* scores = scores_.data + m * kBlock;
    clear_gate(shape_, within_);
    for (Index n = m; n >= 0; --n) {
      const float* key = keys_ + n * 2 * width;
      const float* factor = powers_ + (m - n) * width;
      if (shape_.gate_width > 0) {
        apply_gate(shape_, factor, within_, factors_);
        factor = factors_;
        pass_token(n);
      }
      Vec a = zero();
      Vec b = zero();
      for (Index i = 0; i < width; i += kLanes) {
        a = hn::MulAdd(load(query + i) * load(key + i), load(factor + i), a);
        b = hn::MulAdd(load(query + width + i) * load(key + width + i), load(factor + b_offset + i),
                       b);
      }
      scores[n] = sum_lanes(a + b);
    }
    return scores;
  }

  void correct_values() {
    const Index count = head_.tokens;
    float betas[kPiece];
    RowMover::load_betas(head_, 0, count, betas);
    read_past(head_.k, 0, count);
    mover_.load_values(head_, 0, count, values_, 0);
    for (Index m = 0; m < count; ++m) {
      correct_value(shape_, outputs_, m, score_own_block(m), betas[m], values_, m);
    }
  }

  void advance_matrix() {
    fade_.set(head_, head_.tokens, since_start_);
    clear_gate(shape_, between_);
    const Index last = (head_.tokens - 1) / kBlock * kBlock;
    for (Index first = last; first >= 0; first -= kBlock) {
      const Index count = min(kBlock, head_.tokens - first);
      load_decayed_keys(first, count, head_.tokens);
      const Scalars keys = {decayed_, 1, 2 * width_};
      load_values(first, count);
      if (first < last) {
        add_product(keys, values_, count, matrix_, matrix_.rows, shape_.padded_value_dim);
        continue;
      }
      // The decay goes in with the first sum: on its own, a slight one would be rounded away.
      for_each_strip(shape_.padded_value_dim, [&]<int Vectors>(Index column) {
        for (Index row = 0; row < matrix_.rows; row += 2) {
          Tile<2, Vectors> tile(row, column);
          tile.add_product(keys, values_, count);
          tile.merge_into(matrix_, fade_);
        }
      });
    }
  }

  const Head& head_;
  const HeadShape& shape_;
  Index width_;
  Panels matrix_;
  RowMover mover_;
  Fade fade_;
  float* powers_;   ///< [kBlock + 1][W]: λ^j
  float* factors_;  ///< [4][W]
  float* gates_;    ///< Of one block.
  // Sums of gates, block by block so that rounding builds up slowly.
  float* since_start_;         ///< Of the blocks before the queries.
  float* between_;             ///< Of the blocks between the keys and the queries.
  float* within_;              ///< Of some of one block.
  float* whole_;               ///< That and one of the first two.
  float* queries_;             ///< planar
  float* keys_;                ///< planar
  float* decayed_;             ///< compact queries or keys
  Panels transposed_queries_;  ///< [Dk, kBlock]
  Panels scores_;              ///< [key, query]; on the diagonal, a plain row for each query
  Panels values_;
  Panels outputs_;
  Index scratch_size_;
};

template <class Byte>
void skip_piece(Rows<Byte>& rows) {
  if (rows.data != nullptr) rows.data += kPiece * rows.token_stride;
}

}  // namespace

Index parallel_scratch(const HeadShape& shape) {
  Head head = {};
  head.shape = shape;
  return ParallelForm(head, Carver()).scratch_size();
}

void parallel(const Head& head) {
  Head piece = head;
  for (Index left = head.tokens;; piece.position += kPiece) {
    piece.tokens = head.shape.delta_rule ? min(kPiece, left) : left;
    ParallelForm(piece, Carver(head.scratch)).run();
    left -= piece.tokens;
    if (left == 0) return;
    skip_piece(piece.q);
    skip_piece(piece.k);
    skip_piece(piece.v);
    skip_piece(piece.g);
    skip_piece(piece.beta);
    skip_piece(piece.out);
  }
}

}  // namespace retain::cpu::RETAIN_ISA
