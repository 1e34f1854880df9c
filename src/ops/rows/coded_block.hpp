// One output's share of a tile, for code that chooses scales and codes in its own way.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/products/quant.hpp"

namespace retain::detail {

using Block = std::array<float, cpu::kTileInputs>;

struct CodedBlock {
  std::uint16_t scale = 0;  ///< bfloat16
  std::array<std::int8_t, cpu::kTileInputs> codes = {};
};

/// A block with no larger weight becomes zeros, so that no scale is subnormal.
constexpr float kLeastPeak = 0x1p-118F;

/// The places near either end of q4's levels at which a block's peak is worth trying.
constexpr std::array<int, 16> kQ4PeakPlaces = {-36, -35, -34, -33, -32, -31, -30, -29,
                                               -28, 25,  26,  27,  28,  29,  30,  31};

/// That of the level nearest to numerator / denominator. A tie goes up.
constexpr std::int8_t nearest_q4_code(int numerator, int denominator) {
  std::int8_t code = 0;
  while (code < 15 &&
         2 * numerator >= (cpu::kQ4Levels[code] + cpu::kQ4Levels[code + 1]) * denominator) {
    ++code;
  }
  return code;
}

/// The weight of largest size, with its sign.
float peak_of(const Block& block);

/// Into a packed matrix of `inputs` columns, at `row` and from `input` on.
void store_block(const CodedBlock& coded, cpu::Packing packing, Index inputs, Index row,
                 Index input, std::int8_t* matrix);

}  // namespace retain::detail
