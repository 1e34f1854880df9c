// Floating-point arithmetic, and conversions.
#include <algorithm>

#include "cuda/emulator/sources.hpp"
#include "retain/types.hpp"

namespace retain::emulator {
namespace {

/// Takes .rn, .rz or .rm, with `suffix` after it. Returns whether there was one.
bool take_rounding(Opcode& op, Instruction& in, const std::string& suffix = "") {
  if (op.take("rz" + suffix)) in.rounding = FE_TOWARDZERO;
  if (op.take("rm" + suffix)) in.rounding = FE_DOWNWARD;
  return in.rounding || op.take("rn" + suffix);
}

/// Approximations are spoilt to about the hardware's error, so that nothing can count on better.
float coarse(float x) { return as_float(as_word(x) & ~Word{3}); }

int decode_approximation(Opcode& op, Instruction& in) {
  if (op.is("ex2")) return COMPUTES(1, coarse(std::exp2(x.f(1))));
  if (op.is("sin")) return COMPUTES(1, coarse(std::sin(x.f(1))));
  if (op.is("cos")) return COMPUTES(1, coarse(std::cos(x.f(1))));
  if (op.is("rcp")) return COMPUTES(1, coarse(1 / x.f(1)));
  return op.is("div") ? COMPUTES(2, coarse(x.f(1) * flush(1 / x.f(2), true))) : -1;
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

int decode_from_float(Opcode& op, Instruction& in) {
  const bool to_float = in.type.kind == 'f';
  if (take_rounding(op, in, "i")) {
    if (to_float) return COMPUTES(1, std::nearbyint(x.f(1)));
    return COMPUTES(1, saturate(std::nearbyint(x.f(1)), x.result));
  }
  return to_float && op.take("sat") ? COMPUTES(1, x.f(1) > 0 ? std::min(x.f(1), 1.0F) : 0.0F) : -1;
}

}  // namespace

int decode_float(Opcode& op, Instruction& in) {
  if (op.take("approx")) return decode_approximation(op, in);
  take_rounding(op, in);
  if (op.is("fma")) return COMPUTES(3, std::fma(x.f(1), x.f(2), x.f(3)));
  if (op.is("add")) return COMPUTES(2, x.f(1) + x.f(2));
  if (op.is("sub")) return COMPUTES(2, x.f(1) - x.f(2));
  if (op.is("mul")) return COMPUTES(2, x.f(1) * x.f(2));
  if (op.is("div")) return COMPUTES(2, x.f(1) / x.f(2));
  if (op.is("rcp")) return COMPUTES(1, 1 / x.f(1));
  if (op.is("sqrt")) return COMPUTES(1, std::sqrt(x.f(1)));
  if (op.is("neg")) return COMPUTES(1, -x.f(1));
  if (op.is("abs")) return COMPUTES(1, std::abs(x.f(1)));
  if (op.is("min")) return COMPUTES(2, std::fmin(x.f(1), x.f(2)));
  if (op.is("max")) return COMPUTES(2, std::fmax(x.f(1), x.f(2)));
  return op.is("copysign") ? COMPUTES(2, std::copysign(x.f(2), x.f(1))) : -1;
}

int decode_conversion(Opcode& op, Instruction& in, int types) {
  if (types == 1) {  // The other is a 16-bit float.
    if (in.type.kind != 'f') return -1;
    if (op.take_all({"rn", "bf16x2"})) return COMPUTES(2, pack<BFloat16>(x));
    if (op.take_all({"rn", "f16x2"})) return COMPUTES(2, pack<Float16>(x));
    return op.take("f16") ? COMPUTES(1, widen_f16(x.raw(1))) : -1;
  }
  if (in.source.kind == 'f') return decode_from_float(op, in);
  if (in.type.kind != 'f') return COMPUTES(1, x.result.extend(x.u(1)));
  if (!take_rounding(op, in)) return -1;
  return COMPUTES(1, x.is_signed() ? static_cast<float>(x.s(1)) : static_cast<float>(x.u(1)));
}

}  // namespace retain::emulator
