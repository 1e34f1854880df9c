#pragma once

#include "base/memory.hpp"

namespace retain::detail {

/// The memory of a cache: a place for each tile of each head. Places never move, so growing copies
/// nothing. Of those that come together, a head's lie in a row, which is how memory is read
/// fastest.
class TilePlaces {
 public:
  TilePlaces(Index heads, Index place_bytes) : heads_(heads), place_bytes_(place_bytes) {}
  TilePlaces(const TilePlaces&) = delete;
  TilePlaces& operator=(const TilePlaces&) = delete;
  ~TilePlaces();

  Index tiles() const { return tiles_; }
  Index bytes() const { return tiles_ * heads_ * place_bytes_; }
  bool has_shape_of(const TilePlaces& other) const {
    return tiles_ == other.tiles_ && heads_ == other.heads_ && place_bytes_ == other.place_bytes_;
  }
  /// [tiles, heads]
  char* const* table() const { return places_; }

  /// To `tiles`, if that is more. The new places hold anything, and their pages stay untouched.
  void grow(Index tiles);
  /// So that no step is the first to touch a page.
  void clear();
  /// Copies the first `tiles`, which both must have.
  void copy(const TilePlaces& other, Index tiles);

 private:
  /// What one growth adds: this, the table of all places so far, and the new places.
  struct Block {
    Block* earlier;
  };

  Index heads_;
  Index place_bytes_;
  Index tiles_ = 0;
  char** places_ = nullptr;
  Block* newest_ = nullptr;
};

}  // namespace retain::detail
