#pragma once

#include <optional>
#include <span>

#include "formats/state/origin.hpp"
#include "model/stream_memory.hpp"
#include "retain/stream.hpp"
#include "runtime/growth.hpp"
#include "runtime/hidden_ring.hpp"

namespace retain::detail {

/// The most rows that go through a model at once.
Index rows_per_pass(Context& context);

/// As Stream::feed_batch, and answers questions in the same steps. Only a model that is not on the
/// CPU takes any. Their rows are those of `outputs`, whose logits may be left empty.
void feed_and_ask(Context& context, std::span<const StreamItem> batch, const StreamOutputs& outputs,
                  const Questions& questions);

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
  HiddenRing hidden;      ///< Of undo + most_ahead + 1 rows
  AlignedFloats logits;   ///< What Stream::feed returns. No part of the state.
  bool in_batch = false;  ///< A mark, for finding a stream that one batch names twice.
};

}  // namespace retain::detail
