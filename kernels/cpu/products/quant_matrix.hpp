// ARM's integer matrix product, which takes eight inputs of two rows and two outputs at once.
#pragma once

#include "cpu/products/quant_dot.hpp"

namespace retain::cpu::RETAIN_ISA {

#if defined(__ARM_FEATURE_MATMUL_INT8)

constexpr bool kHasMatrixProduct = true;

/// Leaves all eight weights of the first two outputs in `low`, and of the other two in `high`.
HWY_INLINE void pair_outputs(WeightOctet& w) {
  const int32x4_t low = vreinterpretq_s32_s8(w.low.raw);
  const int32x4_t high = vreinterpretq_s32_s8(w.high.raw);
  w = {ByteVec(vreinterpretq_s8_s32(vzip1q_s32(low, high))),
       ByteVec(vreinterpretq_s8_s32(vzip2q_s32(low, high)))};
}

/// As take_dots, from paired outputs. A lone row is paired with itself.
template <int Rows, int Vectors>
HWY_INLINE void take_dots_in_pairs(const WeightOctet (&weights)[kOctets][Vectors],
                                   const InputBlock* x, IntVec (&dots)[Rows][Vectors]) {
  static_assert(Rows <= 2);
  int32x4_t low[Vectors] = {};
  int32x4_t high[Vectors] = {};
  RETAIN_UNROLL
  for (Index octet = 0; octet < kOctets; ++octet) {
    const int8x16_t both =
        vcombine_s8(vld1_s8(x[0].codes + 8 * octet), vld1_s8(x[Rows - 1].codes + 8 * octet));
    RETAIN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      low[v] = vmmlaq_s32(low[v], both, weights[octet][v].low.raw);
      high[v] = vmmlaq_s32(high[v], both, weights[octet][v].high.raw);
    }
  }
  RETAIN_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const int64x2_t front = vreinterpretq_s64_s32(low[v]);
    const int64x2_t back = vreinterpretq_s64_s32(high[v]);
    dots[Rows - 1][v] = IntVec(vreinterpretq_s32_s64(vzip2q_s64(front, back)));
    dots[0][v] = IntVec(vreinterpretq_s32_s64(vzip1q_s64(front, back)));
  }
}

#else

constexpr bool kHasMatrixProduct = false;

// Named only in branches that are discarded.
void pair_outputs(WeightOctet& w);
template <class Weights, class Dots>
void take_dots_in_pairs(const Weights& weights, const InputBlock* x, Dots& dots);

#endif

}  // namespace retain::cpu::RETAIN_ISA
