// What tests/ops asks of retention on the CPU, in sizes that the emulator gets through.
#include <cmath>

#include "backend/cuda/context.hpp"
#include "cuda/device.hpp"

namespace retain::test {
namespace {

class CudaRetention : public DeviceTest,
                      public testing::WithParamInterface<std::tuple<Form, DType>> {
 protected:
  static Form form() { return std::get<0>(GetParam()); }
  static DType dtype() { return std::get<1>(GetParam()); }
  static bool is_float32() { return dtype() == DType::f32 || form() == Form::recurrent; }
  static double tolerance() { return tolerance_of(dtype()); }

  Outcome run(const Problem& problem, const std::vector<Index>& pieces = {}) {
    return DeviceTest::run(problem, form(), {dtype()}, pieces);
  }
  testing::AssertionResult agrees(const Problem& problem, const std::vector<Index>& pieces = {}) {
    return DeviceTest::agrees(problem, form(), {dtype()}, pieces);
  }
};

INSTANTIATE_TEST_SUITE_P(, CudaRetention,
                         testing::Combine(testing::Values(Form::parallel, Form::chunkwise,
                                                          Form::recurrent),
                                          testing::Values(DType::f32, DType::bf16)),
                         [](const auto& info) {
                           const Form form = std::get<0>(info.param);
                           return std::string(form == Form::parallel    ? "parallel"
                                              : form == Form::chunkwise ? "chunkwise"
                                                                        : "recurrent") +
                                  (std::get<1>(info.param) == DType::f32 ? "_f32" : "_bf16");
                         });

Spec with_decays(const Shape& shape, const std::vector<double>& log_decays) {
  Spec spec = Spec::rope(shape);
  for (std::size_t i = 0; i < spec.log_decay.size(); ++i) {
    spec.log_decay[i] = log_decays[i % log_decays.size()];
  }
  return spec;
}

TEST_P(CudaRetention, TakesEveryPreset) {
  const Shape shape = {.heads = 2, .key_dim = 32, .value_dim = 24};
  for (const Spec& spec :
       {Spec::xpos_retention(shape), Spec::xpos(shape), Spec::retnet(shape), Spec::rope(shape)}) {
    Problem problem(spec, 70);
    problem.randomize_initial_matrix();
    EXPECT_TRUE(agrees(problem));
  }
}

// tools/gpu-check runs the tests of this name first, and again under compute-sanitizer.
TEST_P(CudaRetention, TakesEveryWidthOfKernel) {
  for (const auto& [key_dim, value_dim] : {std::pair(56, 72), {128, 40}, {136, 8}, {262, 3}}) {
    Problem problem(Spec::xpos_retention({1, key_dim, value_dim}), 70);
    problem.randomize_initial_matrix();
    EXPECT_TRUE(agrees(problem)) << key_dim << "×" << value_dim;
  }
}

TEST_P(CudaRetention, TakesTheFastSizesAndThoseThatFillNoTile) {
  for (const auto& [key_dim, value_dim] :
       {std::pair(64, 64), {128, 128}, {256, 512}, {2, 1}, {6, 7}, {14, 17}, {34, 428}}) {
    Problem problem(Spec::xpos_retention({1, key_dim, value_dim}), key_dim < 256 ? 67 : 35);
    problem.randomize_initial_matrix();
    EXPECT_TRUE(agrees(problem, {1, 66})) << key_dim << "×" << value_dim;
  }
}

TEST_P(CudaRetention, TakesBothLayoutsPartialRotationAndGroupedHeads) {
  for (const PairLayout layout : {PairLayout::interleaved, PairLayout::half}) {
    for (const Index rotary_dim : {0, 2, 16, 24}) {
      Spec spec = Spec::xpos_retention(
          {.heads = 4, .key_dim = 24, .value_dim = 8, .kv_heads = 2, .rotary_dim = rotary_dim}, 8);
      spec.layout = layout;
      Problem problem(spec, 20);
      problem.randomize_initial_matrix();
      EXPECT_TRUE(agrees(problem)) << rotary_dim;
    }
  }
}

TEST_P(CudaRetention, TakesEveryTypeInAnyStrides) {
  const auto padded = [](Extents e) {
    return Strides{e.tokens * (e.channels + 3) + 5, e.channels + 3, 1};
  };
  const auto channels_first = [](Extents e) { return Strides{1, e.heads, e.heads * e.tokens}; };
  const auto backwards = [](Extents e) {
    return Strides{-2 * e.tokens * e.channels, -2 * e.channels, 1};
  };
  const Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 16, .value_dim = 8}), 21);
  const DType in = dtype() == DType::f32 ? DType::f32 : DType::f16;
  for (const Arrangement arrange : {+Strides::tokens_first, +padded, +channels_first, +backwards}) {
    for (const DType out : {DType::f32, DType::bf16, DType::f16}) {
      EXPECT_TRUE(DeviceTest::agrees(problem, form(), {in, out, arrange}));
    }
  }
}

