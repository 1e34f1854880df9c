// Floating-point arithmetic, and conversions.
#include <algorithm>

#include "cuda/emulator/sources.hpp"
#include "retain/types.hpp"

namespace retain::emulator {
namespace {

/// Takes .rn, .rz, .rm or .rp, with `suffix` after it. Returns whether there was one.
bool take_rounding(Opcode& op, Instruction& in, const std::string& suffix = "") {
  if (op.take("rz" + suffix)) in.rounding = FE_TOWARDZERO;
  if (op.take("rm" + suffix)) in.rounding = FE_DOWNWARD;
  if (op.take("rp" + suffix)) in.rounding = FE_UPWARD;
  return in.rounding || op.take("rn" + suffix);
}

/// Approximations are spoilt to about the hardware's error, so that nothing can count on better.
float coarse(float x) { return as_float(as_word(x) & ~Word{3}); }

int decode_approximation(Opcode& op, Instruction& in) {
  if (in.type.bits == 64) {  // Only the upper word of the result is computed.
    if (!op.is("rcp")) return -1;
    return COMPUTES(1, std::bit_cast<Word>(1 / x.f<double>(1)) >> 32 << 32);
  }
  if (op.is("ex2")) return COMPUTES(1, coarse(std::exp2(x.f(1))));
  if (op.is("lg2")) return COMPUTES(1, coarse(std::log2(x.f(1))));
  if (op.is("sin")) return COMPUTES(1, coarse(std::sin(x.f(1))));
  if (op.is("cos")) return COMPUTES(1, coarse(std::cos(x.f(1))));
  if (op.is("rcp")) return COMPUTES(1, coarse(1 / x.f(1)));
  if (op.is("sqrt")) return COMPUTES(1, coarse(std::sqrt(x.f(1))));
  if (op.is("rsqrt")) return COMPUTES(1, coarse(1 / std::sqrt(x.f(1))));
  return op.is("div") ? COMPUTES(2, coarse(x.f(1) * flush(1 / x.f(2), true))) : -1;
}

/// Float32 goes through float64, where the product is exact. About one sum in 2²⁹ rounds twice.
float fused(float a, float b, float c) { return static_cast<float>(double{a} * b + c); }
double fused(double a, double b, double c) { return std::fma(a, b, c); }

template <class Real>
int decode_real(Opcode& op, Instruction& in) {
  take_rounding(op, in);
  if (op.is("fma")) return COMPUTES(3, fused(x.f<Real>(1), x.f<Real>(2), x.f<Real>(3)));
  if (op.is("add")) return COMPUTES(2, x.f<Real>(1) + x.f<Real>(2));
  if (op.is("sub")) return COMPUTES(2, x.f<Real>(1) - x.f<Real>(2));
  if (op.is("mul")) return COMPUTES(2, x.f<Real>(1) * x.f<Real>(2));
  if (op.is("div")) return COMPUTES(2, x.f<Real>(1) / x.f<Real>(2));
  if (op.is("rcp")) return COMPUTES(1, 1 / x.f<Real>(1));
  if (op.is("sqrt")) return COMPUTES(1, std::sqrt(x.f<Real>(1)));
  if (op.is("neg")) return COMPUTES(1, -x.f<Real>(1));
  if (op.is("abs")) return COMPUTES(1, std::abs(x.f<Real>(1)));
  if (op.is("min")) return COMPUTES(2, std::fmin(x.f<Real>(1), x.f<Real>(2)));
  if (op.is("max")) return COMPUTES(2, std::fmax(x.f<Real>(1), x.f<Real>(2)));
  return op.is("copysign") ? COMPUTES(2, std::copysign(x.f<Real>(2), x.f<Real>(1))) : -1;
}

template <class Half>
Word pack(const Sources& x) {
  return Word{Half(x.f(1)).bits} << 16 | Half(x.f(2)).bits;
}

float widen_f16(Word bits) {
  Float16 half;
  half.bits = static_cast<std::uint16_t>(bits);
  return static_cast<float>(half);
}

Word saturate(double whole, Type type) {
  if (std::isnan(whole)) return type.bits == 64 ? Word{1} << 63 : 0;
  const int digits = type.kind == 's' ? type.bits - 1 : type.bits;
  const double limit = 2 * static_cast<double>(Word{1} << (digits - 1));
  if (whole >= limit) return ~Word{0} >> (64 - digits);
  if (whole >= 0) return static_cast<Word>(whole);
  return type.kind == 's' ? static_cast<Signed>(std::max(whole, -limit)) : 0;
}

template <class Real>
int decode_from_integer(Instruction& in) {
  return COMPUTES(1, x.is_signed() ? static_cast<Real>(x.s(1)) : static_cast<Real>(x.u(1)));
}

template <class Real>
int decode_from_real(Opcode& op, Instruction& in) {
  if (take_rounding(op, in, "i")) {
    if (in.type.kind != 'f') return COMPUTES(1, saturate(std::nearbyint(x.f<Real>(1)), x.result));
    return in.type.bits == in.source.bits ? COMPUTES(1, std::nearbyint(x.f<Real>(1))) : -1;
  }
  if (in.type.kind != 'f') return -1;
  if (in.type.bits == 64) return COMPUTES(1, double{x.f<Real>(1)});
  if (op.take("sat")) {
    return COMPUTES(1, x.f<Real>(1) > 0 ? std::min<float>(x.f<Real>(1), 1) : 0.0F);
  }
  take_rounding(op, in);
  return COMPUTES(1, static_cast<float>(x.f<Real>(1)));
}

}  // namespace

int decode_float(Opcode& op, Instruction& in) {
  if (op.take("approx")) return decode_approximation(op, in);
  return in.type.bits == 64 ? decode_real<double>(op, in) : decode_real<float>(op, in);
}

int decode_conversion(Opcode& op, Instruction& in, int types) {
  if (types == 1) {  // The other is a 16-bit float.
    if (in.type.kind != 'f' || in.type.bits != 32) return -1;
    if (op.take_all({"rn", "bf16x2"})) return COMPUTES(2, pack<BFloat16>(x));
    if (op.take_all({"rn", "f16x2"})) return COMPUTES(2, pack<Float16>(x));
    return op.take("f16") ? COMPUTES(1, widen_f16(x.raw(1))) : -1;
  }
  if (in.source.kind == 'f') {
    return in.source.bits == 64 ? decode_from_real<double>(op, in)
                                : decode_from_real<float>(op, in);
  }
  if (in.type.kind != 'f') return COMPUTES(1, x.result.extend(x.u(1)));
  if (!take_rounding(op, in)) return -1;
  return in.type.bits == 64 ? decode_from_integer<double>(in) : decode_from_integer<float>(in);
}

}  // namespace retain::emulator
