#pragma once

#include <optional>
#include <span>

#include "model/layer_state.hpp"
#include "retain/stream.hpp"
#include "stream/state_origin.hpp"

namespace retain::detail {

/// The most rows that go through the model together, which bounds the activations. Whole chunks,
/// and whole tiles of the matrix product.
constexpr Index kPieceRows = 192;

/// The inside of a Stream.
struct StreamData : Placeable {
  StreamData(Model of_model, const StreamOptions& chosen);

  /// Throws Error if `stream` has been moved from.
  static StreamData& of(const Stream& stream);

  std::uint64_t position() const { return layers.front().position(); }
  /// As Stream::reserve_tokens. With `spare`, it grows by half at least, so that it seldom has to.
  void make_room(std::uint64_t tokens, bool spare = false);
  /// The hidden state that predicts the token at `position`, as far back as undo reaches. At
  /// position 0 it is zero.
  std::span<float> hidden_before(std::uint64_t position);
  std::span<float> last_hidden() { return hidden_before(position()); }

  Model model;
  StreamOptions options;
  /// What it was made with, before a saved state chose a mask or kept tokens.
  Model given_model;
  std::optional<Index> given_keep;
  std::optional<Index> token_limit;
  /// The tokens that it grows to: the limit, or those that it runs for ever in. 0 if it never
  /// grows.
  Index most_capacity = 0;
  Index capacity = 0;  ///< So far.
  Index undoable = 0;
  StateOrigin origin;
  AlignedVector<LayerState> layers;
  AlignedFloats hidden;   ///< [undo + 1, width], a ring that is indexed by position
  AlignedFloats logits;   ///< What Stream::feed returns. No part of the state.
  bool in_batch = false;  ///< A mark, for finding a stream that one batch names twice.
};

}  // namespace retain::detail
