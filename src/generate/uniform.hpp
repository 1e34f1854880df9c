#pragma once

#include <cstdint>

namespace retain::detail {

/// Number `index` of the SplitMix64 sequence, in [0, 1). The standard engines cannot be set to a
/// place in one step, and the standard distributions differ between libraries.
inline double uniform(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

}  // namespace retain::detail
