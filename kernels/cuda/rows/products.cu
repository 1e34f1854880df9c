// No two warps of a block need the same weights or inputs, so both go straight to registers.
#include <type_traits>

#include "cuda/rows/activations.cuh"
#include "cuda/rows/formats.cuh"
#include "cuda/rows/products.hpp"

namespace retain::gpu {
namespace {

template <Format F, Load L>
constexpr Patch kPatch = patch_of(F, L);

/// One for each warp. The padding keeps a warp's stores in different banks.
template <Format F, Load L>
using SliceSums = float[kPatch<F, L>.rows][kPatch<F, L>.bands * kBandOutputs + 4];

__device__ int tiles_across(const TiledMatrix& matrix) {
  return (matrix.inputs + kTileInputs - 1) / kTileInputs;
}

/// What one warp sums. Past the last band, row or tile it reads that again, and nothing is kept.
struct Slice {
  __device__ Slice(const ProductCall& call, const TiledMatrix& matrix, int first_band,
                   int first_row)
      : matrix(matrix),
        across(tiles_across(matrix)),
        begin(warp() * call.slice_tiles),
        end(min(begin + call.slice_tiles, across)),
        first_band(first_band),
        last_row(call.rows - 1 - first_row),
        x(call.x + Index{first_row} * across * kTileInputs + lane() % 4 * 4) {}

  __device__ int band(int offset) const {
    return min(first_band + offset, (matrix.outputs - 1) / kBandOutputs);
  }
  template <class Tile>
  __device__ const Tile& tile(int band_offset, int index) const {
    const Tile* first = reinterpret_cast<const Tile*>(matrix.tiles);
    return (first + Index{band(band_offset)} * across)[min(index, end - 1)];
  }
  __device__ InputQuads inputs(int row, int index) const {
    const auto* quads = reinterpret_cast<const float4*>(
        x + (min(row, last_row) * across + min(index, end - 1)) * kTileInputs);
    return {{quads[0], quads[4]}};
  }

