// The kernels that read a matrix of weights.
//
// A block makes one patch of y = x·Wᵀ. Each of its warps sums a slice of the inputs, tile after
// tile, and the slices are then added in order. So a sum is the same in every size of patch.
#pragma once

#include "cpu/pointwise/pointwise.hpp"
#include "cuda/rows/tiles.hpp"

namespace retain::gpu {

/// y = f(scale · x·Wᵀ + y + bias) ⊙ factors
struct Output {
  TiledMatrix matrix = {};
  float* y = nullptr;  ///< [rows, outputs]
  float scale = 1;
  bool accumulates = false;  ///< Otherwise the y on the right is left out, as is whatever is null.
  const float* bias = nullptr;
  cpu::Activation f = cpu::Activation::identity;
  const float* factors = nullptr;
};

constexpr int kMostOutputs = 6;
constexpr int kMostSlices = 8;

/// The grid is [patches of all outputs, patches of rows], with a warp for each slice.
struct ProductCall {
  const float* x;  ///< [rows, inputs in whole tiles], at a multiple of 16 bytes
  int rows;
  int slice_tiles;
  /// A block makes the same patch of so many outputs in turn, so one can be the next one's factors.
  int chain;
  Output outputs[kMostOutputs] = {};
};

enum class Load { one_row, few_rows, many_rows };
/// Up to so many rows, reading the weights takes the time, and small patches give more readers.
constexpr int kFewRows = 16;

struct Patch {
  int bands;
  int rows;
  int depth;     ///< Tiles of each band that a warp asks for before it uses the first.
  int resident;  ///< Blocks that the compiler leaves a multiprocessor the registers for.
};

constexpr Patch patch_of(Format format, Load load) {
  const bool is_wide = format == Format::f32;
  if (load == Load::one_row) return {1, 1, is_wide ? 4 : 8, is_wide ? 1 : 2};
  if (load == Load::few_rows) return {1, 8, is_wide ? 2 : 4, is_wide ? 1 : 2};
  return is_wide ? Patch{2, 16, 1, 1} : Patch{4, 32, 1, 1};
}

Entry product_entry(Format format, Load load);

/// x = W[tokens], with a block for each. A negative one leaves its row alone.
struct LookUpCall {
  TiledMatrix matrix;
  const Token* tokens;
  float* x;
};
constexpr int kLookUpThreads = 1024;

Entry look_up_entry();

}  // namespace retain::gpu
