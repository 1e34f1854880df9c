// The seam for softmax attention.
#pragma once

#include "cpu/kernels.hpp"

namespace retain::cpu {

/// Tokens in a tile of keys. Tiles lie on a grid of absolute positions.
constexpr Index kTile = 64;
/// A row of AttentionGroup::falloff, which a vector may read past its last power.
constexpr Index kFalloffRow = kTile + kPanel;

/// Runs of kRunTiles tiles, on that same grid, are dealt in turn to kStrands strands. A query has a
/// running softmax for each, so threads can share its keys and change no bit.
constexpr Index kStrands = 4;
constexpr Index kRunTiles = 4;

/// One head of a cache. Its tokens are numbered from the start of the tile that holds the first,
/// and tile ⌊n / kTile⌋ lies in the place of that number. Past the last place, tiles go round all
/// but the first `kept_tiles`. slot.hpp has the layout of a place.
struct HeadCache {
  char* const* places;
  Index place_stride;  ///< Of that table.
  Index tiles;
  Index kept_tiles;  ///< Fewer than `tiles`.
  Index oldest;      ///< The number of the stream's first token.
  Index next;        ///< The number of the call's first token.
  bool is_narrow;    ///< Whether it holds 16 bits for each number.
};

/// Heads in a row that have the same keys, values and tables.
struct AttentionGroup {
  Head rows;  ///< Of the first, with no state, and with the scale of the outputs, 1.
  Index heads;
  Index q_stride;    ///< From one head to the next, in bytes.
  Index out_stride;  ///< The same
  HeadCache cache;
  /// [P][kFalloffRow]: λ^(kTile − 1 − n), and zeros past the tile. Null if every λ is 1.
  const float* falloff;
  float scale;          ///< Of the scores.
  const float* slopes;  ///< [heads], or null for none
  /// The query at position p sees itself and the `reach` + p mod `period` keys before it.
  Index reach;
  Index period;
  /// With a period of 1, it also sees so many first tokens, from no further than the last position
  /// at which that leaves no key out.
  Index keep;
  /// The number of the first token whose query has keys between the kept ones and its window.
  Index first_past_kept;
};

/// Up to kTile tokens of a call, whose queries go through the cache together. With decay they lie
/// in one tile, and with kept tokens on one side of AttentionGroup::first_past_kept.
struct QuerySpan {
  Index first;
  Index count;
  float* sums;  ///< Their running softmaxes: AttentionKernels::sums floats, of any content.
};

/// Narrow caches have a table of their own, which only a model links.
struct AttentionKernels {
  // Floats for a span of so many queries, which is its tokens times the group's heads.
  Index (*scratch)(const HeadShape& shape, Index queries);
  Index (*sums)(const HeadShape& shape, Index queries);

  /// Puts the keys and values of tokens [first, first + count) into the cache.
  void (*append)(const AttentionGroup& group, Index first, Index count);
  /// Once they are there, sums the strands s with s mod `parts` = `part`. `parts` divides kStrands.
  void (*attend)(const AttentionGroup& group, const QuerySpan& span, Index part, Index parts);
  /// Once all parts are summed, writes the outputs.
  void (*finish)(const AttentionGroup& group, const QuerySpan& span);
};

}  // namespace retain::cpu
