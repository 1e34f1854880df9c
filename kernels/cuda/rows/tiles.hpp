// How a matrix of weights lies on the device: as [outputs / 16][inputs / 32] tiles, padded with
// zeros, and each tile in the order in which a warp loads it into the tensor cores' operands.
//
// Lane 4g + t holds four quads of weights. Quad (half, upper) is inputs 16·half + 4t to
// 16·half + 4t + 3 of output g + 8·upper.
#pragma once

#include <cstdint>

#include "cuda/kernels.hpp"

namespace retain::gpu {

constexpr int kBandOutputs = 16;
constexpr int kTileInputs = 32;

struct alignas(16) FloatTile {
  float quads[2][2][kWarp][4];  ///< [half][upper][lane]
};

/// Float16, also for a matrix of bfloat16, since x can then be split into two terms and not three.
/// Each output of that is scaled by a power of two, which changes no weight within 2⁻³¹ of its
/// largest, and no other by more than 2⁻³⁹ of that.
struct alignas(16) HalfTile {
  std::uint16_t pairs[2][kWarp][2][2][2];  ///< [half][lane][pair of the quad][upper]
};
/// What is scaled to suit float16 has its largest number between 2 to this power and twice that.
constexpr int kHalfPeakExponent = 14;

struct alignas(16) Q8Tile {
  std::int8_t quads[kWarp][2][2][4];  ///< [lane][half][upper]
  std::uint16_t scales[8][2];         ///< [g][upper], in bfloat16
};

struct alignas(16) Q4Tile {
  std::uint16_t quads[kWarp][2][2];  ///< [lane][half][upper], the first code in the lowest bits
  std::uint16_t scales[8][2];
};

enum class Format { f32, f16, q8, q4 };

struct TiledMatrix {
  const char* tiles = nullptr;
  const float* scales = nullptr;  ///< Only with HalfTile: one for each output, in whole bands.
  int outputs = 0;
  int inputs = 0;
  Format format = Format::f32;
};

}  // namespace retain::gpu
