// The instructions that a whole warp or block takes part in.
#include <algorithm>
#include <cmath>

#include "cuda/emulator/fragments.hpp"
#include "cuda/emulator/memory.hpp"
#include "cuda/emulator/parser.hpp"
#include "cuda/emulator/races.hpp"

namespace retain::emulator {
namespace {

void require_whole_warp(const Register& members) {
  Word common = kAllLanes;
  for (const Word mask : members) common &= mask;
  if (common != kAllLanes) {
    throw Fault(cudaErrorNotSupported, "only masks of the whole warp are modelled");
  }
}

void synchronize_warp(Warp& warp, const Instruction& in, Lanes) {
  require_whole_warp(warp.operand(in, 0));
  races::meet(warp.first_thread, kLanes, false);
}

/// Operands: result, whether the source was in range, value, lane, segment and clamp, members.
template <bool Butterfly>
void shuffle(Warp& warp, const Instruction& in, Lanes) {
  require_whole_warp(warp.operand(in, 5));
  const Register values = warp.operand(in, 2);
  const Register& names = warp.operand(in, 3);
  const Register& all_bounds = warp.operand(in, 4);
  Register& results = warp.operand(in, 0);
  Register& were_in_range = warp.operand(in, 1);
  for (Word lane = 0; lane < kLanes; ++lane) {
    const Word named = names[lane] % kLanes;
    const Word bounds = all_bounds[lane];
    const Word segment = (bounds >> 8) % kLanes;
    const Word source = Butterfly ? lane ^ named : (lane & segment) | (named & ~segment);
    const bool in_range = source <= ((lane & segment) | (bounds % kLanes & ~segment));
    results[lane] = values[in_range ? source : lane];
    were_in_range[lane] = static_cast<Word>(in_range);
  }
}

enum Vote { ballot, any_lane, all_lanes };

/// Operands: result, predicate, members.
void vote(Warp& warp, const Instruction& in, Lanes) {
  require_whole_warp(warp.operand(in, 2));
  Word ayes = 0;
  for (int lane = 0; lane < kLanes; ++lane) ayes |= (warp.operand(in, 1)[lane] & 1) << lane;
  const bool is_carried = in.detail == all_lanes ? ayes == kAllLanes : ayes != 0;
  warp.operand(in, 0).fill(in.detail == ballot ? ayes : Word{is_carried});
}

template <bool Transposed>
void load_matrices(Warp& warp, const Instruction& in, Lanes) {
  const char* rows[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    const Word address = warp.operand(in, 4)[lane] + in.offsets[0];
    rows[lane] = reach(warp, lane, Space::shared, address, 16, Access::read);
  }
  for (int i = 0; i < 4; ++i) {
    Register& result = warp.operand(in, i);
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto element = [&](int half) -> Word {
        const auto [row, column] = place_loaded(lane, 2 * i + half, Transposed);
        return reinterpret_cast<const std::uint16_t*>(rows[row])[column];
      };
      result[lane] = element(0) | element(1) << 16;
    }
  }
}

float from_bf16(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

float from_f16(std::uint32_t bits) {
  // As if a subnormal number had a leading 1, which is then taken off.
  const std::uint32_t exponent = bits & 0x7C00;
  const std::uint32_t bias = exponent == 0 ? 113 : exponent == 0x7C00 ? 224 : 112;
  const float size = std::bit_cast<float>(((bits & 0x7FFF) << 13) + (bias << 23)) -
                     std::bit_cast<float>(exponent == 0 ? 113U << 23 : 0);
  return std::copysign(size, from_bf16(bits));
}

float from_s8(std::uint32_t bits) { return static_cast<std::int8_t>(bits); }

/// From the registers that start at operand `first`, which hold `Depth` / 8 elements each.
template <auto Widen, auto Layout, int Depth, int Rows, int Columns>
void gather(Warp& warp, const Instruction& in, int first, double (&matrix)[Rows][Columns]) {
  constexpr int kEach = Depth / 8;
  for (int element = 0; element < Rows * Columns / kLanes; ++element) {
    const Register& packed = warp.operand(in, first + element / kEach);
    double values[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      values[lane] =
          Widen(static_cast<std::uint32_t>(packed[lane]) >> element % kEach * (32 / kEach));
    }
#pragma GCC unroll 32
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto [row, column] = Layout(lane, element, kEach);
      matrix[row][column] = values[lane];
    }
  }
}

/// Tensor cores round their sums toward zero.
Word truncated(double sum) {
  const auto nearest = static_cast<float>(sum);
  return as_word(nearest) - (std::abs(nearest) > std::abs(sum) && std::isfinite(nearest) ? 1 : 0);
}

/// Operands: four of D, four of A, two of B, four of C.
template <auto Widen, int Depth>
void multiply_matrices(Warp& warp, const Instruction& in, Lanes) {
  double a[16][Depth];
  double b[Depth][8];
  gather<Widen, place_in_a, Depth>(warp, in, 4, a);
  gather<Widen, place_in_b, Depth>(warp, in, 8, b);
  double product[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < Depth; ++k) {
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    Word sums[4];
    for (int i = 0; i < 4; ++i) {
      const auto [row, column] = place_in_c(lane, i);
      const Word start = warp.operand(in, 10 + i)[lane];
      sums[i] = Depth == 32 ? start + static_cast<std::int64_t>(product[row][column])
                            : truncated(product[row][column] + as_float(start));
    }
    for (int i = 0; i < 4; ++i) warp.operand(in, i)[lane] = sums[i];
  }
}

int define(Instruction& in, Flow flow, decltype(Instruction::run) run, int operands) {
  in.flow = flow;
  in.run = run;
  return operands;
}

/// Takes one of the modifiers, and leaves its index in `detail`.
bool take_one(Opcode& op, Instruction& in, std::initializer_list<std::string_view> modifiers) {
  const auto* found = std::ranges::find_if(modifiers, [&](auto one) { return op.take(one); });
  in.detail = static_cast<int>(found - modifiers.begin());
  return found != modifiers.end();
}

int decode_exchange(Opcode& op, Instruction& in) {
  if (!op.take("b32") && !op.take("pred")) return -1;
  if (op.is("vote")) {
    return take_one(op, in, {"ballot", "any", "all"}) ? define(in, Flow::warp, vote, 3) : -1;
  }
  if (!op.is("shfl") || !take_one(op, in, {"bfly", "idx"})) return -1;
  return define(in, Flow::warp, in.detail == 0 ? shuffle<true> : shuffle<false>, 6);
}

int decode_matrix_product(Opcode& op, Instruction& in) {
  const auto take = [&](const char* shape, const std::string& sum, const std::string& term) {
    const std::string in_order = ".row.col." + sum + "." + term + "." + term + "." + sum;
    return in.text.find(in_order) != std::string::npos &&
           op.take_all({"aligned", shape, "row", "col", sum, term, term, sum});
  };
  in.flow = Flow::warp;
  if (take("m16n8k16", "f32", "bf16")) in.run = multiply_matrices<from_bf16, 16>;
  if (take("m16n8k16", "f32", "f16")) in.run = multiply_matrices<from_f16, 16>;
  if (take("m16n8k32", "s32", "s8")) in.run = multiply_matrices<from_s8, 32>;
  return in.run != nullptr ? 14 : -1;
}

}  // namespace

int decode_collective(Opcode& op, Instruction& in) {
  if (op.is("ret")) return define(in, Flow::exit, nullptr, 0);
  if (!op.take("sync")) return -1;
  if (op.is("bar") && op.take("warp")) return define(in, Flow::warp, synchronize_warp, 1);
  if (op.is("bar")) return define(in, Flow::block, nullptr, 1);
  if (op.is("ldmatrix") && op.take_all({"aligned", "m8n8", "x4", "shared", "b16"})) {
    return define(in, Flow::warp, op.take("trans") ? load_matrices<true> : load_matrices<false>, 5);
  }
  return op.is("mma") ? decode_matrix_product(op, in) : decode_exchange(op, in);
}

}  // namespace retain::emulator
