// Integer arithmetic, comparisons and moves.
#include <algorithm>

#include "cuda/emulator/sources.hpp"

namespace retain::emulator {
namespace {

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

Word extract_bits(const Sources& x) {
  const Word length = x.count(3) % 256;
  const Word field = shift_right(x) & low_bits(length);
  return length == 0 || length >= 64 ? field
                                     : Type{x.type.kind, static_cast<int>(length)}.extend(field);
}

/// Of the 64 bits of two registers, the second above the first.
Word shift_funnel(const Sources& x, bool left) {
  const Word both = x.u(2) << 32 | x.u(1);
  const Word count = x.count(3) % 32;
  return left ? both << count >> 32 : both >> count;
}

Word high_half(const Sources& x) {
  if (x.type.bits < 64) return x.u(1) * x.u(2) >> x.type.bits;
  __extension__ using Wide = __int128;
  __extension__ using UnsignedWide = unsigned __int128;
  return x.is_signed() ? static_cast<Word>(Wide{x.s(1)} * x.s(2) >> 64)
                       : static_cast<Word>(UnsignedWide{x.u(1)} * x.u(2) >> 64);
}

int decode_bits(Opcode& op, Instruction& in) {
  if (op.is("bfi")) return COMPUTES(4, insert_bits(x));
  if (op.is("bfe")) return COMPUTES(3, extract_bits(x));
  if (op.is("prmt")) return COMPUTES(3, permute_bytes(x));
  if (op.is("clz")) return COMPUTES(1, std::countl_zero(x.u(1)) - (64 - x.type.bits));
  if (!op.is("shf") || !op.take("wrap")) return -1;
  if (op.take("l")) return COMPUTES(3, shift_funnel(x, true));
  return op.take("r") ? COMPUTES(3, shift_funnel(x, false)) : -1;
}

int decode_product(Opcode& op, Instruction& in) {
  // Sources are extended to 64 bits, so one product serves for the low half and for the wide.
  const bool is_whole = op.take("lo") || op.take("wide");
  if (is_whole && op.is("mul")) return COMPUTES(2, x.u(1) * x.u(2));
  if (is_whole) return COMPUTES(3, x.u(1) * x.u(2) + x.raw(3));
  return op.is("mul") && op.take("hi") ? COMPUTES(2, high_half(x)) : -1;
}

int decode_integer(Opcode& op, Instruction& in) {
  if (op.is("mul") || op.is("mad")) return decode_product(op, in);
  if (op.is("add")) return COMPUTES(2, x.raw(1) + x.raw(2));
  if (op.is("sub")) return COMPUTES(2, x.raw(1) - x.raw(2));
  if (op.is("neg")) return COMPUTES(1, -x.raw(1));
  if (op.is("abs")) return COMPUTES(1, x.s(1) < 0 ? -x.u(1) : x.u(1));
  if (op.is("div")) return COMPUTES(2, divide(x));
  if (op.is("rem")) return COMPUTES(2, x.u(1) - divide(x) * x.u(2));
  if (op.is("min")) return COMPUTES(2, x.rank(1) < x.rank(2) ? x.u(1) : x.u(2));
  if (op.is("max")) return COMPUTES(2, x.rank(1) < x.rank(2) ? x.u(2) : x.u(1));
  if (op.is("and")) return COMPUTES(2, x.raw(1) & x.raw(2));
  if (op.is("or")) return COMPUTES(2, x.raw(1) | x.raw(2));
  if (op.is("xor")) return COMPUTES(2, x.raw(1) ^ x.raw(2));
  if (op.is("not")) return COMPUTES(1, ~x.raw(1));
  if (op.is("shl")) return COMPUTES(2, x.count(2) < 64 ? x.raw(1) << x.count(2) : 0);
  if (op.is("shr")) return COMPUTES(2, shift_right(x));
  return decode_bits(op, in);
}

/// A comparison is the set of outcomes that make it true.
enum Outcome { less = 1, equal = 2, greater = 4, unordered = 8 };

template <class T>
Word holds(int outcomes, T a, T b) {
  const int outcome = (a < b ? less : 0) | (a == b ? equal : 0) | (a > b ? greater : 0);
  return ((outcome != 0 ? outcome : unordered) & outcomes) != 0 ? 1 : 0;
}

Word select(Word predicate, Word a, Word b) { return (predicate & 1) != 0 ? a : b; }

int decode_comparison(Opcode& op, Instruction& in) {
  constexpr std::pair<const char*, int> kComparisons[] = {
      {"lt", less},    {"le", less | equal},    {"eq", equal},
      {"gt", greater}, {"ge", greater | equal}, {"ne", less | greater}};
  in.detail = op.take("nan") ? unordered : 0;
  for (const auto& [name, outcomes] : kComparisons) {
    if (op.take(name)) in.detail = outcomes;
    if (op.take(std::string(name) + "u")) in.detail = outcomes | unordered;
  }
  if (op.take("num")) in.detail = less | equal | greater;
  if (in.type.kind != 'f') return COMPUTES(2, holds(x.detail, x.rank(1), x.rank(2)));
  return COMPUTES(2, holds(x.detail, x.f(1), x.f(2)));
}

Word pack_pieces(const Sources& x) {
  const int bits = x.type.bits / x.detail;
  Word whole = 0;
  for (int i = 0; i < x.detail; ++i) whole |= x.raw(1 + i) % (Word{1} << bits) << i * bits;
  return whole;
}

void unpack_pieces(Warp& warp, const Instruction& in, Lanes lanes) {
  const int bits = in.type.bits / in.detail;
  for_each_lane(lanes, [&](int lane) {
    const Word whole = warp.operand(in, in.detail)[lane];
    for (int i = 0; i < in.detail; ++i) warp.operand(in, i)[lane] = whole >> i * bits;
  });
}

int decode_move(Instruction& in) {
  const int pieces = static_cast<int>(in.operands.size()) - 1;
  if (pieces != 2 && pieces != 4) return COMPUTES(1, x.raw(1));
  in.detail = pieces;
  if (in.text.find('{') > in.text.find(',')) return COMPUTES(pieces, pack_pieces(x));
  in.run = unpack_pieces;
  return pieces + 1;
}

}  // namespace

int decode_arithmetic(Opcode& op, Instruction& in) {
  const std::vector<Type> types = op.take_types();
  if (types.empty() || types.size() > (op.is("cvt") ? 2U : 1U) || !in.offsets.empty()) return -1;
  in.type = types.front();
  in.source = types.back();
  in.flushes = op.take("ftz");
  if (op.is("mov")) return decode_move(in);
  if (op.is("selp")) return COMPUTES(3, select(x.raw(3), x.raw(1), x.raw(2)));
  if (op.is("setp")) return decode_comparison(op, in);
  if (op.is("cvt")) return decode_conversion(op, in, static_cast<int>(types.size()));
  return in.type.kind == 'f' ? decode_float(op, in) : decode_integer(op, in);
}

}  // namespace retain::emulator
