// The product of some queries, or of their weights, with one tile of a cache. Every element sums
// its terms one after another, so its bits depend neither on the other rows nor on the tile's type.
#pragma once

#include "cpu/attention/slot.hpp"
#include "cpu/common/simd.hpp"

namespace retain::cpu::RETAIN_ISA {

HWY_INLINE Vec load(const NarrowCode* from) {
  const auto codes = hn::LoadU(hn::Rebind<NarrowCode, Floats>(), from);
  return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), codes));
}

/// sums[r, c] ← rescales[r] · sums[r, c] + Σ_{j < depth} left[r, j] · right[j, c]
struct TileProduct {
  Index rows;
  Index depth;
  Index columns;  ///< A multiple of kPanel.
  const float* left;
  Index left_stride;
  Index right_stride;
  float* sums;
  Index sums_stride;
  const float* rescales;  ///< If null, `sums` is only written.
  /// As many numbers as `right` has are prefetched from here, at an even pace.
  const void* upcoming;
  Index upcoming_number_bytes;
};

void multiply_tile(const TileProduct& product, const float* right);
void multiply_codes(const TileProduct& product, const NarrowCode* right);

}  // namespace retain::cpu::RETAIN_ISA
