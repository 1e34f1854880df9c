// The vector vocabulary of the kernels. Each kernel file is compiled once per instruction set, in
// the namespace that RETAIN_ISA names. Use no template or inline function from outside it, the
// standard library's included: the linker would keep one copy for all instruction sets.
#pragma once

#include "cpu/common/one_lane.hpp"
// Must follow that, and the highway.h in it.
#include <hwy/contrib/math/math-inl.h>

#include "cpu/common/half.hpp"
#include "cpu/kernels.hpp"

static_assert(HWY_STATIC_TARGET == RETAIN_HWY_TARGET, "the compiler flags select another target");

#define RETAIN_UNROLL _Pragma("GCC unroll 32")
// For a loop over the vectors of a row, which is too long to unroll if each has one lane.
#if HWY_TARGET == HWY_SCALAR
#define RETAIN_UNROLL_ROW
#else
#define RETAIN_UNROLL_ROW RETAIN_UNROLL
#endif

namespace retain::cpu::RETAIN_ISA {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;

constexpr Index kLanes = hn::MaxLanes(Floats());
constexpr bool kHas32Registers = HWY_ARCH_ARM_A64 || kLanes == 16 || kLanes == 1;
/// Whether to do without the shapes of tile that only several rows at once would gain from.
#if defined(RETAIN_SMALL)
constexpr bool kIsCompact = true;
#else
constexpr bool kIsCompact = kLanes == 1;
#endif
/// A processor without vectors waits for its arithmetic, and not for memory.
constexpr bool kPrefetches = kLanes > 1;
static_assert(kPanel % kLanes == 0);

constexpr Index kLineBytes = 64;

HWY_INLINE Index min(Index a, Index b) { return a < b ? a : b; }
HWY_INLINE Index divide_up(Index value, Index step) { return (value + step - 1) / step; }

HWY_INLINE Vec zero() { return hn::Zero(Floats()); }
HWY_INLINE Vec splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE void store(Vec value, float* to) { hn::StoreU(value, Floats(), to); }

HWY_INLINE Vec load(const float* from) { return hn::LoadU(Floats(), from); }

HWY_INLINE auto load_bits(const void* from) {
  const auto bits =
      hn::LoadU(hn::Rebind<std::uint16_t, Floats>(), static_cast<const std::uint16_t*>(from));
  return hn::PromoteTo(hn::RebindToUnsigned<Floats>(), bits);
}

HWY_INLINE Vec load(const BFloat16* from) {
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(load_bits(from)));
}

HWY_INLINE Vec load(const Float16* from) {
  if constexpr (kLanes == 1) return splat(widen_f16(from->bits));
  const auto* halves = reinterpret_cast<const hwy::float16_t*>(from);
  const Vec value =
      hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(), halves));
#if HWY_TARGET == HWY_SSE4 || HWY_ARCH_WASM
  // Highway's emulation reads infinity and NaN as numbers from 2¹⁶ up.
  const auto is_special = hn::Abs(value) >= splat(0x1p16F);
  return hn::Or(value, hn::IfThenElseZero(is_special, splat(float_of(kInfinityBits))));
#else
  return value;
#endif
}

/// From 1 to kLanes elements, and then zeros. Touches no memory past them.
template <class T>
HWY_INLINE Vec load_first(const T* from, Index count) {
  if (kLanes == 1 || count >= kLanes) return load(from);
  T padded[kLanes] = {};
  __builtin_memcpy(padded, from, count * sizeof(T));
  return load(padded);
}

HWY_INLINE void store_first(Vec value, float* to, Index count) {
  if (kLanes == 1 || count >= kLanes) return store(value, to);
  float lanes[kLanes];
  store(value, lanes);
  __builtin_memcpy(to, lanes, count * sizeof(float));
}

HWY_INLINE float sum_lanes(Vec value) { return hn::GetLane(hn::SumOfLanes(Floats(), value)); }

#if HWY_TARGET == HWY_SCALAR

struct Quad {
  float a, b, c, d;

  HWY_INLINE Quad operator+(Quad x) const { return {a + x.a, b + x.b, c + x.c, d + x.d}; }
  HWY_INLINE Quad operator*(Quad x) const { return {a * x.a, b * x.b, c * x.c, d * x.d}; }
};

HWY_INLINE Quad load_quad(const float* from) { return {from[0], from[1], from[2], from[3]}; }
HWY_INLINE void store_quad(Quad value, float* to) {
  to[0] = value.a;
  to[1] = value.b;
  to[2] = value.c;
  to[3] = value.d;
}
HWY_INLINE Quad sum_lanes(const Vec (&sums)[4]) {
  return {sums[0].raw, sums[1].raw, sums[2].raw, sums[3].raw};
}

#else

using Quad = hn::Vec<hn::Full128<float> >;

HWY_INLINE Quad load_quad(const float* from) { return hn::LoadU(hn::Full128<float>(), from); }
HWY_INLINE void store_quad(Quad value, float* to) { hn::StoreU(value, hn::Full128<float>(), to); }

template <class V>
HWY_INLINE Quad sum_quads(V value) {
  if constexpr (sizeof(V) == sizeof(Quad)) {
    return value;
  } else {
    const hn::Half<hn::DFromV<V> > half;
    return sum_quads(hn::LowerHalf(half, value) + hn::UpperHalf(half, value));
  }
}

/// The lane sums of four vectors. All four are summed in the same order.
HWY_INLINE Quad sum_lanes(const Vec (&sums)[4]) {
  const Floats floats;
  const hn::Repartition<std::uint64_t, Floats> couples;
  const auto merge = [&](Vec a, Vec b) {
    return hn::BitCast(couples,
                       hn::InterleaveLower(floats, a, b) + hn::InterleaveUpper(floats, a, b));
  };
  const auto low = merge(sums[0], sums[1]);
  const auto high = merge(sums[2], sums[3]);
  return sum_quads(hn::BitCast(floats, hn::InterleaveLower(couples, low, high)) +
                   hn::BitCast(floats, hn::InterleaveUpper(couples, low, high)));
}

#endif

/// Highway's exponentials are right only over a limited range, and e⁻¹⁰⁰ is flushed to 0 anyway.
HWY_INLINE Vec clamp_exponent(Vec x) { return hn::Max(x, splat(-100)); }
/// eˣ and eˣ − 1, for x ≤ 0.
HWY_INLINE Vec exp_negative(Vec x) { return hn::Exp(Floats(), clamp_exponent(x)); }
HWY_INLINE Vec expm1_negative(Vec x) { return hn::Expm1(Floats(), clamp_exponent(x)); }

/// Hands out consecutive pieces of scratch memory. With no memory, it only adds up their sizes.
class Carver {
 public:
  Carver() = default;
  explicit Carver(float* memory) : has_memory_(true), memory_(memory) {}

  float* take(Index floats) {
    used_ += floats;
    return has_memory_ ? memory_ + used_ - floats : nullptr;
  }
  Index used() const { return used_; }

 private:
  bool has_memory_ = false;
  float* memory_ = nullptr;
  Index used_ = 0;
};

}  // namespace retain::cpu::RETAIN_ISA
