// Quantised weights, and the seam for products with them. docs/formats/model.md has the packings.
//
// A matrix is cut into tiles of 32 outputs × 32 inputs, padded with zeros, and stored as
// [outputs / 32][inputs / 32] tiles. Each output has a bfloat16 scale in each tile:
//
//     q8   scale [32], code [8][32][4]     byte (j, o, i) is input 4j + i of output o, signed
//     q4   scale [32], code [4][32][4]     its low half is input 8j + i, its high half 8j + 4 + i
//
// So a vector of any width holds four inputs of neighbouring outputs, which is what an integer dot
// product takes. No sum crosses lanes, and a product reads its weights from first byte to last.
#pragma once

#include <cstdint>

#include "cpu/products/product.hpp"

namespace retain::cpu {

constexpr Index kTileOutputs = 32;
constexpr Index kTileInputs = 32;
constexpr Index kTileScaleBytes = kTileOutputs * 2;

static constexpr Index tile_bytes(Packing packing) {
  return kTileScaleBytes + kTileOutputs * kTileInputs / (packing == Packing::q4 ? 2 : 1);
}

/// Tiles along a row.
static constexpr Index tile_count(Index inputs) { return (inputs + kTileInputs - 1) / kTileInputs; }

/// What the codes of q4 stand for. They lie closest where weights are commonest, and are small
/// enough for four products to add up in 16 bits.
constexpr std::int8_t kQ4Levels[16] = {-32, -26, -21, -16, -12, -9, -6, -3,
                                       0,   3,   6,   9,   13,  17, 22, 28};

/// A tile's worth of one row of x, as scale · codes.
struct InputBlock {
  std::int8_t codes[kTileInputs];  ///< From −127 to 127.
  float scale;                     ///< NaN if an input was not finite.
  std::int32_t start;              ///< Of a dot product: it cancels what made the weights unsigned.
};

struct QuantKernels {
  /// Rows [first, last) of x, into `blocks`, which has room for rows · tile_count(inputs). They
  /// serve any matrix of either packing.
  void (*quantize_inputs)(const Product& product, InputBlock* blocks, Index first, Index last);
  /// As ProductKernels::multiply, from those blocks. `first` is a multiple of kTileOutputs.
  void (*multiply)(const Product& product, const InputBlock* blocks, Index first, Index last);
};

// Each exists only in builds for its architecture.
// clang-format off
namespace scalar { extern const QuantKernels kQuantKernels; }
namespace sse4 { extern const QuantKernels kQuantKernels; }
namespace avx2 { extern const QuantKernels kQuantKernels; }
namespace avx_vnni { extern const QuantKernels kQuantKernels; }
namespace avx512 { extern const QuantKernels kQuantKernels; }
namespace avx512_vnni { extern const QuantKernels kQuantKernels; }
namespace wasm { extern const QuantKernels kQuantKernels; }
namespace neon { extern const QuantKernels kQuantKernels; }
namespace neon_dotprod { extern const QuantKernels kQuantKernels; }
namespace neon_i8mm { extern const QuantKernels kQuantKernels; }
// clang-format on

}  // namespace retain::cpu