TEST_P(CudaRetention, GivesTheGeometricSumAtEveryScale) {
  constexpr double kDecay = 0.98;
  Problem problem(with_decays({1, 8, 8, {}, 0}, {std::log(kDecay)}), 150);
  for (const float size : {1.0F, 0x1p-13F, 0x1p10F}) {
    for (Floats* input : {&problem.q, &problem.k, &problem.v}) std::ranges::fill(*input, size);
    std::vector<double> sums(problem.v.size());
    for (Index i = 0; i < std::ssize(sums); ++i) {
      const Index terms = i / 8 + 1;
      sums[i] = std::sqrt(8) * std::pow(size, 3) * (1 - std::pow(kDecay, terms)) / (1 - kDecay);
    }
    EXPECT_LE(peak_error(run(problem).output, sums), tolerance()) << size;
  }
}

TEST_P(CudaRetention, NoDecayIsTooSteep) {
  const Shape shape = {.heads = 1, .key_dim = 8, .value_dim = 8};
  for (const Spec& spec : {with_decays(shape, {std::log(0.4)}), Spec::xpos_retention(shape, 1),
                           with_decays(shape, {-1.31, -0.1}), with_decays(shape, {-1.32, -0.1}),
                           with_decays(shape, {-41, -5}), with_decays(shape, {-50}),
                           with_decays(shape, {0, -INFINITY, -1e-300, -1e300})}) {
    Problem problem(spec, 80);
    problem.randomize_initial_matrix();
    EXPECT_TRUE(agrees(problem)) << spec.log_decay[0];
  }
}

TEST_P(CudaRetention, QuietInputAfterLoudKeepsItsOwnPrecision) {
  for (const double log_decay : {-1.3, -50.0}) {
    // Of one sign and unrotated: one score dominates ten tokens here, and must not cancel.
    Problem problem(with_decays({1, 8, 8, {}, 0}, {log_decay}), 130);
    for (Floats* input : {&problem.q, &problem.k, &problem.v}) {
      for (Index i = 0; i < std::ssize(*input); ++i) {
        (*input)[i] = std::abs((*input)[i]) * (i / 8 < 70 ? 1e6F : 1e-6F);
      }
    }
    round_inputs(problem, dtype());
    const std::vector<double> truth = problem.truth().output;
    const Floats output = run(problem).output;
    for (Index first = 0; first < std::ssize(truth); first += 80) {
      EXPECT_LE(
          relative_error(std::span(output).subspan(first, 80), std::span(truth).subspan(first, 80)),
          tolerance())
          << "token " << first / 8 << " at " << log_decay;
    }
  }
}

TEST_P(CudaRetention, OnlyOffsetsMatterAtAnyPosition) {
  Problem problem(Spec::xpos_retention({.heads = 1, .key_dim = 32, .value_dim = 8}), 70);
  for (const std::uint64_t position :
       {4533UL, 36261UL, 290086UL, 1UL << 24, 1UL << 31, 1UL << 62, ~0UL - 50}) {
    problem.position = position;
    EXPECT_TRUE(agrees(problem)) << position;
  }
}

TEST_P(CudaRetention, ADecayBelowFloat32PrecisionStillActs) {
  // The rounded factor of two tokens is 1, which ends 5e-5 away. The keys are small enough for
  // 16-bit operands not to count, and keep the rounding of the matrix from going one way.
  Problem problem(with_decays({1, 8, 8}, {-1.4e-8}), 3600);
  problem.randomize_initial_matrix();
  for (float& key : problem.k) key *= 1e-6F;
  round_inputs(problem, dtype());
  EXPECT_LE(relative_error(run(problem, {2}).matrix, problem.truth().matrix), kTolerance);
}

TEST_P(CudaRetention, TheStateDoesNotStallOnInputOfOneSign) {
  constexpr double kDecay = 1 - 0x1p-12;
  Problem problem(with_decays({1, 8, 8, {}, 0}, {std::log(kDecay)}), 200);
  for (Floats* input : {&problem.q, &problem.k, &problem.v}) std::ranges::fill(*input, 1.0F);
  problem.initial_matrix.assign(64, 2048);  // Where a 16-bit state would stand still.
  const double growth = 2048 * (1 - std::pow(kDecay, 200));
  for (const float entry : run(problem, {10}).matrix) {
    EXPECT_NEAR(entry - 2048, growth, growth * kHalfTolerance);
  }
}

