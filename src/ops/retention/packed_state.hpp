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

  cpu::HeadState head(const PreparedSpec& prepared, Index head);

  StateContent read(const PreparedSpec& prepared) const;
  /// `content` must fit the spec, and have fewer pending tokens than a chunk has.
  void write(const PreparedSpec& prepared, const StateContent& content);

  std::uint64_t position;
  Index pending = 0;
  AlignedFloats floats;  ///< One cpu::HeadState after another.
};

/// `content` with its pending tokens folded into the matrix, in float64.
StateContent fold_pending(const PreparedSpec& prepared, StateContent content);

}  // namespace retain::detail
