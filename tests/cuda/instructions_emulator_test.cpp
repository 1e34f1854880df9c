// The emulator's instructions against the PTX manual, each kind with a fault planted in its use.
#include "cuda/device_rows.hpp"
#include "cuda/emulator/emulator.hpp"
#include "cuda/emulator/fragments.hpp"
#include "cuda/emulator/parser.hpp"

namespace retain::test {
namespace {

using emulator::kLanes;
using emulator::Word;
using testing::HasSubstr;

constexpr int kRegisters = 10;
/// Each lane's %r0 to %r9.
using Registers = std::array<std::array<Word, kRegisters>, kLanes>;

/// Runs `body` in one warp, with 8 bytes of shared memory that have every bit set.
Registers run_ptx(const std::string& body, const Registers& registers = {}) {
  std::string loads;
  std::string stores;
  for (int i = 0; i < kRegisters; ++i) {
    const std::string place = "[%at+" + std::to_string(8 * i) + "]";
    loads += "ld.global.u64 %r" + std::to_string(i) + ", " + place + ";";
    stores += "st.global.u64 " + place + ", %r" + std::to_string(i) + ";";
  }
  const emulator::Program program = emulator::parse(
      ".entry test(.param .u64 all) { .reg .b64 %r<10>, %at; .reg .pred %p;"
      "ld.param.u64 %at, [all]; mad.wide.u32 %at, %tid.x, 80, %at;" +
          loads + body + ";" + stores + "ret; }",
      "test");
  const auto buffer = cuda::detail::Buffer::of(registers);
  const auto address = std::bit_cast<std::array<char, 8>>(buffer.as<char>());
  std::vector<emulator::Warp> warps;
  emulator::run_grid(program, {1, kLanes, 8, {address.begin(), address.end()}}, warps);
  Registers after;
  buffer.download(0, after);
  return after;
}

/// %r0 of a lane, as 32 bits.
std::uint32_t result_of(const std::string& body, int lane = 0) { return run_ptx(body)[lane][0]; }

std::string fault_in(const std::string& body) {
  try {
    run_ptx(body);
  } catch (const emulator::Fault& fault) {
    return fault.what();
  }
  return "none";
}

TEST(EmulatedInstructions, ComputeWhatTheManualSays) {
  constexpr std::pair<const char*, std::uint32_t> kCases[] = {
      {"bfe.s32 %r0, 0x00F0, 4, 4", 0xFFFFFFFF},
      {"bfe.u32 %r0, 0x01F0, 4, 4", 15},
      {"clz.b64 %r0, 1", 63},
      {"clz.b32 %r0, 0x100000000", 32},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
      {"shf.r.wrap.b32 %r0, 2, 1, 1", 0x80000001},
      {"prmt.b32 %r0, 0x33221100, 0x77665584, 0xC741", 0xFF778411},
      {"mul.hi.u64 %r0, -1, 5", 4},
      {"mul.hi.s64 %r0, -1, 5", 0xFFFFFFFF},
      {"min.u64 %r0, -1, 5", 5},
      {"max.s32 %r0, 0xFFFFFFFF, 5", 5},
      {"mov.b32 %r0, {0x101, 2, 3, 4}", 0x04030201},
      {"mov.b32 {%r1, %r2, %r0, %r3}, 0x00030201", 3},
      {"setp.num.f32 %r0, 0f7FC00000, 0f00000000", 0},
      {"setp.ltu.f32 %r0, 0f7FC00000, 0f00000000", 1},
      // 1 + 1.5·2⁻²⁴, and its negative
      {"add.rn.f32 %r0, 0f3F800000, 0f33C00000", 0x3F800001},
      {"add.rz.f32 %r0, 0f3F800000, 0f33C00000", 0x3F800000},
      {"fma.rm.f32 %r0, 0fBF800000, 0f3F800000, 0fB3000000", 0xBF800001},
      {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
      {"mul.ftz.f32 %r0, 0f80800000, 0f3F000000", 0x80000000},
      {"sqrt.rn.f32 %r0, 0f40000000", 0x3FB504F3},
      {"copysign.f32 %r0, 0fBF800000, 0f40000000", 0xC0000000},
      {"cvt.rni.s32.f32 %r0, 0f40200000", 2},
      {"cvt.rzi.s32.f32 %r0, 0fC0600000", 0xFFFFFFFD},
      {"cvt.rzi.s32.f32 %r0, 0f7F800000", 0x7FFFFFFF},
      {"cvt.rzi.u64.f32 %r0, 0fC0600000", 0},
      {"cvt.rzi.u64.f32 %r0, 0f5F000001; shr.u64 %r0, %r0, 32", 0x80000100},
      {"cvt.rn.f32.u64 %r0, -1", 0x5F800000}};
  for (const auto& [body, result] : kCases) EXPECT_EQ(result_of(body), result) << body;
}

TEST(EmulatedInstructions, CatchAKernelThatTrustsAnApproximation) {
  const std::uint32_t third = result_of("div.rn.f32 %r0, 0f3F800000, 0f40400000");
  for (const char* body :
       {"div.approx.f32 %r0, 0f3F800000, 0f40400000", "rcp.approx.f32 %r0, 0f40400000"}) {
    EXPECT_THAT(third - result_of(body), testing::AllOf(testing::Gt(0), testing::Lt(4)));
  }
  // It multiplies by a reciprocal, which is flushed.
  EXPECT_EQ(result_of("div.approx.ftz.f32 %r0, 0f7F000000, 0f7F000000"), 0);
}

TEST(EmulatedInstructions, CatchAVoteThatNotEveryLaneComesTo) {
  const std::string few = "setp.lt.u32 %p, %tid.x, 5;";
  EXPECT_EQ(result_of(few + "vote.sync.ballot.b32 %r0, %p, -1", 9), 31);
  EXPECT_EQ(result_of(few + "vote.sync.any.pred %r0, %p, -1", 9), 1);
  EXPECT_EQ(result_of(few + "vote.sync.all.pred %r0, %p, -1"), 0);
  EXPECT_THAT(fault_in(few + "@%p vote.sync.any.pred %r0, %p, -1"), HasSubstr("divergent"));
  EXPECT_THAT(fault_in(few + "vote.sync.any.pred %r0, %p, 31"), HasSubstr("whole warp"));
}

TEST(EmulatedInstructions, CatchAnAtomicSumThatStraysOrHasNoFixedOrder) {
  EXPECT_EQ(result_of("atom.shared.add.u32 %r1, [4], 2; bar.warp.sync -1; ld.shared.u32 %r0, [4]"),
            63);
  EXPECT_THAT(fault_in("atom.shared.add.u32 %r0, [8], 1"), HasSubstr("out of bounds"));
  EXPECT_THAT(fault_in("atom.shared.add.u32 %r0, [2], 1"), HasSubstr("misaligned"));
  EXPECT_THAT(fault_in("atom.shared.add.f32 %r0, [0], 0f3F800000"), HasSubstr("does not model"));
}

TEST(EmulatedInstructions, CatchOneLaneThatStraysInALoadWithAHint) {
  const std::string last = "setp.eq.u32 %p, %tid.x, 31; @%p add.s64 %at, %at, ";
  const std::string load = "; ld.global.L1::no_allocate.v4.u32 {%r0, %r1, %r2, %r3}, [%at]; ret";
  EXPECT_EQ(fault_in(last + "64" + load), "none");
  EXPECT_THAT(fault_in(last + "80" + load), HasSubstr("out of bounds"));
  EXPECT_THAT(fault_in(last + "8" + load), HasSubstr("misaligned"));
}

/// Runs an mma whose operands have `each` elements in a register. Returns how many of its 128
/// results are not those of the plain product.
int wrong_results(int each, const std::string& opcode, const std::string& b_operand,
                  const std::string& before = "") {
  const auto a = [](int row, int k) { return (row * 37 + k * 11) % 256 - 128; };
  const auto b = [](int k, int column) { return (k * 29 + column * 53) % 255 - 127; };
  // In float16, the smaller of A's are subnormal.
  const auto bits = [&](int value, float scale) -> Word {
    return each == 4 ? value & 0xFF : Float16(static_cast<float>(value) * scale).bits;
  };
  Registers registers = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4 * each; ++i) {
      const int shift = i % each * 32 / each;
      const emulator::Place in_a = emulator::place_in_a(lane, i, each);
      const emulator::Place in_b = emulator::place_in_b(lane, i, each);
      registers[lane][4 + i / each] |= bits(a(in_a.row, in_a.column), 0x1p-20F) << shift;
      if (i < 2 * each) registers[lane][8 + i / each] |= bits(b(in_b.row, in_b.column), 1) << shift;
    }
  }
  registers = run_ptx(before + "mma.sync.aligned." + opcode +
                          " {%r0, %r1, %r2, %r3}, {%r4, %r5, %r6, %r7}, " + b_operand +
                          ", {%r0, %r1, %r2, %r3}",
                      registers);
  int wrong = 0;
  for (int i = 0; i < 4 * kLanes; ++i) {
    const auto [row, column] = emulator::place_in_c(i / 4, i % 4);
    int sum = 0;
    for (int k = 0; k < 8 * each; ++k) sum += a(row, k) * b(k, column);
    const Word result = registers[i / 4][i % 4];
    const double value = each == 4 ? static_cast<int>(result) : emulator::as_float(result) * 0x1p20;
    wrong += value == sum ? 0 : 1;
  }
  return wrong;
}

TEST(EmulatedInstructions, CatchAWrongOperandOfEachMatrixProduct) {
  const std::string f16 = "m16n8k16.row.col.f32.f16.f16.f32";
  const std::string s8 = "m16n8k32.row.col.s32.s8.s8.s32";
  for (const auto& [each, opcode] : {std::pair(2, f16), {4, s8}}) {
    EXPECT_EQ(wrong_results(each, opcode, "{%r8, %r9}"), 0);
    EXPECT_GT(wrong_results(each, opcode, "{%r9, %r8}"), 120);
    EXPECT_THROW(wrong_results(each, opcode, "{%r8, %r9}", "setp.lt.u32 %p, %tid.x, 16; @%p "),
                 emulator::Fault);
  }
  EXPECT_GT(wrong_results(2, "m16n8k16.row.col.f32.bf16.bf16.f32", "{%r8, %r9}"), 120);
  // 10⁵ is out of float16's range.
  EXPECT_EQ(wrong_results(2, f16, "{%r8, %r9}", "cvt.rn.f16x2.f32 %r8, 0f47C35000, 0;"), 128);
  EXPECT_THROW(wrong_results(4, "m16n8k32.row.col.s32.u8.s8.s32", "{%r8, %r9}"), emulator::Fault);
}

using EmulatedRows = RowsTest;

TEST_F(EmulatedRows, AnOperationJoinsTheLaunchBeforeIt) {
  const std::vector<BFloat16> values(std::size_t{32} * 32, BFloat16(0.25F));
  const detail::Linear linear = {{values.data(), DType::bf16, 32, 32}};
  const detail::Norm norm = {detail::NormKind::layer};
  const Floats bias = normal(32, 2);
  parameters.add(linear.weights);
  parameters.add(bias);
  const TwinRows x(1, 32);
  const TwinRows y(1, 32);
  const TwinRows z(1, 32);
  const std::array<detail::Projected, 2> both = {{{&linear, y.device}, {&linear, z.device}}};
  std::vector<std::string> launches;
  emulator::controls() = {.lanes_apart = true, .launches = &launches};
  project(step(), parameters, x.device, both);
  activate(step(), Activation::relu, y.device);
  activate(step(), Activation::tanh, z.device);
  normalize(step(), parameters, x.device, norm, x.device);
  apply_gate(step(), Activation::silu, z.device, x.device);
  project_gated(step(), parameters, x.device, Activation::silu, both[0], both[1]);
  scale(step(), 1, x.device);
  add_projection(step(), parameters, z.device, linear.weights, x.device);
  add_bias(step(), parameters, bias, x.device);
  step().run();
  emulator::controls() = {};
  EXPECT_THAT(launches, testing::ElementsAre(HasSubstr("multiply"), HasSubstr("normalize"),
                                             HasSubstr("multiply"), HasSubstr("multiply")));

  const std::array<detail::Projected, 2> on_host = {{{&linear, y.host}, {&linear, z.host}}};
  detail::project(workers(), x.host, on_host);
  detail::activate(workers(), Activation::tanh, z.host);
  detail::normalize(workers(), x.host, norm, x.host);
  detail::apply_gate(workers(), Activation::silu, z.host, x.host);
  detail::project_gated(workers(), x.host, Activation::silu, on_host[0], on_host[1]);
  detail::add_projection(workers(), z.host, linear.weights, x.host);
  detail::add_bias(workers(), bias, x.host);
  EXPECT_TRUE(twins_agree(x));
}

}  // namespace
}  // namespace retain::test
