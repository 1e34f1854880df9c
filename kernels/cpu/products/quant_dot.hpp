// The integer dot product, which Highway 1.0.3 lacks. Each 32-bit lane of a vector is one output.
#pragma once

#include "cpu/common/simd.hpp"
#include "cpu/products/quant.hpp"

namespace retain::cpu::RETAIN_ISA {

using Ints = hn::RebindToSigned<Floats>;
using IntVec = hn::Vec<Ints>;
#if HWY_TARGET == HWY_SCALAR
struct ByteVec {
  int bytes[4];
};
#else
using Bytes = hn::Repartition<std::int8_t, Floats>;
using ByteVec = hn::Vec<Bytes>;
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
constexpr bool kHasDotProduct = true;
#else
constexpr bool kHasDotProduct = false;
#endif

/// Or g++ would take all of a tile's products before adding any, and run out of registers.
HWY_INLINE void keep_in_register([[maybe_unused]] IntVec& sum) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR
  asm volatile("" : "+v"(sum.raw));
#elif HWY_ARCH_ARM_A64
  asm volatile("" : "+w"(sum.raw));
#endif
}

/// Eight weights for each lane: four, and the next four.
struct WeightOctet {
  ByteVec low, high;
};

#if HWY_TARGET == HWY_SCALAR

/// What is added to the weights of a packing before they are multiplied.
constexpr int weight_bias(Packing) { return 0; }

using InputOctet = const std::int8_t*;

HWY_INLINE InputOctet load_octet(const std::int8_t* codes) { return codes; }

template <Packing>
HWY_INLINE IntVec add_dots(IntVec sum, const WeightOctet& w, InputOctet x) {
  RETAIN_UNROLL
  for (int i = 0; i < 4; ++i) sum.raw += w.low.bytes[i] * x[i] + w.high.bytes[i] * x[4 + i];
  return sum;
}

#elif HWY_ARCH_ARM_A64

constexpr int weight_bias(Packing) { return 0; }

#if defined(__ARM_FEATURE_DOTPROD)

using InputOctet = int8x8_t;

HWY_INLINE InputOctet load_octet(const std::int8_t* codes) { return vld1_s8(codes); }

template <Packing>
HWY_INLINE IntVec add_dots(IntVec sum, const WeightOctet& w, InputOctet x) {
  return IntVec(vdotq_lane_s32(vdotq_lane_s32(sum.raw, w.low.raw, x, 0), w.high.raw, x, 1));
}

#else

struct InputOctet {
  int8x16_t low, high;
};

HWY_INLINE InputOctet load_octet(const std::int8_t* codes) {
  const int32x2_t quads = vreinterpret_s32_s8(vld1_s8(codes));
  return {vreinterpretq_s8_s32(vdupq_lane_s32(quads, 0)),
          vreinterpretq_s8_s32(vdupq_lane_s32(quads, 1))};
}

template <Packing Format>
HWY_INLINE IntVec add_dots(IntVec sum, const WeightOctet& w, const InputOctet& x) {
  const int16x8_t front = vmlal_s8(vmull_s8(vget_low_s8(w.low.raw), vget_low_s8(x.low)),
                                   vget_low_s8(w.high.raw), vget_low_s8(x.high));
  const int16x8_t back = vmlal_high_s8(vmull_high_s8(w.low.raw, x.low), w.high.raw, x.high);
  if constexpr (Format == Packing::q4) return IntVec(vpadalq_s16(sum.raw, vpaddq_s16(front, back)));
  return sum + IntVec(vpaddq_s32(vpaddlq_s16(front), vpaddlq_s16(back)));
}

#endif
#else

struct InputOctet {
  ByteVec low, high;
};

HWY_INLINE ByteVec splat_quad(const std::int8_t* codes) {
  std::int32_t quad = 0;
  __builtin_memcpy(&quad, codes, sizeof quad);
  return hn::BitCast(Bytes(), hn::Set(Ints(), quad));
}

HWY_INLINE InputOctet load_octet(const std::int8_t* codes) {
  return {splat_quad(codes), splat_quad(codes + 4)};
}

#if HWY_ARCH_WASM

constexpr int weight_bias(Packing) { return 0; }

/// WebAssembly multiplies only 16-bit numbers, so the even bytes go apart from the odd ones.
HWY_INLINE IntVec signed_dots(ByteVec w, ByteVec x) {
  const auto odd = [](v128_t bytes) { return wasm_i16x8_shr(bytes, 8); };
  const auto even = [&](v128_t bytes) { return odd(wasm_i16x8_shl(bytes, 8)); };
  return {wasm_i32x4_add(wasm_i32x4_dot_i16x8(even(w.raw), even(x.raw)),
                         wasm_i32x4_dot_i16x8(odd(w.raw), odd(x.raw)))};
}

