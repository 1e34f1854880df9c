#pragma once

#include <optional>
#include <span>

#include "formats/state/origin.hpp"
#include "model/stream_memory.hpp"
#include "retain/stream.hpp"
#include "runtime/growth.hpp"

namespace retain::detail {

/// The most rows that go through a model at once.
Index rows_per_pass(Context& context);

/// The inside of a Stream.
struct StreamData : Placeable {
  StreamData(Model of_model, const StreamOptions& chosen);

  /// Throws Error if `stream` has been moved from.
  static StreamData& of(const Stream& stream);

  std::uint64_t position() const { return memory.position() - ahead; }
  // These two serve Lookahead.
  /// Only at its start.
  void allow_guesses(Index most);
  void drop_guesses();
  /// As Stream::reserve_tokens. With `spare`, it grows by more, so that it seldom has to.
  void make_room(std::uint64_t tokens, bool spare = false);
  /// The hidden state that predicts the token at `position`, as far back as undo reaches. At
  /// position 0 it is zero.
  std::span<float> hidden_before(std::uint64_t position);
  Index hidden_rows() const { return options.undo + most_ahead + 1; }
  std::span<float> last_hidden() { return hidden_before(position()); }

  Model model;
  StreamOptions options;
  /// What it was made with, before a saved state chose a mask or kept tokens.
  Model given_model;
  std::optional<Index> given_keep;
  Growth growth;
  Index capacity = 0;  ///< The tokens that it has room for so far.
  Index undoable = 0;
  Index ahead = 0;  ///< How many guessed tokens `memory` has taken, past the position.
  Index most_ahead = 0;
  StateOrigin origin;
  StreamMemory memory;
  AlignedFloats hidden;   ///< [undo + most_ahead + 1, width], a ring that is indexed by position
  AlignedFloats logits;   ///< What Stream::feed returns. No part of the state.
  bool in_batch = false;  ///< A mark, for finding a stream that one batch names twice.
};

}  // namespace retain::detail
