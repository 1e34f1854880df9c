#include <cmath>

#include "cuda/device.hpp"

namespace retain::test {
namespace {

class CudaAttention : public DeviceTest, public testing::WithParamInterface<DType> {
 protected:
  testing::AssertionResult agrees(const AttentionProblem& problem,
                                  const std::vector<Index>& pieces = {}) {
    return DeviceTest::agrees(problem, {GetParam(), GetParam()}, pieces);
  }
};

INSTANTIATE_TEST_SUITE_P(, CudaAttention, testing::Values(DType::f32, DType::bf16, DType::f16),
                         [](const auto& info) {
                           return info.param == DType::f32    ? "f32"
                                  : info.param == DType::bf16 ? "bf16"
                                                              : "f16";
                         });

const Shape kSmall = {.heads = 1, .key_dim = 8, .value_dim = 8};

TEST_P(CudaAttention, TakesEveryWidthOfKernel) {
  for (const auto& [key_dim, value_dim] : {std::pair(56, 72), {128, 136}, {256, 8}, {134, 3}}) {
    const AttentionProblem problem(Spec::xpos({1, key_dim, value_dim}), {}, 70);
    EXPECT_TRUE(agrees(problem, {3, 65, 1, 1})) << key_dim << "×" << value_dim;
  }
}

TEST_P(CudaAttention, TakesEveryMaskHoweverTheStreamIsCut) {
  for (const AttentionOptions& options : {AttentionOptions{},
                                          {Mask::window, 1},
                                          {Mask::window, 37},
                                          {Mask::blockwise, 1},
                                          {Mask::blockwise, 24}}) {
    AttentionProblem problem(Spec::xpos(kSmall, 16), options, 130);
    problem.position = (1UL << 62) + 5;
    EXPECT_TRUE(agrees(problem)) << options.block;
    EXPECT_TRUE(agrees(problem, {1, 0, 30, 1, 1, 70})) << options.block;
  }
}

TEST_P(CudaAttention, BlocksStartAgainWhereThePositionWraps) {
  AttentionProblem problem(Spec::xpos(kSmall), {Mask::blockwise, 7}, 70);
  problem.position = ~0UL - 15;
  EXPECT_TRUE(agrees(problem));
  EXPECT_TRUE(agrees(problem, {5, 1}));
}

TEST_P(CudaAttention, TakesAlibiBothLayoutsPartialRotationAndGroupedHeads) {
  for (const PairLayout layout : {PairLayout::interleaved, PairLayout::half}) {
    for (const Index rotary_dim : {0, 6, 16}) {
      Spec spec = Spec::xpos_retention(
          {.heads = 4, .key_dim = 24, .value_dim = 8, .kv_heads = 2, .rotary_dim = rotary_dim}, 8);
      spec.layout = layout;
      for (std::size_t i = 0; i < spec.theta.size(); ++i) spec.theta[i].units *= 1 + i / 12;
      EXPECT_TRUE(agrees({spec, {.alibi_slopes = alibi_slopes(4)}, 30}, {20, 1})) << rotary_dim;
    }
  }
}

TEST_P(CudaAttention, NoDecayIsTooSteep) {
  Spec mixed = Spec::rope(kSmall);
  mixed.log_decay = {0, -INFINITY, -50, -1e300};
  EXPECT_TRUE(agrees({Spec::xpos(kSmall, 1), {}, 150}));
  EXPECT_TRUE(agrees({Spec::xpos(kSmall, 0.3), {}, 150}, {100}));
  EXPECT_TRUE(agrees({mixed, {}, 40}));
  EXPECT_TRUE(agrees({mixed, {}, 40}, {30, 1}));
}

TEST_P(CudaAttention, LargeScoresDoNotOverflow) {
  AttentionProblem problem(Spec::rope(kSmall), {}, 70);
  for (float& query : problem.q) query *= 1e4F;
  std::ranges::fill(problem.v, 1.0F);
  EXPECT_THAT(attend(problem, {GetParam()}), testing::Each(testing::FloatNear(1, 1e-2F)));
}

TEST_P(CudaAttention, DecodesOneQueryAfterAThousandKeys) {
  AttentionProblem problem(Spec::xpos(kSmall), {}, 1001);
  round_inputs(problem, GetParam());
  const Floats output = attend(problem, {GetParam()}, {1000, 1});
  const std::vector<double> truth = problem.true_attention();
  EXPECT_LE(relative_error(std::span(output).last(8), std::span(truth).last(8)),
            tolerance_of(GetParam()));
}

TEST_P(CudaAttention, DecodesWhileMostSegmentsOfTheCacheAreEmpty) {
  EXPECT_TRUE(agrees({Spec::xpos({1, 16, 72}), {Mask::window, 600}, 6}, {1}));
}

TEST_P(CudaAttention, TheFutureCannotTouchThePast) {
  const AttentionProblem original(Spec::rope(kSmall), {}, 72);
  const Floats before = attend(original, {GetParam()});
  for (const Index token : {17, 70}) {
    for (const float poison : {3.0F, NAN}) {
      AttentionProblem changed = original;
      std::fill_n(&changed.k[token * 8], 8, poison);
      std::fill_n(&changed.v[token * 8], 8, poison);
      const Floats after = attend(changed, {GetParam()});
      const Index kept = 8 * (GetParam() != DType::f32 && poison != 3 ? token / 64 * 64 : token);
      EXPECT_TRUE(same_bits(std::span(after).first(kept), std::span(before).first(kept))) << token;
      EXPECT_NE(after[token * 8], before[token * 8]);
    }
  }
}

TEST_P(CudaAttention, AFullCacheRefusesItsOwnStreamOnly) {
  AttentionProblem problem(Spec::xpos(kSmall), {}, 12);
  round_inputs(problem, GetParam());
  const cuda::Attention op(context(), problem.attention);
  cuda::Cache cache(context(), op, {.slots = 2, .capacity = 10, .dtype = GetParam()});
  const DeviceBatch arrays(std::vector<Problem>(2, problem), {GetParam()});
  EXPECT_TRUE(refuses([&] { op.run(context(), cache, arrays.slice(0, 11)); }, "capacity of 10"));

  op.run(context(), cache, arrays.slice(0, 6));
  const auto lengths = on_device({6, 4});
  cuda::Batch rest = arrays.slice(6, 6);
  rest.lengths = as_numbers(lengths);
  op.run(context(), cache, rest);
  EXPECT_TRUE(refuses([&] { cache.position(context(), 0); }, "slot 0 was given more"));
  EXPECT_EQ(cache.position(context(), 1), 10U);
  const Floats outputs = output_of(arrays);
  const std::vector<double> truth = problem.true_attention();
  EXPECT_THAT(Floats(&outputs[48], &outputs[96]), testing::Each(testing::IsNan()));
  EXPECT_LE(relative_error(std::span(outputs).subspan(96, 80), std::span(truth).first(80)),
            tolerance_of(GetParam()));

  cache.reset(context(), 0, 9);
  EXPECT_EQ(cache.position(context(), 0), 9U);
}

TEST_P(CudaAttention, GivesTheSameBitsEveryTimeOnAFullGpu) {
  for (const Shape& shape : {Shape{100, 64, 64}, {60, 128, 128}, {20, 256, 512}}) {
    const AttentionProblem problem(Spec::xpos(or_small(shape)), {Mask::window, 70}, 300);
    EXPECT_TRUE(agrees(problem)) << shape.key_dim;
    EXPECT_TRUE(agrees(problem, {290, 1, 1})) << shape.key_dim;
    EXPECT_TRUE(same_bits(attend(problem, {GetParam()}), attend(problem, {GetParam()})));
  }
}

}  // namespace
}  // namespace retain::test
