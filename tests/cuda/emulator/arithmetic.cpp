// The instructions that compute a register from others, lane by lane.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cuda/emulator/parser.hpp"
#include "retain/types.hpp"

namespace retain::emulator {
namespace {

using Signed = std::int64_t;

float flush(float x, bool flushes) {
  return flushes && std::abs(x) < std::numeric_limits<float>::min() ? std::copysign(0.0F, x) : x;
}

/// One lane's sources, counted from 1 as in the instruction.
struct Sources {
  Word raw(int i) const { return (*registers[i])[lane]; }
  Word u(int i) const { return type.extend(raw(i)); }
  Signed s(int i) const { return static_cast<Signed>(u(i)); }
  float f(int i) const { return flush(as_float(raw(i)), flushes); }
  /// A count of bits, which is a u32 whatever the instruction's type.
  Word count(int i) const { return static_cast<std::uint32_t>(raw(i)); }
  bool is_signed() const { return type.kind == 's'; }
  bool less(int i, int j) const { return is_signed() ? s(i) < s(j) : u(i) < u(j); }

  std::array<const Register*, 5> registers;
  Type type, result;
  bool flushes;
  int detail;
  int lane;
};

template <class Compute>
void run_lanes(Warp& warp, const Instruction& in, Lanes lanes) {
  Sources x = {{}, in.source, in.type, in.flushes, in.detail, 0};
  for (int i = 1; i < std::ssize(in.operands); ++i) x.registers[i] = &warp.operand(in, i);
  Register& result = warp.operand(in, 0);
  for_each_lane(lanes, [&](int lane) {
    x.lane = lane;
    const auto value = Compute()(x);
    if constexpr (std::is_same_v<decltype(value), const float>) {
      result[lane] = as_word(flush(value, x.flushes));
    } else {
      result[lane] = value;
    }
  });
}

template <class Compute>
int define(Instruction& in, int sources, Compute) {
  in.run = run_lanes<Compute>;
  return 1 + sources;
}

// The instruction is `expression` of the Sources x.
#define COMPUTES(sources, expression) \
  define(in, sources, [](const Sources& x) { return expression; })

Word low_bits(Word count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }

Word divide(const Sources& x) {
  if (x.u(2) == 0) return ~Word{0};  // Unspecified, and no trap.
  return x.is_signed() ? x.s(1) / x.s(2) : x.u(1) / x.u(2);
}

Word shift_right(const Sources& x) {
  if (x.is_signed()) return x.s(1) >> std::min<Word>(x.count(2), 63);
  return x.count(2) < 64 ? x.u(1) >> x.count(2) : 0;
}

Word insert_bits(const Sources& x) {
  const Word from = x.count(3) % 256;
  if (from >= 64) return x.u(2);
  const Word field = low_bits(x.count(4) % 256) << from;
  return (x.u(2) & ~field) | (x.u(1) << from & field);
}

Word permute_bytes(const Sources& x) {
  const Word bytes = x.u(2) << 32 | x.u(1);
  Word result = 0;
  for (int i = 0; i < 4; ++i) {
    const Word selector = x.u(3) >> 4 * i;
    const Word byte = bytes >> selector % 8 * 8 & 0xFF;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

int decode_product(Opcode& op, Instruction& in) {
  // Sources are extended to 64 bits, so one product serves for the low half and for the wide.
  const bool is_whole = op.take("lo") || op.take("wide");
  if (is_whole && op.is("mul")) return COMPUTES(2, x.u(1) * x.u(2));
  if (is_whole) return COMPUTES(3, x.u(1) * x.u(2) + x.raw(3));
  if (!op.is("mul") || !op.take("hi") || in.type.bits == 64) return -1;
  return COMPUTES(2, x.u(1) * x.u(2) >> x.type.bits);
}

int decode_integer(Opcode& op, Instruction& in) {
  if (op.is("mul") || op.is("mad")) return decode_product(op, in);
  if (op.is("add")) return COMPUTES(2, x.raw(1) + x.raw(2));
  if (op.is("sub")) return COMPUTES(2, x.raw(1) - x.raw(2));
  if (op.is("neg")) return COMPUTES(1, -x.raw(1));
  if (op.is("abs")) return COMPUTES(1, x.s(1) < 0 ? -x.u(1) : x.u(1));
  if (op.is("div")) return COMPUTES(2, divide(x));
  if (op.is("rem")) return COMPUTES(2, x.u(1) - divide(x) * x.u(2));
  if (op.is("min")) return COMPUTES(2, x.raw(x.less(1, 2) ? 1 : 2));
  if (op.is("max")) return COMPUTES(2, x.raw(x.less(1, 2) ? 2 : 1));
  if (op.is("and")) return COMPUTES(2, x.raw(1) & x.raw(2));
  if (op.is("or")) return COMPUTES(2, x.raw(1) | x.raw(2));
  if (op.is("xor")) return COMPUTES(2, x.raw(1) ^ x.raw(2));
  if (op.is("not")) return COMPUTES(1, ~x.raw(1));
  if (op.is("shl")) return COMPUTES(2, x.count(2) < 64 ? x.raw(1) << x.count(2) : 0);
  if (op.is("shr")) return COMPUTES(2, shift_right(x));
  if (op.is("bfi")) return COMPUTES(4, insert_bits(x));
  if (op.is("prmt")) return COMPUTES(3, permute_bytes(x));
  if (op.is("bfe") && in.type.kind == 'u') {
    return COMPUTES(3, shift_right(x) & low_bits(x.count(3)));
  }
  return -1;
}

/// Through float64, where the product is exact. About one sum in 2²⁹ rounds twice.
double fused(const Sources& x) { return static_cast<double>(x.f(1)) * x.f(2) + x.f(3); }

float round_down(double exact) {
  const auto nearest = static_cast<float>(exact);
  return nearest > exact ? std::nextafter(nearest, -INFINITY) : nearest;
}

/// Approximations are spoilt to about the hardware's error, so that nothing can count on better.
float coarse(float x) { return as_float(as_word(x) & ~Word{3}); }

int decode_float(Opcode& op, Instruction& in) {
  if (op.take("approx")) {
    if (op.is("ex2")) return COMPUTES(1, coarse(std::exp2(x.f(1))));
    if (op.is("sin")) return COMPUTES(1, coarse(std::sin(x.f(1))));
    if (op.is("cos")) return COMPUTES(1, coarse(std::cos(x.f(1))));
    return -1;
  }
  if (op.is("fma") && op.take("rm")) return COMPUTES(3, round_down(fused(x)));
  op.take("rn");
  if (op.is("fma")) return COMPUTES(3, static_cast<float>(fused(x)));
  if (op.is("add")) return COMPUTES(2, x.f(1) + x.f(2));
  if (op.is("sub")) return COMPUTES(2, x.f(1) - x.f(2));
  if (op.is("mul")) return COMPUTES(2, x.f(1) * x.f(2));
  if (op.is("div")) return COMPUTES(2, x.f(1) / x.f(2));
  if (op.is("rcp")) return COMPUTES(1, 1 / x.f(1));
  if (op.is("neg")) return COMPUTES(1, -x.f(1));
  if (op.is("abs")) return COMPUTES(1, std::abs(x.f(1)));
  if (op.is("min")) return COMPUTES(2, std::fmin(x.f(1), x.f(2)));
  if (op.is("max")) return COMPUTES(2, std::fmax(x.f(1), x.f(2)));
  return -1;
}

/// A comparison is the set of outcomes that make it true.
enum Outcome { less = 1, equal = 2, greater = 4, unordered = 8 };

int compare_floats(float a, float b) {
  return a < b ? less : a == b ? equal : a > b ? greater : unordered;
}

int decode_comparison(Opcode& op, Instruction& in) {
  constexpr std::pair<const char*, int> kComparisons[] = {
      {"lt", less},    {"le", less | equal},    {"eq", equal},
      {"gt", greater}, {"ge", greater | equal}, {"ne", less | greater}};
  in.detail = op.take("nan") ? unordered : 0;
  for (const auto& [name, outcomes] : kComparisons) {
    if (op.take(name)) in.detail = outcomes;
    if (op.take(std::string(name) + "u")) in.detail = outcomes | unordered;
  }
  if (in.type.kind == 'f') return COMPUTES(2, (compare_floats(x.f(1), x.f(2)) & x.detail) != 0);
  return COMPUTES(2, ((x.less(1, 2) ? less : x.less(2, 1) ? greater : equal) & x.detail) != 0);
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

Word saturate_s32(double whole) {
  return std::isnan(whole) ? 0 : static_cast<Signed>(std::clamp(whole, -0x1p31, 0x1p31 - 1));
}

int decode_conversion(Opcode& op, Instruction& in, int types) {
  const bool to_float = in.type.kind == 'f';
  if (types == 1) {  // The other is a 16-bit float.
    if (op.take_all({"rn", "bf16x2"})) return COMPUTES(2, pack<BFloat16>(x));
    if (op.take_all({"rn", "f16x2"})) return COMPUTES(2, pack<Float16>(x));
    return op.take("f16") ? COMPUTES(1, widen_f16(x.raw(1))) : -1;
  }
  if (in.source.kind != 'f') {
    if (!to_float) return COMPUTES(1, x.result.extend(x.u(1)));
    if (!op.take("rn")) return -1;
    return COMPUTES(1, x.is_signed() ? static_cast<float>(x.s(1)) : static_cast<float>(x.u(1)));
  }
  if (to_float) {
    if (op.take("sat")) return COMPUTES(1, x.f(1) > 0 ? std::min(x.f(1), 1.0F) : 0.0F);
    if (op.take("rni")) return COMPUTES(1, std::nearbyint(x.f(1)));
    return op.take("rzi") ? COMPUTES(1, std::trunc(x.f(1))) : -1;
  }
  if (in.type.kind != 's' || in.type.bits != 32) return -1;
  if (op.take("rni")) return COMPUTES(1, saturate_s32(std::nearbyint(x.f(1))));
  return op.take("rzi") ? COMPUTES(1, saturate_s32(std::trunc(x.f(1)))) : -1;
}

void unpack_halves(Warp& warp, const Instruction& in, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    const Word whole = warp.operand(in, 2)[lane];
    warp.operand(in, 0)[lane] = whole;
    warp.operand(in, 1)[lane] = whole >> in.type.bits / 2;
  });
}

int decode_move(Instruction& in) {
  if (in.operands.size() != 3) return COMPUTES(1, x.raw(1));
  if (in.text.find('{') > in.text.find(',')) {
    return COMPUTES(2, (x.raw(1) & low_bits(x.type.bits / 2)) | x.raw(2) << x.type.bits / 2);
  }
  in.run = unpack_halves;
  return 3;
}

}  // namespace

int decode_arithmetic(Opcode& op, Instruction& in) {
  const std::vector<Type> types = op.take_types();
  if (types.empty() || types.size() > (op.is("cvt") ? 2U : 1U) || !in.offsets.empty()) return -1;
  in.type = types.front();
  in.source = types.back();
  in.flushes = op.take("ftz");
  if (op.is("mov")) return decode_move(in);
  if (op.is("selp")) return COMPUTES(3, x.raw((x.raw(3) & 1) != 0 ? 1 : 2));
  if (op.is("setp")) return decode_comparison(op, in);
  if (op.is("cvt")) return decode_conversion(op, in, static_cast<int>(types.size()));
  return in.type.kind == 'f' ? decode_float(op, in) : decode_integer(op, in);
}

}  // namespace retain::emulator
