#pragma once

#include <array>
#include <cstddef>

#include "ops/retention/schedule.hpp"

namespace retain::detail {

/// What a state keeps in order to go back: an earlier copy, and the calls that lead from there
/// to now. Running some of those again gives the bits that they gave, in any form and on any code
/// path. Nothing allocates but the constructor.
///
/// A short way back needs neither copying nor running. Pending tokens are simply dropped, and a
/// fold writes its result beside the state, whose old floats become the earlier copy.
///
/// Calls are kept in pieces of at most max(bound, 16) tokens, cut from each call's start, so that a
/// call which ended earlier would have had the same pieces.
class UndoLog {
 public:
  UndoLog(const PreparedSpec& prepared, Index bound);

  Index bound() const { return bound_; }
  Index undoable() const { return undoable_; }
  std::size_t bytes() const;

  /// Takes note of a call, and runs all of it but the last piece.
  void begin_call(const Schedule& schedule, const Method& method, const RetentionItem& item,
                  PackedState& now);
  /// The caller must run that.
  RetentionJob last_piece(const RetentionItem& item, PackedState& now);

  /// Sets the position of `now` back. If tokens have to be run again for that, the rest of it is
  /// stale until `restore`, which has the threads and the scratch to do that work.
  void undo(Index tokens, PackedState& now);
  bool is_stale() const { return is_stale_; }
  void restore(const Schedule& schedule, PackedState& now);

  void clear();

 private:
  /// The inputs that leave a trace in a state.
  enum Input { kKeys, kValues, kGates, kBetas, kInputs };

  /// One of those, as [2·piece_, heads, channels]. A row keeps the caller's type, and may be half
  /// empty. It has no channels if the spec does without it.
  struct Track {
    Index heads = 0;
    Index channels = 0;
    AlignedFloats rows = {};
  };

  struct Piece {
    Method method = {};
    std::array<DType, kInputs> types = {};
    Index tokens = 0;
  };

  void prepare_for(const Schedule& schedule, const Method& method, const RetentionJob& job);
  void make_room(const Schedule& schedule, Index tokens);
  /// Forgets all but the last `tokens`.
  void keep_last(Index tokens);
  void record(const Method& method, const RetentionJob& job);
  void replay(const Schedule& schedule, const Piece& piece, Index first, PackedState& state);
  /// The kept tokens from `first` on.
  MutableView kept(int input, const Piece& piece, Index first);

  Shape shape_;
  Index bound_;
  Index piece_;
  Index undoable_ = 0;
  bool is_stale_ = false;

  PackedState earlier_;        ///< Before the first piece.
  bool has_earlier_ = false;   ///< If not, all the pieces' tokens are still pending.
  Index held_ = 0;             ///< How many of those tokens lie ready behind its own pending ones.
  bool folds_beside_ = false;  ///< Whether the last piece takes it as its RetentionJob::spare.
  AlignedVector<Piece> pieces_;  ///< The first `piece_count_` are in use.
  Index piece_count_ = 0;
  Index tokens_ = 0;     ///< Of all pieces.
  Index first_row_ = 0;  ///< Where they start in the tracks.
  std::array<Track, kInputs> tracks_;
  AlignedFloats unused_output_;  ///< [H, Dv]
};

}  // namespace retain::detail
