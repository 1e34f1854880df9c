// y = x·Wᵀ for quantised W. Within a tile the sum is of integers, and exact. Tiles are then scaled
// and added from first to last, so no result depends on how rows or outputs are grouped.
//
// Weights are unpacked once, and the rows of x stream past them. So any number of
// rows up to a batch reads memory as one row does: from first byte to last, at an even pace.
#include "cpu/products/quant.hpp"

#include "cpu/products/quant_dot.hpp"
#include "cpu/products/quant_matrix.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// Rows whose sums are kept on the stack while a band of weights goes by.
constexpr Index kBatchRows = kIsCompact ? 1 : 32;
/// Vectors of outputs whose weights are unpacked together. They fill 16 registers.
constexpr int kVectors = kLanes == 1 ? 1 : 2;
/// Rows that are multiplied together. Where the weights spill, more rows share each load of them.
constexpr int kSharedRows = kHas32Registers ? 2 : 4;
constexpr int kTileVectors = kTileOutputs / kLanes;
/// How far ahead the weights are asked for. Half and twice as far are slower on Zen 5.
constexpr Index kPrefetchBytes = 8192;
/// What is asked for at once at the start of a call, which may follow on no other.
constexpr Index kFirstBytes = 2048;
/// Bytes of codes that hold four inputs of each of a tile's outputs.
constexpr Index kQuadBytes = 4 * kTileOutputs;

/// One InputBlock serves both packings.
constexpr int kBias = weight_bias(Packing::q4);
static_assert(weight_bias(Packing::q8) == kBias || weight_bias(Packing::q8) == 0);

constexpr float kLargestCode = 127;
/// Anything smaller counts as zero, so that neither a scale nor its inverse leaves float32.
constexpr float kLeastPeak = 0x1p-118F;

HWY_INLINE void quantize_block(const float* x, InputBlock& block) {
  // As integers, NaN and infinity are larger than every number.
  IntVec sizes = hn::Zero(Ints());
  RETAIN_UNROLL_ROW
  for (Index i = 0; i < kTileInputs; i += kLanes) {
    sizes = hn::Max(sizes, hn::BitCast(Ints(), hn::Abs(load(x + i))));
  }
  const auto peak_bits = static_cast<std::uint32_t>(hn::GetLane(hn::MaxOfLanes(Ints(), sizes)));
  const float peak = float_of(peak_bits);
  const Vec inverse = splat(peak >= kLeastPeak ? kLargestCode / peak : 0);

  const hn::Rebind<std::int8_t, Floats> narrow;
  IntVec sum = hn::Zero(Ints());
  RETAIN_UNROLL_ROW
  for (Index i = 0; i < kTileInputs; i += kLanes) {
    const IntVec codes = hn::NearestInt(load(x + i) * inverse);
    hn::StoreU(hn::DemoteTo(narrow, codes), narrow, block.codes + i);
    sum = sum + codes;
  }
  const bool is_finite = peak_bits < kInfinityBits;
  block.scale = is_finite ? peak * (1 / kLargestCode) : __builtin_nanf("");
  block.start = is_finite ? -kBias * hn::GetLane(hn::SumOfLanes(Ints(), sum)) : 0;
}

/// The blocks lie as [batch][tile][row of the batch], in the order in which they are multiplied.
void quantize_inputs(const Product& product, InputBlock* blocks, Index first, Index last) {
  const Index inputs = product.weights.inputs;
  for (Index row = first; row < last; ++row) {
    const Index top = row / kBatchRows * kBatchRows;
    const Index rows = min(kBatchRows, product.rows - top);
    InputBlock* block = blocks + top * tile_count(inputs) + (row - top);
    const float* x = product.x + row * inputs;
    Index i = 0;
    for (; i + kTileInputs <= inputs; i += kTileInputs) {
      quantize_block(x + i, block[i / kTileInputs * rows]);
    }
    if (i < inputs) {
      float padded[kTileInputs] = {};
      __builtin_memcpy(padded, x + i, (inputs - i) * sizeof(float));
      quantize_block(padded, block[i / kTileInputs * rows]);
    }
  }
}

/// Inputs [8·octet, 8·octet + 8) of the outputs whose codes start at `codes`, with their bias.
template <Packing Format>
HWY_INLINE WeightOctet load_weights(const std::int8_t* codes, Index octet) {
#if HWY_TARGET == HWY_SCALAR
  WeightOctet w = {};
  RETAIN_UNROLL
  for (int i = 0; i < 4; ++i) {
    const bool is_q8 = Format == Packing::q8;
    const std::int8_t* code = codes + (is_q8 ? 2 : 1) * octet * kQuadBytes + i;
    w.low.bytes[i] = is_q8 ? *code : kQ4Levels[*code & 0x0F];
    w.high.bytes[i] = is_q8 ? code[kQuadBytes] : kQ4Levels[*code >> 4 & 0x0F];
  }
  return w;
#else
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
#endif
}

