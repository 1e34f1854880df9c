// The recurrent form. With q and k rotated, at every token
//
//     S ← λ S + k uᵀ        o = Sᵀ q
//
// where λ includes the token's gate, and u is v, or under the delta rule β (v − (λ S)ᵀ k).
#include "cpu/common/decay.hpp"
#include "cpu/common/rows.hpp"
#include "cpu/entry.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// Tokens loaded at a time, so that a strip of the matrix takes them all while it is in the cache.
constexpr Index kBatch = 16;
constexpr int kStepVectors = 4;

struct StepScratch {
  StepScratch(const HeadShape& shape, Carver&& memory)
      : mover(shape, memory),
        fades(shape, memory, shape.gate_width > 0 ? kBatch : 1),
        gates(memory.take(kBatch * shape.gate_width)),
        betas(memory.take(kBatch)),
        queries(memory.take(kBatch * 2 * shape.padded_pairs)),
        keys(memory.take(kBatch * 2 * shape.padded_pairs)),
        values{memory.take(kBatch * shape.padded_value_dim), kBatch},
        outputs{memory.take(kBatch * shape.padded_value_dim), kBatch},
        size(memory.used()) {}

  RowMover mover;
  Fade fades;  ///< With a gate, one for each token.
  float* gates;
  float* betas;
  float* queries;  ///< planar
  float* keys;     ///< planar
  Panels values;
  Panels outputs;
  Index size;
};

/// Turns a strip of token t's v into u.
template <int Vectors>
HWY_INLINE void correct(const Head& head, const StepScratch& scratch, const Fade& fade, Index t,
                        Index column, Vec (&value)[Vectors]) {
  const Index pairs = head.shape.pairs;
  const Panels matrix = {head.state.matrix, 2 * pairs};
  Vec recalled[Vectors];
  RETAIN_UNROLL
  for (int c = 0; c < Vectors; ++c) recalled[c] = zero();
  for (Index half = 0; half < 2; ++half) {
    const float* key = scratch.keys + (2 * t + half) * head.shape.padded_pairs;
    const float* row = matrix.at(half * pairs, column);
    for (Index i = 0; i < pairs; ++i, row += kPanel) {
      const Vec k = splat(key[i] * fade.factor(half * pairs + i));
      RETAIN_UNROLL
      for (int c = 0; c < Vectors; ++c) {
        recalled[c] = hn::MulAdd(k, load(row + matrix.offset(c)), recalled[c]);
      }
    }
  }
  RETAIN_UNROLL
  for (int c = 0; c < Vectors; ++c) value[c] = splat(scratch.betas[t]) * (value[c] - recalled[c]);
}

/// Token `t` of the batch, on one strip of the matrix.
template <int Vectors>
void step(const Head& head, const StepScratch& scratch, Index t, Index column) {
  const Index pairs = head.shape.pairs;
  const Index width = head.shape.padded_pairs;
  const Panels matrix = {head.state.matrix, 2 * pairs};
  const Fade fade = scratch.fades.at(head.shape, head.shape.gate_width > 0 ? t : 0);
  Vec value[Vectors];
  Vec output[Vectors];
  RETAIN_UNROLL
  for (int c = 0; c < Vectors; ++c) {
    value[c] = load(scratch.values.at(t, column + c * kLanes));
    output[c] = zero();
  }
  if (head.shape.delta_rule) correct(head, scratch, fade, t, column, value);
  for (Index half = 0; half < 2; ++half) {
    const float* query = scratch.queries + (2 * t + half) * width;
    const float* key = scratch.keys + (2 * t + half) * width;
    float* row = matrix.at(half * pairs, column);
    for (Index i = 0; i < pairs; ++i, row += kPanel) {
      const Vec q = splat(query[i]);
      const Vec k = splat(key[i]);
      Vec entry[Vectors];
      RETAIN_UNROLL
      for (int c = 0; c < Vectors; ++c) {
        entry[c] = fade(half * pairs + i)(k * value[c], load(row + matrix.offset(c)));
        output[c] = hn::MulAdd(q, entry[c], output[c]);
      }
      RETAIN_UNROLL
      for (int c = 0; c < Vectors; ++c) store(entry[c], row + matrix.offset(c));
    }
  }
  RETAIN_UNROLL
  for (int c = 0; c < Vectors; ++c) store(output[c], scratch.outputs.at(t, column + c * kLanes));
}

}  // namespace

Index recurrent_scratch(const HeadShape& shape) { return StepScratch(shape, Carver()).size; }

void recurrent(const Head& head) {
  StepScratch scratch(head.shape, Carver(head.scratch));
  const Index gate_width = head.shape.gate_width;
  if (gate_width == 0) scratch.fades.set_from_tables(head, 1);
  for (Index first = 0; first < head.tokens; first += kBatch) {
    const Index count = min(kBatch, head.tokens - first);
    scratch.mover.load_rotated(head, first, count, scratch.queries, scratch.keys);
    scratch.mover.load_values(head, first, count, scratch.values, 0);
    scratch.mover.load_gates(head, first, count, scratch.gates);
    for (Index t = 0; gate_width > 0 && t < count; ++t) {
      scratch.fades.at(head.shape, t).set(head, 1, scratch.gates + t * gate_width);
    }
    if (head.shape.delta_rule) RowMover::load_betas(head, first, count, scratch.betas);
    for_each_strip<kStepVectors>(head.shape.padded_value_dim, [&]<int Vectors>(Index column) {
      for (Index t = 0; t < count; ++t) step<Vectors>(head, scratch, t, column);
    });
    scratch.mover.store_outputs(head, first, count, scratch.outputs);
  }
}

}  // namespace retain::cpu::RETAIN_ISA
