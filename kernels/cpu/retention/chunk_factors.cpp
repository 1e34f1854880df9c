#include "cpu/retention/chunk_factors.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// Queries that are scored together, each against four keys.
constexpr int kScoreRows = kHas32Registers ? 4 : 2;
constexpr Index kScores = kChunk * kChunk;

/// scores[r][n] = ⟨λ^(j+r−n) queries[r], k_n⟩ for n ≤ j + r. The entries past those get junk.
/// If all pairs have one λ, it is applied to the sums, from falling[i] = λ^(kChunk − 1 − i).
template <int Rows, bool IsEven>
HWY_INLINE void score_rows(const Head& head, const float* queries, Index j, const float* falling,
                           float* scores) {
  const Index width = head.shape.padded_pairs;
  const Index pairs = head.shape.pairs;
  for (Index first = 0; first < j + Rows; first += 4) {
    const float* keys[4];  // None past the last, which would have to come from memory.
    RETAIN_UNROLL
    for (int c = 0; c < 4; ++c)
      keys[c] = head.state.keys + min(first + c, j + Rows - 1) * 2 * width;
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
        const Vec a = load(keys[c] + i);
        const Vec b = load(keys[c] + width + i);
        RETAIN_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const float* query = queries + 2 * width * r + i;
          Vec& sum = sums[r][c];
          if constexpr (IsEven) {
            sum = hn::MulAdd(load(query), a, hn::MulAdd(load(query + width), b, sum));
          } else {
            const Vec dot = hn::MulAdd(load(query), a, load(query + width) * b);
            sum = hn::MulAdd(dot, load(powers[r - c + 3] + i), sum);
          }
        }
      }
    }
    RETAIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      Quad four = sum_lanes(sums[r]);
      if constexpr (IsEven) four = four * load_quad(falling + kChunk - 1 - (j + r) + first);
      store_quad(four, scores + r * kChunk + first);
    }
  }
}

template <bool IsEven>
HWY_NOINLINE void score_span(const Head& head, const ChunkSpan& span, const float* queries,
                             float* scores) {
  const Index width = head.shape.padded_pairs;
  float falling[2 * kChunk] = {};
  for (Index j = 0; IsEven && j < span.pending + span.count; ++j) {
    falling[kChunk - 1 - j] = head.tables.power[j * width];
  }
  Index t = 0;
  const auto score = [&]<int Rows>() {
    for (; t + Rows <= span.count; t += Rows) {
      score_rows<Rows, IsEven>(head, queries + t * 2 * width, span.pending + t, falling,
                               scores + t * kChunk);
    }
  };
  score.template operator()<kScoreRows>();
  score.template operator()<1>();
}

/// From a planar row into a row of ChunkFactors::decayed, times a factor for each pair.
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
    store_quad(sum_lanes(sums), scores + first);
  }
}

