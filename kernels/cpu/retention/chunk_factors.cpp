#include "cpu/retention/chunk_factors.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// Queries that are scored together, each against four keys.
constexpr int kScoreRows = kHas32Registers ? 4 : 2;
constexpr Index kScores = kChunk * kChunk;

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

/// From a planar row into a row of ChunkFactors::decayed, times a factor for each pair and `gate`.
HWY_INLINE void decay_query(const float* query, const float* factor, Vec gate, Index width,
                            float* decayed) {
  for (Index i = 0; i < width; i += kPanel) {
    RETAIN_UNROLL
    for (Index lane = 0; lane < kPanel; lane += kLanes) {
      const Vec f = load(factor + i + lane) * gate;
      store(load(query + i + lane) * f, decayed + i * kChunk + lane);
      store(load(query + width + i + lane) * f, decayed + (width + i) * kChunk + lane);
    }
  }
}

/// With a gate for each channel, token j's query walks back through the chunk. It meets each key,
/// and then takes that token's factors, so it ends as Λ(j, −1) q_j.
HWY_INLINE void walk_back(const Head& head, const float* factors, const float* query, Index j,
                          float* decayed, float* scores) {
  const Index row = 2 * head.shape.padded_pairs;
  Index spread = 1;  // The query is planar at first, and then in panels.
  for (Index first = j / 4 * 4; first >= 0; first -= 4, query = decayed, spread = kChunk) {
    const float* keys = head.state.keys + first * row;
    const float* factor[4];
    Vec sums[4];
    RETAIN_UNROLL
    for (int c = 0; c < 4; ++c) {
      factor[c] = factors + (first + c <= j ? first + c : kChunk) * row;
      sums[c] = zero();
    }
    for (Index i = 0; i < row; i += kPanel) {
      RETAIN_UNROLL
      for (Index lane = 0; lane < kPanel; lane += kLanes) {
        Vec q = load(query + i * spread + lane);
        RETAIN_UNROLL
        for (int c = 3; c >= 0; --c) {
          sums[c] = hn::MulAdd(q, load(keys + c * row + i + lane), sums[c]);
          q = q * load(factor[c] + i + lane);
        }
        store(q, decayed + i * kChunk + lane);
      }
    }
    hn::StoreU(sum_lanes(sums), hn::Full128<float>(), scores + first);
  }
}

/// For j from `first` up to `end`, factors[j][n] = e^(g_(n+1) + … + g_j). Then a last row of
/// e^(g_0 + … + g_j).
HWY_INLINE void raise_head_gates(const float* gates, Index first, Index end, float* factors) {
  for (Index lane = 0; lane < kChunk; lane += kLanes) {
    const Vec n = hn::Iota(Floats(), static_cast<float>(lane));
    Vec since_key = zero();
    Vec since_start = zero();
    for (Index j = 0; j < end; ++j) {
      const auto is_earlier = n < splat(static_cast<float>(j));
      since_key = since_key + hn::IfThenElseZero(is_earlier, splat(gates[j]));
      since_start = since_start + hn::IfThenZeroElse(is_earlier, splat(gates[j]));
      if (j >= first && j >= lane) store(exp_negative(since_key), factors + j * kChunk + lane);
    }
    store(exp_negative(since_start), factors + kScores + lane);
  }
}

}  // namespace

ChunkFactors::ChunkFactors(const HeadShape& shape, Carver& memory)
    : width_(shape.padded_pairs),
      readers_(shape.delta_rule ? 2 : 1),
      fade_(shape, memory),
      plain_queries_(memory.take(reader_stride())),
      decayed_(memory.take(readers_ * reader_stride())),
      plain_scores_(memory.take(readers_ * kScores)),
      scores_(shape.gate_width == 1 ? memory.take(readers_ * kScores) : plain_scores_),
      gate_factors_(
          memory.take((kChunk + 1) * (shape.gate_width == 1 ? kChunk : shape.gate_width))),
      spare_(memory.take(shape.gate_width > 0 ? 2 * width_ : 0)) {}

const float* ChunkFactors::plain(Index reader, const Head& owner, const ChunkSpan& span) const {
  return reader == kQueries ? plain_queries_ : owner.state.keys + span.pending * 2 * width_;
}

