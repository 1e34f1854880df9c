// The parallel form. With S the matrix before the call, and q and k rotated, token m of T gets
//
//     o_m = (λ^(m+1) q_m)ᵀ S + Σ_{n ≤ m} ⟨λ^(m−n) q_m, k_n⟩ v_n
//
// a block of queries against a block of keys at a time, and the call leaves
//
//     S ← λ^T S + Σ_{n < T} (λ^(T−1−n) k_n) v_nᵀ
//
// Between blocks, λ^(m−n) is split at the last token before the queries, so that neither side has
// a negative power. The powers come from ln λ and not from the other forms' tables.
#include "cpu/common/decay.hpp"
#include "cpu/common/rows.hpp"
#include "cpu/entry.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

class ParallelForm {
 public:
  ParallelForm(const Head& head, Carver&& memory)
      : head_(head),
        width_(head.shape.padded_pairs),
        matrix_{head.state.matrix, 2 * head.shape.pairs},
        mover_(head.shape, memory),
        fade_(head.shape, memory),
        powers_(memory.take((kBlock + 1) * width_)),
        factors_(memory.take(2 * width_)),
        queries_(memory.take(kBlock * 2 * width_)),
        keys_(memory.take(kBlock * 2 * width_)),
        decayed_(memory.take(kBlock * 2 * width_)),
        transposed_queries_{memory.take(kBlock * matrix_.rows), matrix_.rows},
        scores_{memory.take(kBlock * kBlock), kBlock},
        values_{memory.take(kBlock * head.shape.padded_value_dim), kBlock},
        outputs_{memory.take(kBlock * head.shape.padded_value_dim), kBlock},
        scratch_size_(memory.used()) {}

  Index scratch_size() const { return scratch_size_; }

  void run() {
    for (Index j = 0; j <= min(kBlock, head_.tokens); ++j) raise(j, powers_ + j * width_);
    for (Index first = 0; first < head_.tokens; first += kBlock) {
      const Index count = min(kBlock, head_.tokens - first);
      mover_.load_rotated(head_, head_.q, first, count, queries_);
      start_from_matrix(first, count);
      if (first > 0) transpose_queries(count);
      for (Index earlier = 0; earlier < first; earlier += kBlock) add_block(earlier, first, count);
      add_own_block(first, count);
      mover_.store_outputs(head_, first, count, outputs_);
    }
    advance_matrix();
  }

 private:
  /// power = λ^exponent
  void raise(Index exponent, float* power) const {
    const Vec times = splat(static_cast<float>(exponent));
    for (Index i = 0; i < width_; i += kLanes) {
      store(exp_negative(times * load(head_.tables.log_decay + i)), power + i);
    }
  }

  /// decayed_[t] = λ^(gap + j) rows[t], where j starts at `offset` and moves by `direction`.
  void decay_block(const float* rows, Index count, Index gap, Index offset, Index direction) {
    float* far = factors_;
    float* factor = factors_ + width_;
    raise(gap, far);
    for (Index t = 0; t < count; ++t) {
      const float* near = powers_ + (offset + direction * t) * width_;
      for (Index i = 0; i < width_; i += kLanes) store(load(far + i) * load(near + i), factor + i);
      decay_row(head_.shape, rows + t * 2 * width_, factor, decayed_ + t * 2 * width_);
    }
  }

  void load_block(Index first, Index count) {
    mover_.load_rotated(head_, head_.k, first, count, keys_);
    mover_.load_values(head_, first, count, values_, 0);
  }

  /// Loads a block of keys and values, and decays the keys to the token just before `end`.
  void load_decayed_block(Index first, Index count, Index end) {
    load_block(first, count);
    decay_block(keys_, count, end - first - count, count - 1, -1);
  }

  void start_from_matrix(Index first, Index count) {
    decay_block(queries_, count, first, 1, 1);
    for_each_tile(count, head_.shape.padded_value_dim, [&](auto tile) {
      tile.add_product({decayed_, 2 * width_, 1}, matrix_, matrix_.rows);
      tile.write_to(outputs_);
    });
  }

