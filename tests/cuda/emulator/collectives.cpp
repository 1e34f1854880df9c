// The instructions that a whole warp or block takes part in.
#include <cmath>

#include "cuda/emulator/fragments.hpp"
#include "cuda/emulator/memory.hpp"
#include "cuda/emulator/parser.hpp"
#include "cuda/emulator/races.hpp"

namespace retain::emulator {
namespace {

void require_whole_warp(const Register& members) {
  for (const Word mask : members) {
    if (static_cast<Lanes>(mask) != kAllLanes) {
      throw Fault(cudaErrorNotSupported, "only masks of the whole warp are modelled");
    }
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
  for (Word lane = 0; lane < kLanes; ++lane) {
    const Word named = warp.operand(in, 3)[lane] % kLanes;
    const Word bounds = warp.operand(in, 4)[lane];
    const Word segment = (bounds >> 8) % kLanes;
    const Word source = Butterfly ? lane ^ named : (lane & segment) | (named & ~segment);
    const bool in_range = source <= ((lane & segment) | (bounds % kLanes & ~segment));
    warp.operand(in, 0)[lane] = values[in_range ? source : lane];
    warp.operand(in, 1)[lane] = static_cast<Word>(in_range);
  }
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

template <int Columns, class Layout>
void gather_bf16(Warp& warp, const Instruction& in, int first, const Layout& place,
                 double (&matrix)[16][Columns]) {
  for (int element = 0; element < Columns / 2; ++element) {
    const Register& packed = warp.operand(in, first + element / 2);
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto [row, column] = place(lane, element);
      matrix[row][column] = as_float(packed[lane] >> element % 2 * 16 << 16);
    }
  }
}

/// Tensor cores round their sums toward zero.
Word truncated(double sum) {
  const auto nearest = static_cast<float>(sum);
  return as_word(nearest) - (std::abs(nearest) > std::abs(sum) && std::isfinite(nearest) ? 1 : 0);
}

/// Operands: four of D, four of A, two of B, four of C.
void multiply_matrices(Warp& warp, const Instruction& in, Lanes) {
  double a[16][16];
  double b[16][8];
  gather_bf16(warp, in, 4, place_in_a, a);
  gather_bf16(warp, in, 8, place_in_b, b);
  double product[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    Word sums[4];
    for (int i = 0; i < 4; ++i) {
      const auto [row, column] = place_in_c(lane, i);
      sums[i] = truncated(product[row][column] + as_float(warp.operand(in, 10 + i)[lane]));
    }
    for (int i = 0; i < 4; ++i) warp.operand(in, i)[lane] = sums[i];
  }
}

int define(Instruction& in, Flow flow, decltype(Instruction::run) run, int operands) {
  in.flow = flow;
  in.run = run;
  return operands;
}

}  // namespace

int decode_collective(Opcode& op, Instruction& in) {
  if (op.is("ret")) return define(in, Flow::exit, nullptr, 0);
  if (!op.take("sync")) return -1;
  if (op.is("bar") && op.take("warp")) return define(in, Flow::warp, synchronize_warp, 1);
  if (op.is("bar")) return define(in, Flow::block, nullptr, 1);
  if (op.is("shfl") && op.take_all({"bfly", "b32"})) {
    return define(in, Flow::warp, shuffle<true>, 6);
  }
  if (op.is("shfl") && op.take_all({"idx", "b32"})) {
    return define(in, Flow::warp, shuffle<false>, 6);
  }
  if (op.is("ldmatrix") && op.take_all({"aligned", "m8n8", "x4", "shared", "b16"})) {
    return define(in, Flow::warp, op.take("trans") ? load_matrices<true> : load_matrices<false>, 5);
  }
  if (op.is("mma") && in.text.find(".m16n8k16.row.col.f32.bf16.bf16.f32") != std::string::npos &&
      op.take_all({"aligned", "m16n8k16", "row", "col", "f32", "bf16", "bf16", "f32"})) {
    return define(in, Flow::warp, multiply_matrices, 14);
  }
  return -1;
}

}  // namespace retain::emulator
