// How a cache holds one tile of one head: the keys, rotated but not decayed, as [Dk, kTile] with
// the a's before the b's, and then the values as [kTile, padded Dv].
//
// A narrow cache holds 16-bit codes, and between the two a scale for each key and one for each
// value: the power of two that brings its largest channel between 2¹⁴ and 2¹⁵. So it has the range
// of float32, no channel is off by more than 2⁻¹⁴ of the largest, and rounding again changes
// nothing.
//
// The functions are static so that the linker cannot mix instruction sets.
#pragma once

#include "cpu/attention/attention.hpp"
#include "cpu/common/half.hpp"

namespace retain::cpu {

using NarrowCode = std::int16_t;

struct CacheSlot {
  void* keys;
  void* values;
  float* key_scales;    ///< [kTile], or null if the numbers are float32
  float* value_scales;  ///< The same
};

static inline Index slot_bytes(const HeadShape& shape, bool is_narrow) {
  const Index numbers = 2 * shape.pairs + shape.padded_value_dim;
  return kTile *
         (is_narrow ? numbers * sizeof(NarrowCode) + 2 * sizeof(float) : numbers * sizeof(float));
}

static inline CacheSlot slot_of(const HeadCache& cache, const HeadShape& shape, Index tile) {
  if (tile >= cache.tiles) {
    tile = cache.kept_tiles + (tile - cache.tiles) % (cache.tiles - cache.kept_tiles);
  }
  const Index channel_bytes = kTile * (cache.is_narrow ? sizeof(NarrowCode) : sizeof(float));
  char* keys = cache.places[tile * cache.place_stride];
  char* after_keys = keys + 2 * shape.pairs * channel_bytes;
  if (!cache.is_narrow) return {keys, after_keys, nullptr, nullptr};
  auto* scales = reinterpret_cast<float*>(after_keys);
  return {keys, scales + 2 * kTile, scales, scales + kTile};
}

/// Rounds `row` to `codes`, and returns their scale, which is NaN unless the row is finite.
static inline float round_to_codes(const float* row, Index count, NarrowCode* codes) {
  constexpr int kPlaces = 14;
  constexpr int kMostCode = 32767;
  constexpr float kRounder = 0x1.8p23F;  // Adding this leaves a whole number in the lowest bits.
  std::uint32_t largest = (kPlaces + 1) << 23;  // Or the scale would be subnormal.
  for (Index i = 0; i < count; ++i) {
    const std::uint32_t size = bits_of(row[i]) & ~kSignBit;
    largest = size > largest ? size : largest;
  }
  const std::uint32_t exponent = (largest >> 23) - kPlaces;
  const float inverse = float_of((254 - exponent) << 23);
  for (Index i = 0; i < count; ++i) {
    const auto code = static_cast<int>(bits_of(row[i] * inverse + kRounder) - bits_of(kRounder));
    const int capped = code > kMostCode ? kMostCode : code;
    codes[i] = static_cast<NarrowCode>(capped < -kMostCode ? -kMostCode : capped);
  }
  return largest < kInfinityBits ? float_of(exponent << 23) : __builtin_nanf("");
}

}  // namespace retain::cpu