/// For j from `first` up to `end`, factors[j][n] = e^(g_(n+1) + … + g_j). Then a last row of
/// e^(g_0 + … + g_j).
HWY_NOINLINE void raise_head_gates(const float* gates, Index first, Index end, float* factors) {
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
      rows_(memory.take(reader_stride())),
      decayed_(memory.take(readers_ * reader_stride())),
      plain_scores_(memory.take(readers_ * kScores)),
      scores_(shape.gate_width == 1 ? memory.take(readers_ * kScores) : plain_scores_),
      gate_factors_(memory.take(shape.gate_width == 1 ? (kChunk + 2) * kChunk
                                                      : (kChunk + 1) * shape.gate_width)),
      spare_(memory.take(shape.gate_width > 1 ? 2 * width_ : 0)) {}

void ChunkFactors::prepare_shared(const Head& head, const ChunkSpan& span, RowMover& mover) {
  const Index width = width_;
  const Index gate_width = head.shape.gate_width;
  const Index end = span.pending + span.count;
  float* keys = head.state.keys + span.pending * 2 * width;
  mover.load_rotated(head, span.first, span.count, rows_, keys);
  if (gate_width > 1) {
    mover.load_gates(head, span.first, span.count, head.state.gates + span.pending * gate_width);
    raise_channel_gates(head, end);
  }
  for (Index reader = 0; reader < readers_; ++reader) {
    const float* rows = reader == kQueries ? rows_ : keys;
    float* scores = plain_scores_ + reader * kScores;
    if (gate_width <= 1) {
      (head.shape.decays_evenly ? score_span<true> : score_span<false>)(head, span, rows, scores);
    }
    for (Index t = 0, j = span.pending; j < end; ++t, ++j, rows += 2 * width) {
      float* target = decayed(static_cast<Reader>(reader)).at(t, 0);
      if (gate_width > 1) {
        walk_back(head, gate_factors_, rows, j, target, scores + t * kChunk);
      } else {
        decay_query(rows, head.tables.power + (j + 1) * width, width, target);
      }
    }
  }
  if (span.closes) decay_keys(head, end);
}

void ChunkFactors::prepare_head_gate(const Head& head, const ChunkSpan& span, RowMover& mover) {
  const Index end = span.pending + span.count;
  mover.load_gates(head, span.first, span.count, head.state.gates + span.pending);
  raise_head_gates(head.state.gates, span.pending, end, gate_factors_);
  for (Index reader = 0; reader < readers_; ++reader) {
    for (Index j = span.pending, at = reader * kScores; j < end; ++j, at += kChunk) {
      for (Index n = 0; n <= j; n += kLanes) {
        store(load(plain_scores_ + at + n) * load(gates_until(j) + n), scores_ + at + n);
      }
    }
  }
  if (span.closes) set_gated_fade(head, end);
}

void ChunkFactors::prepare_early_fold(const Head& head, Index count) {
  if (head.shape.gate_width > 1) raise_channel_gates(head, count);
  decay_keys(head, count);
  if (head.shape.gate_width != 1) return;
  raise_head_gates(head.state.gates, count - 1, count, gate_factors_);
  set_gated_fade(head, count);
}

HWY_NOINLINE void ChunkFactors::raise_channel_gates(const Head& head, Index count) {
  const Index row = 2 * width_;
  for (Index j = 0; j < count; ++j) {
    apply_gate(head.shape, head.tables.power + width_, head.state.gates + j * row,
               gate_factors_ + j * row);
  }
  for (Index i = 0; i < row; i += kLanes) store(splat(1), gate_factors_ + kChunk * row + i);
}

/// This sets the fade too, unless that depends on a head's gate.
HWY_NOINLINE void ChunkFactors::decay_keys(const Head& head, Index count) {
  const HeadShape shape = head.shape;
  const Index row = 2 * width_;
  if (shape.gate_width <= 1) {
    for (Index n = 0; n < count; ++n) {
      decay_row(shape, head.state.keys + n * row, head.tables.power + (count - 1 - n) * width_,
                rows_ + n * row);
    }
    if (shape.gate_width == 0) fade_.set_from_tables(head, count);
    return;
  }
  const float* factor = gate_factors_ + kChunk * row;
  for (Index n = count - 1; n >= 0; --n, factor = spare_) {
    decay_row(shape, head.state.keys + n * row, factor, rows_ + n * row, width_);
    for (Index i = 0; i < row; i += kLanes) {
      store(load(factor + i) * load(gate_factors_ + n * row + i), spare_ + i);
    }
  }
  set_gated_fade(head, count);
}

HWY_NOINLINE void ChunkFactors::set_gated_fade(const Head& head, Index count) {
  const HeadShape& shape = head.shape;
  if (shape.gate_width == 1) {
    float sum = 0;
    for (Index n = 0; n < count; ++n) sum += head.state.gates[n];
    return fade_.set(head, count, &sum);
  }
  clear_gate(shape, spare_);
  for (Index n = 0; n < count; ++n) {
    add_gates(shape, spare_, head.state.gates + n * shape.gate_width, spare_);
  }
  fade_.set(head, count, spare_);
}

}  // namespace retain::cpu::RETAIN_ISA
