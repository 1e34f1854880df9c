// y = x·Wᵀ for quantised W. Within a tile the sum is of integers, and exact. Tiles are then scaled
// and added from first to last, so no result depends on how rows or outputs are grouped.
#include "cpu/products/quant.hpp"

#include "cpu/products/quant_dot.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// The register tile: rows of x, and vectors of outputs.
constexpr int kRows = kHas32Registers ? 8 : 4;
constexpr int kVectors = 2;
/// One row waits only for memory, which is read at this many places. More are slower on Zen 4.
constexpr int kCursors = 2;
/// How far ahead of each the weights are asked for. Twice as far is slower on Zen 4.
constexpr Index kPrefetchBytes = 1152;
/// Bytes of codes that hold four inputs of each of a tile's outputs.
constexpr Index kQuadBytes = 4 * kTileOutputs;

constexpr float kLargestCode = 127;
/// Anything smaller counts as zero, so that neither a scale nor its inverse leaves float32.
constexpr float kLeastPeak = 0x1p-118F;

HWY_INLINE void quantize_block(const float* x, int bias, InputBlock& block) {
  // As integers, NaN and infinity are larger than every number.
  IntVec sizes = hn::Zero(Ints());
  RETAIN_UNROLL
  for (Index i = 0; i < kTileInputs; i += kLanes) {
    sizes = hn::Max(sizes, hn::BitCast(Ints(), hn::Abs(load(x + i))));
  }
  const auto peak_bits = static_cast<std::uint32_t>(hn::GetLane(hn::MaxOfLanes(Ints(), sizes)));
  const float peak = float_of(peak_bits);
  const Vec inverse = splat(peak >= kLeastPeak ? kLargestCode / peak : 0);

  const hn::Rebind<std::int8_t, Floats> narrow;
  IntVec sum = hn::Zero(Ints());
  RETAIN_UNROLL
  for (Index i = 0; i < kTileInputs; i += kLanes) {
    const IntVec codes = hn::NearestInt(load(x + i) * inverse);
    hn::StoreU(hn::DemoteTo(narrow, codes), narrow, block.codes + i);
    sum = sum + codes;
  }
  const bool is_finite = peak_bits < kInfinityBits;
  block.scale = is_finite ? peak * (1 / kLargestCode) : __builtin_nanf("");
  block.start = is_finite ? -bias * hn::GetLane(hn::SumOfLanes(Ints(), sum)) : 0;
}

void quantize_inputs(const Product& product, InputBlock* blocks, Index first, Index last) {
  const Index inputs = product.weights.inputs;
  const int bias = weight_bias(product.weights.packing);
  InputBlock* block = blocks + first * tile_count(inputs);
  for (Index row = first; row < last; ++row) {
    const float* x = product.x + row * inputs;
    Index i = 0;
    for (; i + kTileInputs <= inputs; i += kTileInputs) quantize_block(x + i, bias, *block++);
    if (i < inputs) {
      float padded[kTileInputs] = {};
      __builtin_memcpy(padded, x + i, (inputs - i) * sizeof(float));
      quantize_block(padded, bias, *block++);
    }
  }
}

/// Inputs [8·octet, 8·octet + 8) of the outputs whose codes start at `codes`, with their bias.
template <Packing Format>
HWY_INLINE WeightOctet load_weights(const std::int8_t* codes, Index octet) {
  const Bytes bytes;
  const ByteVec bias = hn::Set(bytes, static_cast<std::int8_t>(weight_bias(Format)));
  if constexpr (Format == Packing::q8) {
    return {hn::LoadU(bytes, codes + 2 * octet * kQuadBytes) + bias,
            hn::LoadU(bytes, codes + (2 * octet + 1) * kQuadBytes) + bias};
  } else {
    const hn::RebindToUnsigned<Bytes> halves;
    const ByteVec levels = hn::LoadDup128(bytes, kQ4Levels) + bias;
    const auto both = hn::BitCast(halves, hn::LoadU(bytes, codes + octet * kQuadBytes));
    return {hn::TableLookupBytes(levels, hn::BitCast(bytes, both & hn::Set(halves, 0x0F))),
            hn::TableLookupBytes(levels, hn::BitCast(bytes, hn::ShiftRight<4>(both)))};
  }
}

/// Adds one tile's terms for its outputs from `lane` on. `x` has `stride` blocks in a row.
template <Packing Format, int Rows, int Vectors>
HWY_INLINE void add_tile(const std::int8_t* tile, Index lane, const InputBlock* x, Index stride,
                         Vec (&sums)[Rows][Vectors]) {
  IntVec dots[Rows][Vectors];
  RETAIN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    RETAIN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      dots[r][v] = hn::Set(Ints(), weight_bias(Format) != 0 ? x[r * stride].start : 0);
    }
  }
  RETAIN_UNROLL
  for (Index octet = 0; octet < kTileInputs / 8; ++octet) {
    WeightOctet weights[Vectors];
    RETAIN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      weights[v] = load_weights<Format>(tile + kTileScaleBytes + 4 * (lane + v * kLanes), octet);
    }
    RETAIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const InputOctet inputs = load_octet(x[r * stride].codes + 8 * octet);
      RETAIN_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        dots[r][v] = add_dots<Format>(dots[r][v], weights[v], inputs);
        if constexpr (!kHasDotProduct) keep_in_register(dots[r][v]);
      }
    }
  }
  RETAIN_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Vec scales = load(reinterpret_cast<const BFloat16*>(tile) + lane + v * kLanes);
    RETAIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      sums[r][v] = hn::MulAdd(hn::ConvertTo(Floats(), dots[r][v]),
                              scales * splat(x[r * stride].scale), sums[r][v]);
    }
  }
}

