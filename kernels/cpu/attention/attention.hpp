// The seam for softmax attention.
#pragma once

#include "cpu/kernels.hpp"

namespace retain::cpu {

/// Tokens in a tile of keys or queries. Tiles lie on a grid of absolute positions.
constexpr Index kTile = 64;
/// A row of AttentionHead::falloff, which a vector may read past its last power.
constexpr Index kFalloffRow = kTile + kPanel;

/// One head of a cache. Its tokens are numbered from the start of the tile that holds the first,
/// and tile ⌊n / kTile⌋ lies in the slot of that number. Past the last slot, tiles go round all but
/// the first `kept_tiles`. A slot has the keys, rotated but not decayed, as [Dk, kTile] in panels,
/// and then the values as [kTile, Dv] in panels.
struct HeadCache {
  float* slots;
  Index slot_stride;
  Index tiles;
  Index kept_tiles;  ///< Fewer than `tiles`.
  Index oldest;      ///< The number of the stream's first token.
  Index next;        ///< The number of the call's first token.
};

struct AttentionHead {
  Head rows;  ///< With no state, and with the scale of the outputs, 1.
  HeadCache cache;
  const float* falloff;  ///< [P][kFalloffRow]: λ^(kTile − 1 − n), and zeros past the tile
  float scale;           ///< Of the scores.
  float slope;
  /// The query at position p sees itself and the `reach` + p mod `period` keys before it.
  Index reach;
  Index period;
  /// With a period of 1, it also sees so many first tokens, from no further than the last position
  /// at which that leaves no key out.
  Index keep;
};

/// The two steps take tokens [first, first + count) of the call, which lie in one tile.
struct AttentionKernels {
  Index (*scratch)(const HeadShape& shape);
  /// Puts their keys and values into the cache.
  void (*append)(const AttentionHead& head, Index first, Index count);
  /// Writes their outputs, once they are in the cache.
  void (*attend)(const AttentionHead& head, Index first, Index count);
};

}  // namespace retain::cpu