TEST_P(CudaRetention, SilenceLeavesNoSubnormal) {
  Problem problem(with_decays({.heads = 1, .key_dim = 8, .value_dim = 8}, {-0.9, -0.95, -1}), 100);
  problem.randomize_initial_matrix();
  std::ranges::fill(problem.k, 0.0F);
  const Outcome outcome = run(problem, {5});
  const auto is_subnormal = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL; };
  EXPECT_FALSE(std::ranges::any_of(outcome.output, is_subnormal));
  EXPECT_THAT(outcome.matrix, testing::Each(testing::FloatNear(0, 1e-30F)));
}

TEST_P(CudaRetention, TheFutureCannotTouchThePast) {
  const Problem original(Spec::rope({.heads = 1, .key_dim = 8, .value_dim = 8}), 72);
  const Floats before = run(original).output;
  for (const Index token : {1, 17, 63, 64, 71}) {
    for (const float poison : {3.0F, NAN, INFINITY}) {
      Problem changed = original;
      for (Floats* input : {&changed.q, &changed.k, &changed.v}) {
        std::fill_n(&(*input)[token * 8], 8, poison);
      }
      const Floats after = run(changed).output;
      const bool reaches_back = !is_float32() && poison != 3;
      const Index kept = 8 * (reaches_back ? token / 64 * 64 : token);
      ASSERT_TRUE(same_bits(std::span(after).first(kept), std::span(before).first(kept))) << token;
      ASSERT_NE(after[token * 8], before[token * 8]);
    }
  }
}

TEST_P(CudaRetention, ResumesAtEverySplit) {
  Problem problem(Spec::xpos_retention({.heads = 1, .key_dim = 8, .value_dim = 8}, 16), 130);
  problem.position = 7;
  problem.randomize_initial_matrix();
  round_inputs(problem, dtype());
  const reference::Result truth = problem.truth();
  const Outcome whole = run(problem);
  for (Index split = 0; split <= 130; ++split) {
    const Outcome outcome = run(problem, {0, split, 0, 130});
    ASSERT_TRUE(is_close(outcome, truth, tolerance())) << split;
    if (form() == Form::parallel || !is_float32()) continue;
    ASSERT_TRUE(same_bits(outcome.output, whole.output)) << split;
    ASSERT_TRUE(same_bits(outcome.matrix, whole.matrix)) << split;
  }
}

TEST_P(CudaRetention, MovesToAndFromTheCpuInMidStream) {
  Spec spec = Spec::xpos_retention({.heads = 2, .key_dim = 24, .value_dim = 40, .rotary_dim = 16});
  spec.layout = PairLayout::half;
  expect_moves_to_and_from_the_cpu(spec, form(), dtype());
}

TEST_P(CudaRetention, EachStreamOfABatchHasItsOwnLengthPositionAndSlot) {
  const Spec spec = Spec::xpos_retention({.heads = 1, .key_dim = 8, .value_dim = 8});
  expect_streams_apart(spec, {0, 1, 25, 253, 253}, form(), dtype(), tolerance());
  if (is_float32() || form() == Form::parallel) return;
  // The last is cut into segments, and the others are not. The scratch holds those of two streams.
  cuda::detail::ContextData::of(context()).scratch_floats = Index{2} * 2 * 8 * gpu::kPanel;
  expect_streams_apart(spec, {1, 100, gpu::kLeastSegment + 70}, form(), dtype(), tolerance());
}

TEST_P(CudaRetention, TakesOneLongStream) {
  Problem problem(with_decays({.heads = 1, .key_dim = 40, .value_dim = 8}, {0, -2e-3, -0.02, -3}),
                  cuda::is_emulated() ? 1100 : 4096);
  problem.position = 5;
  problem.randomize_initial_matrix();
  EXPECT_TRUE(agrees(problem));
}

// Several blocks to a multiprocessor and more than one wave: what the emulator cannot see.
TEST_P(CudaRetention, GivesTheSameBitsEveryTimeOnAFullGpu) {
  for (const Shape& shape : {Shape{300, 64, 64}, {140, 128, 128}, {2, 256, 512}}) {
    Problem problem(Spec::xpos_retention(or_small(shape)), shape.heads > 2 ? 130 : 1100);
    round_inputs(problem, dtype());
    const Outcome first = run(problem);
    EXPECT_TRUE(is_close(first, problem.truth(), tolerance())) << shape.key_dim;
    EXPECT_TRUE(same_bits(run(problem).output, first.output)) << shape.key_dim;
  }
}

}  // namespace
}  // namespace retain::test