void ChunkFactors::load_shared(const Head& owner, const ChunkSpan& span, RowMover& mover) {
  mover.load_rotated(owner, span.first, span.count, plain_queries_,
                     owner.state.keys + span.pending * 2 * width_);
  if (owner.shape.gate_width > 1) return;
  for (Index reader = 0; reader < readers_; ++reader) {
    const float* rows = plain(reader, owner, span);
    float* scores = plain_scores_ + reader * kScores;
    Index t = 0;
    for (; t + kScoreRows <= span.count; t += kScoreRows) {
      score_rows<kScoreRows>(owner, rows + t * 2 * width_, span.pending + t, scores + t * kChunk);
    }
    for (; t < span.count; ++t) {
      score_rows<1>(owner, rows + t * 2 * width_, span.pending + t, scores + t * kChunk);
    }
  }
}

/// For the outputs of the chunk's tokens from `first` up to `end`, and for a fold after them.
HWY_NOINLINE void ChunkFactors::raise_gates(const Head& head, Index first, Index end) {
  const Index row = head.shape.gate_width;
  if (row == 0) return;
  if (row == 1) return raise_head_gates(head.state.gates, first, end, gate_factors_);
  for (Index j = 0; j < end; ++j) {
    apply_gate(head.shape, head.tables.power + width_, head.state.gates + j * row,
               gate_factors_ + j * row);
  }
  for (Index i = 0; i < row; i += kLanes) store(splat(1), gate_factors_ + kChunk * row + i);
}

void ChunkFactors::prepare_outputs(const Head& head, const Head& owner, const ChunkSpan& span,
                                   RowMover& mover) {
  const Index width = width_;
  const Index gate_width = head.shape.gate_width;
  if (&head != &owner && !span.closes) {
    __builtin_memcpy(head.state.keys + span.pending * 2 * width, plain(kKeys, owner, span),
                     span.count * 2 * width * sizeof(float));
  }
  if (gate_width > 0) {
    mover.load_gates(head, span.first, span.count, head.state.gates + span.pending * gate_width);
    raise_gates(head, span.pending, span.pending + span.count);
  }
  for (Index reader = 0; reader < readers_; ++reader) {
    const float* query = plain(reader, owner, span);
    for (Index t = 0; t < span.count; ++t, query += 2 * width) {
      const Index j = span.pending + t;
      const Index at = reader * kScores + t * kChunk;
      float* target = decayed(static_cast<Reader>(reader)).at(t, 0);
      if (gate_width > 1) {
        walk_back(head, gate_factors_, query, j, target, scores_ + at);
        continue;
      }
      const Vec gate = splat(gate_width == 1 ? gate_factors_[kScores + j] : 1);
      decay_query(query, head.tables.power + (j + 1) * width, gate, width, target);
      for (Index n = 0; gate_width == 1 && n <= j; n += kLanes) {
        store(load(plain_scores_ + at + n) * load(gate_factors_ + j * kChunk + n),
              scores_ + at + n);
      }
    }
  }
}

void ChunkFactors::decay_keys_through_gates(const Head& head, Index count) {
  const Index row = 2 * width_;
  const float* factor = gate_factors_ + kChunk * row;
  for (Index n = count - 1; n >= 0; --n, factor = spare_) {
    float* key = head.state.keys + n * row;
    decay_row(head.shape, key, factor, key, width_);
    for (Index i = 0; i < row; i += kLanes) {
      store(load(factor + i) * load(gate_factors_ + n * row + i), spare_ + i);
    }
  }
}

HWY_NOINLINE void ChunkFactors::prepare_fold(const Head& head, const Head& owner, Index count) {
  const HeadShape shape = head.shape;
  const Index width = width_;
  if (shape.gate_width == 0) {
    fade_.set_from_tables(head, count);
  } else {
    clear_gate(shape, spare_);
    for (Index n = 0; n < count; ++n) {
      add_gates(shape, spare_, head.state.gates + n * shape.gate_width, spare_);
    }
    fade_.set(head, count, spare_);
  }
  if (shape.gate_width > 1) return decay_keys_through_gates(head, count);
  for (Index n = 0; n < count; ++n) {
    const float* factor = head.tables.power + (count - 1 - n) * width;
    if (shape.gate_width == 1) {
      const Vec gate = splat(gate_factors_[(count - 1) * kChunk + n]);
      for (Index i = 0; i < width; i += kLanes) store(load(factor + i) * gate, spare_ + i);
      factor = spare_;
    }
    decay_row(shape, owner.state.keys + n * 2 * width, factor, head.state.keys + n * 2 * width);
  }
}

void ChunkFactors::prepare_early_fold(const Head& head, Index count) {
  raise_gates(head, count - 1, count);
  prepare_fold(head, head, count);
}

}  // namespace retain::cpu::RETAIN_ISA