template <Packing>
HWY_INLINE IntVec add_dots(IntVec sum, const WeightOctet& w, const InputOctet& x) {
  return sum + signed_dots(w.low, x.low) + signed_dots(w.high, x.high);
}

// x86 multiplies unsigned bytes by signed ones.
#elif defined(__AVX512VNNI__) || defined(__AVXVNNI__)

constexpr int weight_bias(Packing) { return 128; }

HWY_INLINE IntVec add_quads(IntVec sum, ByteVec w, ByteVec x) {
#if HWY_TARGET == HWY_AVX2
  return {_mm256_dpbusd_avx_epi32(sum.raw, w.raw, x.raw)};
#else
  return {_mm512_dpbusd_epi32(sum.raw, w.raw, x.raw)};
#endif
}

template <Packing>
HWY_INLINE IntVec add_dots(IntVec sum, const WeightOctet& w, const InputOctet& x) {
  return add_quads(add_quads(sum, w.low, x.low), w.high, x.high);
}

#else

/// Two products with a biased q8 weight would overflow 16 bits, so its sign goes to the input.
constexpr int weight_bias(Packing packing) { return packing == Packing::q4 ? 32 : 0; }

using Shorts = hn::Repartition<std::int16_t, Floats>;
using ShortVec = hn::Vec<Shorts>;

HWY_INLINE ShortVec ones() { return hn::Set(Shorts(), 1); }

#if HWY_TARGET == HWY_SSE4
HWY_INLINE ShortVec dot_pairs(ByteVec w, ByteVec x) { return {_mm_maddubs_epi16(w.raw, x.raw)}; }
HWY_INLINE IntVec add_pairs(ShortVec v) { return {_mm_madd_epi16(v.raw, ones().raw)}; }
HWY_INLINE ByteVec times_sign(ByteVec x, ByteVec w) { return {_mm_sign_epi8(x.raw, w.raw)}; }
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE ShortVec dot_pairs(ByteVec w, ByteVec x) { return {_mm256_maddubs_epi16(w.raw, x.raw)}; }
HWY_INLINE IntVec add_pairs(ShortVec v) { return {_mm256_madd_epi16(v.raw, ones().raw)}; }
HWY_INLINE ByteVec times_sign(ByteVec x, ByteVec w) { return {_mm256_sign_epi8(x.raw, w.raw)}; }
#else
HWY_INLINE ShortVec dot_pairs(ByteVec w, ByteVec x) { return {_mm512_maddubs_epi16(w.raw, x.raw)}; }
HWY_INLINE IntVec add_pairs(ShortVec v) { return {_mm512_madd_epi16(v.raw, ones().raw)}; }
HWY_INLINE ByteVec times_sign(ByteVec x, ByteVec w) {
  return {_mm512_mask_sub_epi8(x.raw, _mm512_movepi8_mask(w.raw), _mm512_setzero_si512(), x.raw)};
}
#endif

HWY_INLINE IntVec signed_dots(ByteVec w, ByteVec x) {
  return add_pairs(dot_pairs(hn::Abs(w), times_sign(x, w)));
}

template <Packing Format>
HWY_INLINE IntVec add_dots(IntVec sum, const WeightOctet& w, const InputOctet& x) {
  if constexpr (Format == Packing::q4) {
    return sum + add_pairs(dot_pairs(w.low, x.low) + dot_pairs(w.high, x.high));
  }
  return sum + signed_dots(w.low, x.low) + signed_dots(w.high, x.high);
}

#endif
#endif

constexpr int kOctets = kTileInputs / 8;

/// dots[r][v] = ⟨x[r], weights[·][v]⟩, exactly
template <Packing Format, int Rows, int Vectors>
HWY_INLINE void take_dots(const WeightOctet (&weights)[kOctets][Vectors], const InputBlock* x,
                          IntVec (&dots)[Rows][Vectors]) {
  RETAIN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    for (IntVec& dot : dots[r]) dot = hn::Set(Ints(), weight_bias(Format) != 0 ? x[r].start : 0);
  }
  RETAIN_UNROLL
  for (Index octet = 0; octet < kOctets; ++octet) {
    RETAIN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const InputOctet inputs = load_octet(x[r].codes + 8 * octet);
      RETAIN_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        dots[r][v] = add_dots<Format>(dots[r][v], weights[octet][v], inputs);
        if constexpr (!kHasDotProduct) keep_in_register(dots[r][v]);
      }
    }
  }
}

}  // namespace retain::cpu::RETAIN_ISA
