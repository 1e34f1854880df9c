// For each format that tensor cores multiply: how a lane loads its share of a tile, how it codes
// its share of x, and what a tile adds to its sums.
#pragma once

#include "cpu/products/quant.hpp"
#include "cuda/common/lanes.cuh"
#include "cuda/rows/tiles.hpp"

namespace retain::gpu {

/// Weights are read once, so they do not push x out of the first-level cache.
__device__ inline uint4 load_once(const uint4* from) {
  uint4 words;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(__cvta_generic_to_global(from))
               : "memory");
  return words;
}

/// A lane's two quads of a tile's inputs, in one row of x. Four neighbouring lanes have all 32.
struct InputQuads {
  float4 half[2];
};

/// The bits of the largest size among the 32. NaN and infinity are larger than every number.
__device__ inline unsigned peak_of(const InputQuads& x) {
  const auto size = [](float value) { return __float_as_uint(value) & 0x7FFFFFFF; };
  unsigned peak = 0;
  for (const float4 quad : x.half) {
    peak = max(peak, max(max(size(quad.x), size(quad.y)), max(size(quad.z), size(quad.w))));
  }
  peak = max(peak, __shfl_xor_sync(kAllLanes, peak, 1));
  return max(peak, __shfl_xor_sync(kAllLanes, peak, 2));
}

/// x = scale · what the words hold
template <int Words>
struct CodedQuads {
  unsigned words[Words];
  float scale;
};

/// x is scaled by a power of two and split into two float16 terms, which hold 22 bits of it.
struct HalfFormat {
  using Tile = HalfTile;
  struct Loaded {
    uint4 half[2];
  };
  using Coded = CodedQuads<8>;  ///< The small terms, and then the large.

  __device__ static Loaded load(const Tile& tile) {
    const auto* words = reinterpret_cast<const uint4*>(tile.pairs);
    return {{load_once(words + lane()), load_once(words + kWarp + lane())}};
  }
  __device__ static Loaded unpack(const Loaded& weights) { return weights; }

  __device__ static Coded code(const InputQuads& x) {
    const unsigned exponent = max(peak_of(x) >> 23, kHalfPeakExponent + 1U) - kHalfPeakExponent;
    const float inverse = __uint_as_float((254 - exponent) << 23);
    Coded coded = {{}, __uint_as_float(exponent << 23)};
    const auto split = [&](int pair, float first, float second) {
      first = __fmul_rn(first, inverse);
      second = __fmul_rn(second, inverse);
      const Packed large = pack_f16(first, second);
      coded.words[4 + pair] = large;
      coded.words[pair] = pack_f16(first - widen_f16(large), second - widen_f16(large >> 16));
    };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      split(2 * half, x.half[half].x, x.half[half].y);
      split(2 * half + 1, x.half[half].z, x.half[half].w);
    }
    return coded;
  }

  /// Tensor cores truncate their sums, so each tile's starts from zero.
  __device__ static void add(const Loaded& weights, const Coded& x, const float (&scales)[2],
                             float (&sums)[4]) {
    float dots[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 a = weights.half[i % 2];
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(dots[0]), "+f"(dots[1]), "+f"(dots[2]), "+f"(dots[3])
          : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(x.words[2 * i]), "r"(x.words[2 * i + 1]));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = fmaf(dots[i], scales[i % 2], sums[i]);
  }
};

/// x is coded as cpu/products/quant.cpp does it, so a tile's dot products are the CPU's integers.
struct IntegerFormat {
  struct Unpacked {
    uint4 bytes;
    unsigned scales;
  };
  using Coded = CodedQuads<2>;

  /// Adding it rounds a float below 2²² to a whole number, which is then in the lowest bits.
  static constexpr float kShift = 0x1.8p23F;

  __device__ static Coded code(const InputQuads& x) {
    const float peak = __uint_as_float(peak_of(x));
    const float inverse = peak >= 0x1p-118F ? 127 / peak : 0;
    const auto byte = [&](float value) {
      return __float_as_uint(__fadd_rn(__fmul_rn(value, inverse), kShift));
    };
    const auto bytes = [&](float4 quad) {
      return __byte_perm(__byte_perm(byte(quad.x), byte(quad.y), 0x40),
                         __byte_perm(byte(quad.z), byte(quad.w), 0x40), 0x5410);
    };
    return {{bytes(x.half[0]), bytes(x.half[1])}, peak < INFINITY ? peak * (1.0F / 127) : NAN};
  }

  __device__ static void add(const Unpacked& weights, const Coded& x, const float (&scales)[2],
                             float (&sums)[4]) {
    // Summed onto the bits of kShift, they need no conversion, which is slow.
    unsigned dots[4];
    const uint4 a = weights.bytes;
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
        : "=r"(dots[0]), "=r"(dots[1]), "=r"(dots[2]), "=r"(dots[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(x.words[0]), "r"(x.words[1]),
          "r"(__float_as_uint(kShift)));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float scale = __uint_as_float(i < 2 ? weights.scales << 16 : weights.scales & ~0xFFFFU);
      sums[i] = fmaf(__uint_as_float(dots[i]) - kShift, scale * scales[i % 2], sums[i]);
    }
  }

  template <class Tile>
  __device__ static unsigned load_scales(const Tile& tile) {
    return __ldg(reinterpret_cast<const unsigned*>(tile.scales[lane() / 4]));
  }
};

struct Q8Format : IntegerFormat {
  using Tile = Q8Tile;
  using Loaded = Unpacked;

  __device__ static Loaded load(const Tile& tile) {
    return {load_once(reinterpret_cast<const uint4*>(tile.quads[lane()])), load_scales(tile)};
  }
  __device__ static Unpacked unpack(const Loaded& weights) { return weights; }
};

/// Four of q4's levels, from `First` on, as bytes.
template <int First>
constexpr unsigned kLevelBytes = (cpu::kQ4Levels[First] & 0xFFU) |
                                 (cpu::kQ4Levels[First + 1] & 0xFFU) << 8 |
                                 (cpu::kQ4Levels[First + 2] & 0xFFU) << 16 |
                                 (cpu::kQ4Levels[First + 3] & 0xFFU) << 24;

/// The levels of the four lowest codes, as bytes. Each is looked up in both halves of the table.
__device__ inline unsigned q4_levels(unsigned codes) {
  const unsigned lower = __byte_perm(kLevelBytes<0>, kLevelBytes<4>, codes & 0x7777);
  const unsigned upper = __byte_perm(kLevelBytes<8>, kLevelBytes<12>, codes & 0x7777);
  return __byte_perm(lower, upper, 0x3210 | (codes >> 1 & 0x4444));
}

struct Q4Format : IntegerFormat {
  using Tile = Q4Tile;
  struct Loaded {
    uint2 codes;
    unsigned scales;
  };

  __device__ static Loaded load(const Tile& tile) {
    return {__ldg(reinterpret_cast<const uint2*>(tile.quads[lane()])), load_scales(tile)};
  }
  __device__ static Unpacked unpack(const Loaded& weights) {
    const uint2 codes = weights.codes;
    return {{q4_levels(codes.x), q4_levels(codes.x >> 16), q4_levels(codes.y),
             q4_levels(codes.y >> 16)},
            weights.scales};
  }
};

}  // namespace retain::gpu
