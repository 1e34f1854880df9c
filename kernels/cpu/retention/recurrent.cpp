// The recurrent form. With q and k rotated, at every token
//
//     S ← λ S + k vᵀ        o = Sᵀ q
#include "cpu/common/decay.hpp"
#include "cpu/common/rows.hpp"
#include "cpu/entry.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// Tokens loaded at a time, so that a strip of the matrix takes them all while it is in the cache.
constexpr Index kBatch = 16;
constexpr int kStepVectors = 4;

struct Scratch {
  Scratch(const HeadShape& shape, Carver&& memory)
      : mover(shape, memory),
        fade(shape, memory),
        queries(memory.take(kBatch * 2 * shape.padded_pairs)),
        keys(memory.take(kBatch * 2 * shape.padded_pairs)),
        values{memory.take(kBatch * shape.padded_value_dim), kBatch},
        outputs{memory.take(kBatch * shape.padded_value_dim), kBatch},
        size(memory.used()) {}

  RowMover mover;
  Fade fade;
  float* queries;  ///< planar
  float* keys;     ///< planar
  Panels values;
  Panels outputs;
  Index size;
};

/// Token `t` of the batch, on one strip of the matrix.
template <int Vectors>
void step(const Head& head, const Scratch& scratch, Index t, Index column) {
  const Index pairs = head.shape.pairs;
  const Index width = head.shape.padded_pairs;
  const Panels matrix = {head.state.matrix, 2 * pairs};
  const Fade fade = scratch.fade;
  Vec value[Vectors];
  Vec output[Vectors];
  RETAIN_UNROLL
  for (int c = 0; c < Vectors; ++c) {
    value[c] = load(scratch.values.at(t, column + c * kLanes));
    output[c] = zero();
  }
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

Index recurrent_scratch(const HeadShape& shape) { return Scratch(shape, Carver()).size; }

void recurrent(const Head& head) {
  Scratch scratch(head.shape, Carver(head.scratch));
  const Index width = head.shape.padded_pairs;
  scratch.fade.set(head.shape, head.tables.power + width, head.tables.power_m1 + width);
  for (Index first = 0; first < head.tokens; first += kBatch) {
    const Index count = min(kBatch, head.tokens - first);
    scratch.mover.load_rotated(head, first, count, scratch.queries, scratch.keys);
    scratch.mover.load_values(head, first, count, scratch.values, 0);
    for_each_strip<kStepVectors>(head.shape.padded_value_dim, [&]<int Vectors>(Index column) {
      for (Index t = 0; t < count; ++t) step<Vectors>(head, scratch, t, column);
    });
    scratch.mover.store_outputs(head, first, count, scratch.outputs);
  }
}

}  // namespace retain::cpu::RETAIN_ISA