/// A tile's weights for kVectors vectors of outputs, from vector `first` on.
template <Packing Format, bool PairsRows = false>
class Strip {
 public:
  HWY_INLINE Strip(const std::int8_t* tile, int first) : first_(first) {
    RETAIN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Index lane = (first + v) * kLanes;
      scales_[v] = load(reinterpret_cast<const BFloat16*>(tile) + lane);
      RETAIN_UNROLL
      for (int octet = 0; octet < kOctets; ++octet) {
        weights_[octet][v] = load_weights<Format>(tile + kTileScaleBytes + 4 * lane, octet);
        if constexpr (PairsRows) pair_outputs(weights_[octet][v]);
      }
    }
  }

  /// Adds its terms to the sums of `Rows` rows.
  template <int Rows>
  HWY_INLINE void add(const InputBlock* x, Vec (*sums)[kTileVectors]) const {
    IntVec dots[Rows][kVectors];
    if constexpr (PairsRows) {
      take_dots_in_pairs(weights_, x, dots);
    } else {
      take_dots<Format>(weights_, x, dots);
    }
    RETAIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      RETAIN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Vec& sum = sums[r][first_ + v];
        sum = hn::MulAdd(hn::ConvertTo(Floats(), dots[r][v]), scales_[v] * splat(x[r].scale), sum);
      }
    }
  }

 private:
  WeightOctet weights_[kOctets][kVectors];
  Vec scales_[kVectors];
  int first_;
};

HWY_INLINE void prefetch(const std::int8_t* from, Index bytes) {
  if constexpr (!kPrefetches) return;
  RETAIN_UNROLL
  for (Index i = 0; i < bytes; i += kLineBytes) __builtin_prefetch(from + i);
}

HWY_INLINE void write_sums(const Product& product, Index row, Index output,
                           const Vec (&sums)[kTileVectors]) {
  RETAIN_UNROLL_ROW
  for (int v = 0; v < kTileVectors; ++v) {
    const Index count = product.weights.outputs - (output + v * kLanes);
    if (count <= 0) continue;
    float* y = product.y + row * product.weights.outputs + output + v * kLanes;
    store_first(product.accumulate ? load_first(y, count) + sums[v] : sums[v], y, count);
  }
}

/// The batch of rows that starts at `top`, with the row of tiles that holds `output`.
template <Packing Format>
HWY_NOINLINE void multiply_batch(const Product& product, const InputBlock* blocks, Index top,
                                 const std::int8_t* tile, Index output) {
  const Index tiles = tile_count(product.weights.inputs);
  const Index rows = min(kBatchRows, product.rows - top);
  const InputBlock* x = blocks + top * tiles;
  Vec sums[kBatchRows][kTileVectors];
  for (Index row = 0; row < rows; ++row) {
    for (Vec& sum : sums[row]) sum = zero();
  }
  for (Index t = 0; t < tiles; ++t, tile += tile_bytes(Format), x += rows) {
    prefetch(tile + kPrefetchBytes, tile_bytes(Format));
#pragma GCC unroll 1
    for (int first = 0; first < kTileVectors; first += kVectors) {
      const Strip<Format, kHasMatrixProduct> strip(tile, first);
      Index row = 0;
      for (; row + kSharedRows <= rows; row += kSharedRows)
        strip.template add<kSharedRows>(x + row, sums + row);
#pragma GCC unroll 1
      for (; row < rows; ++row) strip.template add<1>(x + row, sums + row);
    }
  }
  for (Index row = 0; row < rows; ++row) write_sums(product, top + row, output, sums[row]);
}

/// The same for a batch of one row, with the sums in registers.
template <Packing Format>
HWY_NOINLINE void multiply_one_row(const Product& product, const InputBlock* blocks, Index row,
                                   const std::int8_t* tile, Index output) {
  const Index tiles = tile_count(product.weights.inputs);
  const InputBlock* x = blocks + row * tiles;
  Vec sums[1][kTileVectors];
  for (Vec& sum : sums[0]) sum = zero();
  for (Index t = 0; t < tiles; ++t, tile += tile_bytes(Format)) {
    prefetch(tile + kPrefetchBytes, tile_bytes(Format));
    RETAIN_UNROLL_ROW
    for (int first = 0; first < kTileVectors; first += kVectors) {
      Strip<Format>(tile, first).template add<1>(x + t, sums);
    }
  }
  write_sums(product, row, output, sums[0]);
}

template <Packing Format>
void multiply_as(const Product& product, const InputBlock* blocks, Index first, Index last) {
  const Index band_bytes = tile_count(product.weights.inputs) * tile_bytes(Format);
  const auto* band =
      static_cast<const std::int8_t*>(product.weights.data) + first / kTileOutputs * band_bytes;
  prefetch(band, kFirstBytes);
  for (Index output = first; output < last; output += kTileOutputs, band += band_bytes) {
    for (Index top = 0; top < product.rows; top += kBatchRows) {
      if (kIsCompact || product.rows == 1) {
        multiply_one_row<Format>(product, blocks, top, band, output);
      } else {
        multiply_batch<Format>(product, blocks, top, band, output);
      }
    }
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
