#pragma once

#include <span>

#include "model/layer_state.hpp"
#include "retain/stream.hpp"

namespace retain::detail {

/// The most rows that go through the model together, which bounds the activations. Whole chunks,
/// and whole tiles of the matrix product.
constexpr Index kPieceRows = 192;

/// The inside of a Stream.
struct StreamData : Placeable {
  StreamData(Model of_model, const StreamOptions& chosen);

  /// Throws Error if `stream` has been moved from.
  static StreamData& of(const Stream& stream);

  std::uint64_t position() const { return layers.front().retention.position(); }
  /// The hidden state that predicts the token at `position`, as far back as undo reaches. At
  /// position 0 it is zero.
  std::span<float> hidden_before(std::uint64_t position);
  std::span<float> last_hidden() { return hidden_before(position()); }

  Model model;
  StreamOptions options;
  AlignedVector<LayerState> layers;
  AlignedFloats hidden;   ///< [undo + 1, width], a ring that is indexed by position
  AlignedFloats logits;   ///< What Stream::feed returns. No part of the state.
  bool in_batch = false;  ///< A mark, for finding a stream that one batch names twice.
};

}  // namespace retain::detail
