// 16-bit floats to and from float32, one at a time. Highway's own narrowing truncates on some
// targets. The functions are static so that the linker cannot mix instruction sets.
#pragma once

#include <cstdint>

namespace retain::cpu {

static inline std::uint32_t bits_of(float value) {
  return __builtin_bit_cast(std::uint32_t, value);
}
static inline float float_of(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }

constexpr std::uint32_t kInfinityBits = 0x7F800000;
constexpr std::uint32_t kSignBit = 0x80000000;
/// The difference between the exponent biases of float32 and float16, in place in a float32.
constexpr std::uint32_t kF16Rebias = (127U - 15U) << 23;

/// Drops the lowest `count` bits, rounding to nearest, ties to even.
static inline std::uint32_t round_off(std::uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

static inline float widen_bf16(std::uint16_t bits) { return float_of(std::uint32_t{bits} << 16); }

static inline std::uint16_t narrow_bf16(float value) {
  const std::uint32_t bits = bits_of(value);
  const bool is_nan = (bits & ~kSignBit) > kInfinityBits;
  return static_cast<std::uint16_t>(is_nan ? (bits >> 16) | 0x40 : round_off(bits, 16));
}

static inline float widen_f16(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t size = bits & 0x7FFFU;
  if (size < 0x0400) return float_of(sign | bits_of(static_cast<float>(size) * 0x1p-24F));
  return float_of(sign | (size >= 0x7C00 ? kInfinityBits | size << 13 : kF16Rebias + (size << 13)));
}

static inline std::uint16_t narrow_f16(float value) {
  const std::uint32_t size = bits_of(value) & ~kSignBit;
  std::uint32_t half = round_off(size - kF16Rebias, 13);
  // Floats next to ½ are 2⁻²⁴ apart, as float16's subnormals are, so the addition rounds for us.
  if (size < bits_of(0x1p-14F)) half = bits_of(float_of(size) + 0.5F) - bits_of(0.5F);
  if (size >= bits_of(0x1p16F)) half = size > kInfinityBits ? 0x7E00 : 0x7C00;
  return static_cast<std::uint16_t>((bits_of(value) & kSignBit) >> 16 | half);
}

}  // namespace retain::cpu