/// The row of tiles that holds an output.
template <Packing Format>
HWY_INLINE const std::int8_t* band_of(const Weights& weights, Index output) {
  return static_cast<const std::int8_t*>(weights.data) +
         output / kTileOutputs * tile_count(weights.inputs) * tile_bytes(Format);
}

/// Asks for weights before they are needed, at an even pace while the earlier ones are in use.
struct Lookahead {
  const std::int8_t* next;
  Index lines_per_step;

  HWY_INLINE void step() {
    for (Index line = 0; line < lines_per_step; ++line, next += kLineBytes) {
      __builtin_prefetch(next, 0, 2);
    }
  }
};

template <int Vectors>
HWY_INLINE void write_sums(const Product& product, Index row, Index output,
                           const Vec (&sums)[Vectors]) {
  RETAIN_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Index count = product.weights.outputs - (output + v * kLanes);
    if (count <= 0) continue;
    float* y = product.y + row * product.weights.outputs + output + v * kLanes;
    store_first(product.accumulate ? load_first(y, count) + sums[v] : sums[v], y, count);
  }
}

/// Rows [row, row + Rows) of y, at kVectors vectors of outputs that lie in one band.
template <Packing Format, int Rows>
HWY_NOINLINE Lookahead multiply_strip(const Product& product, const InputBlock* blocks, Index row,
                                      Index output, Lookahead ahead) {
  const Index tiles = tile_count(product.weights.inputs);
  const std::int8_t* tile = band_of<Format>(product.weights, output);
  Vec sums[Rows][kVectors];
  for (auto& row_sums : sums) {
    for (Vec& sum : row_sums) sum = zero();
  }
  for (Index t = 0; t < tiles; ++t, tile += tile_bytes(Format)) {
    ahead.step();
    add_tile<Format>(tile, output % kTileOutputs, blocks + row * tiles + t, tiles, sums);
  }
  RETAIN_UNROLL
  for (int r = 0; r < Rows; ++r) write_sums(product, row + r, output, sums[r]);
  return ahead;
}

/// The rows of y from `row` on, at one band: `Rows` at a time, and then fewer.
template <Packing Format, int Rows>
HWY_INLINE void multiply_rows(const Product& product, const InputBlock* blocks, Index row,
                              Index output, Lookahead ahead) {
  for (; row + Rows <= product.rows; row += Rows) {
    for (Index lane = 0; lane < kTileOutputs; lane += kVectors * kLanes) {
      ahead = multiply_strip<Format, Rows>(product, blocks, row, output + lane, ahead);
    }
  }
  if constexpr (Rows > 1) {
    multiply_rows<Format, Rows / 2>(product, blocks, row, output, ahead);
  }
}

template <Packing Format>
void multiply_many_rows(const Product& product, const InputBlock* blocks, Index first, Index last) {
  const Index band_bytes = tile_count(product.weights.inputs) * tile_bytes(Format);
  // The strips of one band share the fetching of the next.
  const Index strips = divide_up(product.rows, kRows) * kTileOutputs / (kVectors * kLanes);
  const Index lines = divide_up(tile_bytes(Format) / kLineBytes, strips);
  for (Index output = first; output < last; output += kTileOutputs) {
    const std::int8_t* band = band_of<Format>(product.weights, output);
    multiply_rows<Format, kRows>(product, blocks, 0, output, {band + band_bytes, lines});
  }
}

/// Cuts the outputs into kCursors runs of bands, and takes a tile from each in turn.
template <Packing Format>
HWY_NOINLINE void multiply_one_row(const Product& product, const InputBlock* blocks, Index first,
                                   Index last) {
  constexpr int kTileVectors = kTileOutputs / kLanes;
  const Index tiles = tile_count(product.weights.inputs);
  const Index run = divide_up(last - first, kCursors * kTileOutputs) * kTileOutputs;
  const Index run_bytes = run / kTileOutputs * tiles * tile_bytes(Format);
  for (Index output = first; output < first + run; output += kTileOutputs) {
    const Index cursors = divide_up(last - output, run);
    const std::int8_t* band = band_of<Format>(product.weights, output);
    Vec sums[kCursors][1][kTileVectors];
    for (auto& band_sums : sums) {
      for (Vec& sum : band_sums[0]) sum = zero();
    }
    for (Index t = 0; t < tiles; ++t) {
      for (Index cursor = 0; cursor < cursors; ++cursor) {
        const std::int8_t* tile = band + cursor * run_bytes + t * tile_bytes(Format);
        Lookahead{tile + kPrefetchBytes, tile_bytes(Format) / kLineBytes}.step();
        add_tile<Format>(tile, 0, blocks + t, tiles, sums[cursor]);
      }
    }
    for (Index cursor = 0; cursor < cursors; ++cursor) {
      write_sums(product, 0, output + cursor * run, sums[cursor][0]);
    }
  }
}

template <Packing Format>
void multiply_as(const Product& product, const InputBlock* blocks, Index first, Index last) {
  if (product.rows == 1) {
    multiply_one_row<Format>(product, blocks, first, last);
  } else {
    multiply_many_rows<Format>(product, blocks, first, last);
  }
}

void multiply(const Product& product, const InputBlock* blocks, Index first, Index last) {
  if (product.weights.packing == Packing::q4) {
    multiply_as<Packing::q4>(product, blocks, first, last);
  } else {
    multiply_as<Packing::q8>(product, blocks, first, last);
  }
}

}  // namespace

constinit const QuantKernels kQuantKernels = {.quantize_inputs = quantize_inputs,
                                              .multiply = multiply};

}  // namespace retain::cpu::RETAIN_ISA
