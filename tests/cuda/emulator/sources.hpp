// What the instructions that compute a register from others, lane by lane, are written with.
#pragma once

#include <cfenv>
#include <cmath>
#include <limits>
#include <type_traits>

#include "cuda/emulator/parser.hpp"

namespace retain::emulator {

using Signed = std::int64_t;

/// A subnormal number becomes a zero of its sign.
inline float flush(float x, bool flushes) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return std::bit_cast<float>(flushes && (bits & 0x7F800000) == 0 ? bits & 0x80000000 : bits);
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
  /// A signed number that is in the same order as the source.
  Signed rank(int i) const { return static_cast<Signed>(u(i) ^ Word{!is_signed()} << 63); }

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
  if (in.rounding) std::fesetround(*in.rounding);
  for_each_lane(lanes, [&](int lane) {
    x.lane = lane;
    const auto value = Compute()(x);
    if constexpr (std::is_same_v<decltype(value), const float>) {
      result[lane] = as_word(flush(value, x.flushes));
    } else {
      result[lane] = value;
    }
  });
  if (in.rounding) std::fesetround(FE_TONEAREST);
}

template <class Compute>
int define(Instruction& in, int sources, Compute) {
  in.run = run_lanes<Compute>;
  return 1 + sources;
}

// The instruction is `expression` of the Sources x.
#define COMPUTES(sources, expression) \
  define(in, sources, [](const Sources& x) { return expression; })

// As the decoders in parser.hpp, for an instruction whose types have been taken.
int decode_float(Opcode& opcode, Instruction& instruction);
int decode_conversion(Opcode& opcode, Instruction& instruction, int types);

}  // namespace retain::emulator