  const TiledMatrix& matrix;
  int across, begin, end, first_band, last_row;
  const float* x;
};

/// Lane 4g + t sums its own quads of outputs g and g + 8, and the four lanes are added last.
template <int Bands, int Rows, int Depth, class Sums>
__device__ void sum_floats(const Slice& slice, Sums& out) {
  float sums[Rows][Bands][2] = {};
#pragma unroll 1
  for (int first = slice.begin; first < slice.end; first += Depth) {
    uint4 weights[Depth][Bands][4];
#pragma unroll
    for (int i = 0; i < Depth * Bands * 4; ++i) {
      const int step = i / 4 / Bands;
      const auto& tile = slice.tile<FloatTile>(i / 4 % Bands, first + step);
      weights[step][i / 4 % Bands][i % 4] =
          load_once(reinterpret_cast<const uint4*>(tile.quads[i / 2 % 2][i % 2][lane()]));
    }
#pragma unroll
    for (int step = 0; step < Depth; ++step) {
      const bool is_inside = step == 0 || first + step < slice.end;
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const InputQuads x = slice.inputs(row, first + step);
#pragma unroll
        for (int i = 0; i < 2 * Bands; ++i) {
          const auto* quads = reinterpret_cast<const float4*>(weights[step][i / 2]) + i % 2;
          float& sum = sums[row][i / 2][i % 2];
          const float more = add_dot(quads[2], x.half[1], add_dot(quads[0], x.half[0], sum));
          sum = is_inside ? more : sum;
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Rows * Bands * 2; ++i) {
    float sum = sums[i / 2 / Bands][i / 2 % Bands][i % 2];
    sum += from_lane(1, sum);
    sum += from_lane(2, sum);
    if (lane() % 4 == 0) out[i / 2 / Bands][i % (2 * Bands) * 8 + lane() / 4] = sum;
  }
}

/// What lanes 4·group to 4·group + 3 have coded, in every four lanes.
template <int Words>
__device__ CodedQuads<Words> from_group(int group, CodedQuads<Words> coded) {
  for (unsigned& word : coded.words) word = __shfl_sync(kAllLanes, word, 4 * group + lane() % 4);
  coded.scale = __shfl_sync(kAllLanes, coded.scale, 4 * group);
  return coded;
}

/// Lanes 4g to 4g + 3 code row g of every eight. With a single row, they code its tile g instead,
/// so eight tiles are coded for the price of one.
template <class Codec, int Bands, int Rows, int Depth, class Sums>
__device__ void sum_on_tensor_cores(const Slice& slice, Sums& out) {
  constexpr bool kIsLone = Rows == 1;
  constexpr int kOctets = (Rows + 7) / 8;
  static_assert(!kIsLone || Depth == 8);
  const int group = lane() / 4;

  float output_scales[Bands][2];
#pragma unroll
  for (int i = 0; i < 2 * Bands; ++i) {
    const int output = slice.band(i / 2) * kBandOutputs + i % 2 * 8 + group;
    output_scales[i / 2][i % 2] =
        std::is_same_v<Codec, HalfFormat> ? __ldg(slice.matrix.scales + output) : 1;
  }

  float sums[kOctets][Bands][4] = {};
#pragma unroll 1
  for (int first = slice.begin; first < slice.end; first += Depth) {
    InputQuads x[kIsLone ? 1 : Depth * kOctets];
#pragma unroll
    for (int i = 0; i < (kIsLone ? 1 : Depth * kOctets); ++i) {
      x[i] = kIsLone ? slice.inputs(0, first + group)
                     : slice.inputs(i % kOctets * 8 + group, first + i / kOctets);
    }
    typename Codec::Loaded loaded[Depth * Bands];
#pragma unroll
    for (int i = 0; i < Depth * Bands; ++i) {
      loaded[i] = Codec::load(slice.tile<typename Codec::Tile>(i % Bands, first + i / Bands));
    }
    __syncwarp();  // Or ptxas moves each load down to its use, and only one is in flight.
    typename Codec::Coded lone = {};
    if constexpr (kIsLone) lone = Codec::code(x[0]);
#pragma unroll
    for (int step = 0; step < Depth; ++step) {
      if (step > 0 && first + step >= slice.end) break;
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const auto coded =
            kIsLone ? from_group(step, lone) : Codec::code(x[kIsLone ? 0 : step * kOctets + octet]);
        // A lane's sums are of rows 2t and 2t + 1.
        float scales[2] = {coded.scale, coded.scale};
        if constexpr (!kIsLone) {
          scales[0] = __shfl_sync(kAllLanes, coded.scale, lane() % 4 * 8);
          scales[1] = __shfl_sync(kAllLanes, coded.scale, lane() % 4 * 8 + 4);
        }
#pragma unroll
        for (int band = 0; band < Bands; ++band) {
          Codec::add(Codec::unpack(loaded[step * Bands + band]), coded, scales, sums[octet][band]);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kOctets * Bands * 4; ++i) {
    const int octet = i / 4 / Bands;
    const int band = i / 4 % Bands;
    const int upper = i / 2 % 2;
    if (kIsLone && (i % 2 != 0 || lane() % 4 != 0)) continue;
    out[octet * 8 + lane() % 4 * 2 + i % 2][band * kBandOutputs + upper * 8 + group] =
        sums[octet][band][i % 4] * output_scales[band][upper];
  }
}

__device__ void finish(const Output& output, int row, int column, float sum) {
  const Index place = Index{row} * output.matrix.outputs + column;
  sum = __fmul_rn(sum, output.scale);
  if (output.accumulates) sum += output.y[place];
  if (output.bias != nullptr) sum += output.bias[column];
  sum = activation(output.f, sum);
  output.y[place] = output.factors != nullptr ? sum * output.factors[place] : sum;
}

template <Format F, Load L>
__global__ void __launch_bounds__(kMostSlices* kWarp, kPatch<F, L>.resident)
    multiply(const __grid_constant__ ProductCall call) {
  constexpr int kBands = kPatch<F, L>.bands;
  constexpr int kRows = kPatch<F, L>.rows;
  constexpr int kDepth = kPatch<F, L>.depth;
  constexpr int kColumns = kBands * kBandOutputs;
  auto& sums = shared_memory<SliceSums<F, L>[kMostSlices]>();
  const auto threads = static_cast<int>(blockDim.x);

  // Blocks that read the same weights are neighbours, and find them in the second-level cache.
  const unsigned row_patches = kRows == 1 ? 1 : (call.rows + kRows - 1) / kRows;
  const auto first_row = static_cast<int>(blockIdx.x % row_patches) * kRows;
  auto first_column = static_cast<int>(blockIdx.x / row_patches) * kColumns;
  int index = 0;
  for (; first_column >= call.outputs[index].matrix.outputs; ++index) {
    first_column -= (call.outputs[index].matrix.outputs + kColumns - 1) / kColumns * kColumns;
  }

#pragma unroll 1
  for (int link = 0; link < call.chain; ++link) {
    const Output& output = call.outputs[index + link];
    const Slice slice(call, output.matrix, first_column / kBandOutputs, first_row);
    if (link > 0) __syncthreads();
    if constexpr (F == Format::f32) {
      sum_floats<kBands, kRows, kDepth>(slice, sums[warp()]);
    } else {
      using Integers = std::conditional_t<F == Format::q8, Q8Format, Q4Format>;
      using Codec = std::conditional_t<F == Format::f16, HalfFormat, Integers>;
      sum_on_tensor_cores<Codec, kBands, kRows, kDepth>(slice, sums[warp()]);
    }
    __syncthreads();
    const int rows = min(kRows, call.rows - first_row);
#pragma unroll 1
    for (unsigned i = thread(); i < rows * kColumns; i += threads) {
      const auto row = static_cast<int>(i / kColumns);
      const auto column = static_cast<int>(i % kColumns);
      if (first_column + column >= output.matrix.outputs) continue;
      float sum = 0;
#pragma unroll 1
      for (int each = 0; each < threads / kWarp; ++each) sum += sums[each][row][column];
      finish(output, first_row + row, first_column + column, sum);
    }
  }
}

template <Format F, Load L>
Entry entry_for() {
  static_assert(kMostSlices * sizeof(SliceSums<F, L>) <= kMostSharedBytes);
  return {reinterpret_cast<const void*>(multiply<F, L>), kMostSlices * sizeof(SliceSums<F, L>)};
}

template <Format F>
Entry entry_for(Load load) {
  if (load == Load::one_row) return entry_for<F, Load::one_row>();
  return load == Load::few_rows ? entry_for<F, Load::few_rows>() : entry_for<F, Load::many_rows>();
}

__device__ float weight_at(const TiledMatrix& matrix, int output, int input) {
  const Index index = Index{output / kBandOutputs} * tiles_across(matrix) + input / kTileInputs;
  const int group = output % 8;
  const int upper = output / 8 % 2;
  const int half = input / 16 % 2;
  const int holder = 4 * group + input / 4 % 4;
  const int i = input % 4;
  const auto scale_in = [&](const auto& tile) {
    return __uint_as_float(unsigned{tile.scales[group][upper]} << 16);
  };
  if (matrix.format == Format::f32) {
    return reinterpret_cast<const FloatTile*>(matrix.tiles)[index].quads[half][upper][holder][i];
  }
  if (matrix.format == Format::f16) {
    const HalfTile& tile = reinterpret_cast<const HalfTile*>(matrix.tiles)[index];
    return widen_f16(tile.pairs[half][holder][i / 2][upper][i % 2]) * matrix.scales[output];
  }
  if (matrix.format == Format::q8) {
    const Q8Tile& tile = reinterpret_cast<const Q8Tile*>(matrix.tiles)[index];
    return tile.quads[holder][half][upper][i] * scale_in(tile);
  }
  const Q4Tile& tile = reinterpret_cast<const Q4Tile*>(matrix.tiles)[index];
  return static_cast<std::int8_t>(q4_levels(tile.quads[holder][half][upper]) >> 8 * i) *
         scale_in(tile);
}

__global__ void __launch_bounds__(kLookUpThreads) look_up(const LookUpCall call) {
  const Token token = call.tokens[blockIdx.x];
  if (token < 0) return;
  float* x = call.x + Index{blockIdx.x} * call.matrix.inputs;
#pragma unroll 1
  for (int i = thread(); i < call.matrix.inputs; i += static_cast<int>(blockDim.x)) {
    x[i] = weight_at(call.matrix, token, i);
  }
}

}  // namespace

Entry product_entry(Format format, Load load) {
  if (format == Format::f32) return entry_for<Format::f32>(load);
  if (format == Format::f16) return entry_for<Format::f16>(load);
  return format == Format::q8 ? entry_for<Format::q8>(load) : entry_for<Format::q4>(load);
}

Entry look_up_entry() { return {reinterpret_cast<const void*>(look_up), 0}; }

}  // namespace retain::gpu
