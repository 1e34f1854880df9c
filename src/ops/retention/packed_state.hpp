#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/memory.hpp"
#include "ops/prepared_spec.hpp"

namespace retain::detail {

/// What a state means, on any machine and backend. The arrays are dense, and their channels are in
/// the caller's order.
struct StateContent {
  std::uint64_t folded_position = 0;  ///< The matrix holds the tokens before this position.
  Index pending = 0;                  ///< How many tokens follow from there. Any count will do.
  std::vector<float> matrix = {};     ///< [H, Dk, Dv], without the scale
  std::vector<float> keys = {};       ///< [H, pending, Dk], turned to their positions, not decayed
  std::vector<float> values = {};     ///< [H, pending, Dv]: v, or the delta rule's u
  std::vector<float> gates = {};      ///< [H, pending, Spec::gate_dim()]
};

/// The same as the CPU kernels keep it. The matrix holds the tokens before `position − pending`,
/// and the rest wait beside it.
struct PackedState {
  /// Empty, before the token at `start`.
  PackedState(const PreparedSpec& prepared, std::uint64_t start);

  static double bytes_for(const Shape& shape);

  /// Of one head's matrix, values and gates.
  static Index head_floats(const cpu::HeadShape& shape) {
    return (2 * shape.pairs + cpu::kChunk) * shape.padded_value_dim +
           cpu::kChunk * shape.gate_width;
  }
  static Index key_floats(const cpu::HeadShape& shape) {
    return cpu::kChunk * 2 * shape.padded_pairs;
  }

  /// Where the parts of a head start in `floats`.
  struct Places {
    Places(const PreparedSpec& prepared, Index head);
    Index keys, matrix, values, gates;
  };
  cpu::HeadState head(const PreparedSpec& prepared, Index head) {
    const Places at(prepared, head);
    float* data = floats.data();
    return {data + at.matrix, data + at.keys, data + at.values, data + at.gates, data + at.matrix};
  }

  StateContent read(const PreparedSpec& prepared) const;
  /// Whether `content` has fewer pending tokens than a chunk, and the same keys in alike heads.
  static bool can_hold(const PreparedSpec& prepared, const StateContent& content);
  /// `content` must fit the spec, and pass `can_hold`.
  void write(const PreparedSpec& prepared, const StateContent& content);

  std::uint64_t position;
  Index pending = 0;
  /// For each run of alike heads, their keys, and then each one's matrix, values and gates.
  AlignedFloats floats;
};

inline PackedState::Places::Places(const PreparedSpec& prepared, Index head) {
  const cpu::HeadShape& shape = prepared.head_shape();
  const Index run = head / prepared.alike_heads();
  keys = run * (key_floats(shape) + prepared.alike_heads() * head_floats(shape));
  matrix = (run + 1) * key_floats(shape) + head * head_floats(shape);
  values = matrix + 2 * shape.pairs * shape.padded_value_dim;
  gates = values + cpu::kChunk * shape.padded_value_dim;
}

/// `content` with its pending tokens folded into the matrix, in float64.
StateContent fold_pending(const PreparedSpec& prepared, StateContent content);

}  // namespace retain::detail