  /// Queries are the columns of the scores, so that only they need transposing, once per block.
  void transpose_queries(Index count) {
    decay_block(queries_, count, 0, 1, 1);
    for (Index m = 0; m < kBlock; ++m) {
      for (Index row = 0; row < matrix_.rows; ++row) {
        *transposed_queries_.at(row, m) = m < count ? decayed_[m * 2 * width_ + row] : 0;
      }
    }
  }

  /// What the whole block of keys at `earlier` gives to the queries at `first`.
  void add_block(Index earlier, Index first, Index count) {
    load_decayed_block(earlier, kBlock, first);
    for_each_tile(kBlock, kBlock, [&](auto tile) {
      tile.add_product({decayed_, 2 * width_, 1}, transposed_queries_, matrix_.rows);
      tile.write_to(scores_);
    });
    for (Index m = 0; m < count; m += kPanel) {
      for_each_tile(min(kPanel, count - m), head_.shape.padded_value_dim, [&](auto tile) {
        tile.add_product({scores_.at(0, m), 1, kPanel}, values_, kBlock);
        tile.add_to({outputs_.at(m, 0), kBlock});
      });
    }
  }

  /// On the diagonal no token lies between all the keys and all the queries, so each score takes
  /// its own power of λ.
  void add_own_block(Index first, Index count) {
    load_block(first, count);
    for (Index m = 0; m < count; ++m) {
      const float* query = queries_ + m * 2 * width_;
      for (Index n = 0; n <= m; ++n) {
        const float* key = keys_ + n * 2 * width_;
        const float* power = powers_ + (m - n) * width_;
        Vec sum = zero();
        for (Index i = 0; i < width_; i += kLanes) {
          const Vec dot = hn::MulAdd(load(query + i), load(key + i),
                                     load(query + width_ + i) * load(key + width_ + i));
          sum = hn::MulAdd(dot, load(power + i), sum);
        }
        scores_.data[m * kBlock + n] = sum_lanes(sum);
      }
    }
    for_each_tile(count, head_.shape.padded_value_dim, [&](auto tile) {
      tile.add_causal_product({scores_.data, kBlock, 1}, values_, 0);
      tile.add_to(outputs_);
    });
  }

  void advance_matrix() {
    const Vec times = splat(static_cast<float>(head_.tokens));
    raise(head_.tokens, factors_);
    for (Index i = 0; i < width_; i += kLanes) {
      store(expm1_negative(times * load(head_.tables.log_decay + i)), factors_ + width_ + i);
    }
    fade_.set(head_.shape, factors_, factors_ + width_);

    for (Index first = 0; first < head_.tokens; first += kBlock) {
      const Index count = min(kBlock, head_.tokens - first);
      load_decayed_block(first, count, head_.tokens);
      for_each_tile(matrix_.rows, head_.shape.padded_value_dim, [&](auto tile) {
        tile.add_product({decayed_, 1, 2 * width_}, values_, count);
        // The decay goes in with the first sum: on its own, a slight one would be rounded away.
        if (first == 0) {
          tile.merge_into(matrix_, fade_);
        } else {
          tile.add_to(matrix_);
        }
      });
    }
  }

  const Head& head_;
  Index width_;
  Panels matrix_;
  RowMover mover_;
  Fade fade_;
  float* powers_;              ///< [kBlock + 1][W]: λ^j
  float* factors_;             ///< [2][W]
  float* queries_;             ///< planar
  float* keys_;                ///< planar
  float* decayed_;             ///< compact queries or keys
  Panels transposed_queries_;  ///< [Dk, kBlock]
  Panels scores_;              ///< [key, query]; on the diagonal, dense [query, key]
  Panels values_;
  Panels outputs_;
  Index scratch_size_;
};

}  // namespace

Index parallel_scratch(const HeadShape& shape) {
  Head head = {};
  head.shape = shape;
  return ParallelForm(head, Carver()).scratch_size();
}

void parallel(const Head& head) { ParallelForm(head, Carver(head.scratch)).run(); }

}  // namespace retain::cpu::RETAIN_ISA
