#include "backend/cuda/rows/matrix.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/fail.hpp"
#include "cpu/common/half.hpp"
#include "cpu/products/quant.hpp"

namespace retain::cuda::detail {
namespace {

using retain::detail::divide_up;

static_assert(gpu::kTileInputs == cpu::kTileInputs);

/// Kernels find their way among 32 rows of x with 32-bit offsets.
constexpr Index kLongestSide = Index{1} << 25;
constexpr std::size_t kUploadBytes = 4 << 20;

/// Calls `visit(lane, half, quad)` on each quad of a tile's row, where quad q is inputs 4q to 4q
/// + 3.
template <class Visit>
void for_each_quad(int row, const Visit& visit) {
  for (int quad = 0; quad < gpu::kTileInputs / 4; ++quad) {
    visit(row % 8 * 4 + quad % 4, quad / 4, quad);
  }
}

// Each puts one output's 32 weights in their places.

void place_row(const float* weights, int row, gpu::FloatTile& tile) {
  for_each_quad(row, [&](int lane, int half, Index quad) {
    std::copy_n(weights + 4 * quad, 4, tile.quads[half][row / 8][lane]);
  });
}

void place_row(const std::uint16_t* weights, int row, gpu::HalfTile& tile) {
  for_each_quad(row, [&](int lane, int half, Index quad) {
    std::copy_n(weights + 4 * quad, 2, tile.pairs[half][lane][0][row / 8]);
    std::copy_n(weights + 4 * quad + 2, 2, tile.pairs[half][lane][1][row / 8]);
  });
}

// In these two, `codes` are the output's first four bytes in a tile of cpu/products/quant.hpp.
constexpr Index kQuadBytes = 4 * cpu::kTileOutputs;

void place_row(const std::uint8_t* codes, int row, gpu::Q8Tile& tile) {
  for_each_quad(row, [&](int lane, int half, Index quad) {
    std::memcpy(tile.quads[lane][half][row / 8], codes + quad * kQuadBytes, 4);
  });
}

void place_row(const std::uint8_t* codes, int row, gpu::Q4Tile& tile) {
  for_each_quad(row, [&](int lane, int half, Index quad) {
    std::uint32_t bytes = 0;
    std::memcpy(&bytes, codes + quad / 2 * kQuadBytes, 4);
    const std::uint32_t apart = bytes >> quad % 2 * 4 & 0x0F0F0F0F;
    const std::uint32_t paired = (apart | apart >> 4) & 0x00FF00FF;
    tile.quads[lane][half][row / 8] = static_cast<std::uint16_t>(paired | paired >> 8);
  });
}

/// Turns a row of bfloat16 into float16 times the power of two that it returns.
float narrow_in_place(std::span<std::uint16_t> row) {
  std::int16_t peak = 0;
  for (const std::uint16_t bits : row) {
    const auto size = static_cast<std::int16_t>(bits & 0x7FFF);
    peak = std::max<std::int16_t>(peak, size < 0x7F80 ? size : 0);
  }
  const int exponent = std::max(peak >> 7, gpu::kHalfPeakExponent + 1) - gpu::kHalfPeakExponent;
  const float scale = cpu::float_of(exponent << 23);
  // Nearly every weight is a normal number in both types, and only its bits move.
  const int rebias = (exponent - 15) * 128;
  const int least = std::max(rebias, 0) + 128;
  for (std::uint16_t& bits : row) {
    const int size = bits & 0x7FFF;
    bits = size >= least && size <= peak ? (bits & 0x8000) | (size - rebias) << 3
                                         : cpu::narrow_f16(cpu::widen_bf16(bits) / scale);
  }
  return scale;
}

/// `fill(output, row of the band, its tiles)` is called on each output.
template <class Tile, class Fill>
Buffer upload_tiles(const Weights& weights, const Fill& fill) {
  const Index across = divide_up(weights.inputs, gpu::kTileInputs);
  const Index bands = divide_up(weights.outputs, gpu::kBandOutputs);
  const std::size_t band_bytes = across * sizeof(Tile);
  const Index at_once = std::max<Index>(kUploadBytes / band_bytes, 1);
  Buffer buffer = Buffer::uninitialized(bands * band_bytes);
  std::vector<Tile> tiles;
  for (Index first = 0; first < bands; first += at_once) {
    tiles.assign(std::min(at_once, bands - first) * across, Tile{});
    const Index top = first * gpu::kBandOutputs;
    for (Index row = 0; row < std::min(at_once * gpu::kBandOutputs, weights.outputs - top); ++row) {
      fill(top + row, static_cast<int>(row % gpu::kBandOutputs),
           std::span(tiles).subspan(row / gpu::kBandOutputs * across, across));
    }
    buffer.upload(first * band_bytes, tiles);
  }
  return buffer;
}

/// `prepare(output, its weights)` may change those.
template <class Tile, class Element, class Prepare>
Buffer upload_dense(const Weights& weights, const Prepare& prepare) {
  std::vector<Element> padded(retain::detail::round_up(weights.inputs, gpu::kTileInputs));
  const std::size_t row_bytes = weights.inputs * sizeof(Element);
  return upload_tiles<Tile>(weights, [&](Index output, int row, std::span<Tile> band) {
    std::memcpy(padded.data(), static_cast<const char*>(weights.data) + output * row_bytes,
                row_bytes);
    prepare(output, std::span(padded));
    for (Index i = 0; i < std::ssize(band); ++i) {
      place_row(&padded[i * gpu::kTileInputs], row, band[i]);
    }
  });
}

template <class Tile>
Buffer upload_coded(const Weights& weights) {
  const Index tile_bytes = cpu::tile_bytes(weights.packing);
  return upload_tiles<Tile>(weights, [&](Index output, int row, std::span<Tile> band) {
    const Index within = output % cpu::kTileOutputs;
    const auto* from = static_cast<const std::uint8_t*>(weights.data) +
                       output / cpu::kTileOutputs * std::ssize(band) * tile_bytes;
    for (Tile& tile : band) {
      std::memcpy(&tile.scales[row % 8][row / 8], from + 2 * within, 2);
      place_row(from + cpu::kTileScaleBytes + 4 * within, row, tile);
      from += tile_bytes;
    }
  });
}

}  // namespace

ResidentMatrix::ResidentMatrix(const Weights& weights) {
  retain::detail::require(std::max(weights.outputs, weights.inputs) <= kLongestSide,
                          "cuda: a matrix of ", weights.outputs, " by ", weights.inputs,
                          " has a side of more than ", kLongestSide);
  gpu::Format format = gpu::Format::f16;
  if (weights.packing == cpu::Packing::q8) {
    format = gpu::Format::q8;
    tiles_ = upload_coded<gpu::Q8Tile>(weights);
  } else if (weights.packing == cpu::Packing::q4) {
    format = gpu::Format::q4;
    tiles_ = upload_coded<gpu::Q4Tile>(weights);
  } else if (weights.dtype == DType::f32) {
    format = gpu::Format::f32;
    tiles_ = upload_dense<gpu::FloatTile, float>(weights, [](Index, std::span<float>) {});
  } else {
    std::vector<float> scales(retain::detail::round_up(weights.outputs, gpu::kBandOutputs), 1);
    tiles_ = upload_dense<gpu::HalfTile, std::uint16_t>(
        weights, [&](Index output, std::span<std::uint16_t> row) {
          if (weights.dtype == DType::bf16) scales[output] = narrow_in_place(row);
        });
    scales_ = Buffer::of(scales);
  }
  tiled_ = {.tiles = tiles_.as<char>(),
            .scales = scales_.as<float>(),
            .outputs = static_cast<int>(weights.outputs),
            .inputs = static_cast<int>(weights.inputs),
            .format = format};
}

}  // namespace retain::cuda::detail
