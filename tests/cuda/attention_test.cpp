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

using CudaAttentionInFloat32 = DeviceTest;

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

TEST_P(CudaAttention, KeepsTheFirstTokensAtADistanceThatStopsGrowing) {
  Spec spec = Spec::xpos({.heads = 1, .key_dim = 16, .value_dim = 8}, 16);
  spec.layout = PairLayout::half;
  AttentionProblem problem(spec, {Mask::window, 9, {0.05}, 3}, 230);
  problem.position = ~0UL - 100;
  EXPECT_TRUE(agrees(problem));
  EXPECT_TRUE(agrees(problem, {2, 1, 207, 1}));
  EXPECT_TRUE(agrees({spec, {Mask::window, 1, {}, 37}, 60}, {20, 25}));
}

TEST_P(CudaAttention, ACacheMovesToAndFromTheCpuAtAnyToken) {
  Spec spec = Spec::xpos({.heads = 2, .key_dim = 16, .value_dim = 8, .kv_heads = 1}, 16);
  spec.layout = PairLayout::half;
  for (const AttentionOptions& options :
       {AttentionOptions{}, {Mask::window, 7, {}, 2}, {Mask::blockwise, 5}}) {
    AttentionProblem problem(spec, options, 30);
    problem.position = 1003;
    round_inputs(problem, GetParam());
    const cuda::Attention op(context(), problem.attention);
    cuda::Cache slots(context(), op, {.slots = 2, .capacity = 24, .dtype = GetParam()});
    const DeviceBatch arrays(problem, {GetParam()});
    const auto slot = on_device({1});
    Context cpu;
    Cache cache = problem.empty_cache();
    Floats output = problem.blank_output();
    for (const Index first : {1, 16}) {
      slots.upload(context(), cache, 1);
      slots.download(context(), cache, 1);
      problem.attend(cpu, cache, output, first == 1 ? 0 : 9, first == 1 ? 1 : 7);
      slots.upload(context(), cache, 1);
      cuda::Batch batch = arrays.slice(first, 8);
      batch.slots = as_numbers(slot);
      op.run(context(), slots, batch);
      slots.download(context(), cache, 1);
    }
    problem.attend(cpu, cache, output, 24, 6);
    const Floats middle = output_of(arrays);
    for (std::size_t i = 0; i < output.size(); ++i) {
      if (std::isnan(output[i])) output[i] = middle[i];
    }
    EXPECT_LE(relative_error(output, problem.true_attention()), tolerance_of(GetParam()));

    Cache foreign(Attention(spec, {Mask::window, 8}));
    EXPECT_TRUE(refuses([&] { slots.upload(context(), foreign, 1); }, "other options"));
    EXPECT_TRUE(refuses([&] { slots.download(context(), foreign, 1); }, "other options"));
    if (options.mask == Mask::causal) {
      EXPECT_TRUE(refuses([&] { slots.upload(context(), cache, 1); }, "capacity of 24"));
    }
    EXPECT_EQ(slots.position(context(), 1), problem.position + 24);
  }
}

TEST_P(CudaAttention, AStreamHasTheSameBitsInAnyBatch) {
  AttentionProblem problem(Spec::xpos(kSmall), {}, 89);
  round_inputs(problem, GetParam());
  const cuda::Attention op(context(), problem.attention);
  Context cpu;
  Cache start = problem.empty_cache();
  Floats unused = problem.blank_output();
  problem.attend(cpu, start, unused, 0, 80);
  const auto run = [&](const std::vector<std::int32_t>& lengths) {
    const Index streams = std::ssize(lengths);
    cuda::Cache cache(context(), op, {.slots = streams, .capacity = 89, .dtype = GetParam()});
    for (Index slot = 0; slot < streams; ++slot) cache.upload(context(), start, slot);
    const DeviceBatch arrays(std::vector<Problem>(streams, problem), {GetParam()});
    const auto device_lengths = on_device(lengths);
    cuda::Batch batch = arrays.slice(80, std::ranges::max(lengths));
    if (streams > 1) batch.lengths = as_numbers(device_lengths);
    op.run(context(), cache, batch);
    return output_of(arrays);
  };
  // Under the emulator, so many are no longer spread.
  std::vector<std::int32_t> lengths = {1, 3, 9};
  lengths.resize(16);
  const Floats crowd = run(lengths);
  for (Index i = 0; i < 3; ++i) {
    const Floats alone = run({lengths[i]});
    EXPECT_FALSE(std::isnan(alone[Index{80} * 8]));
    EXPECT_TRUE(same_bits(std::span(crowd).subspan(i * alone.size(), alone.size()), alone)) << i;
  }
}

TEST_F(CudaAttentionInFloat32, HasTheSameBitsHoweverItIsCut) {
  const AttentionProblem problem(Spec::xpos(kSmall), {Mask::window, 40, {}, 2}, 250);
  EXPECT_TRUE(same_bits(attend(problem, {}, {1, 30, 1, 200}), attend(problem, {})));
}

TEST_F(CudaAttentionInFloat32, TakesMoreStreamsThanOneLaunchDescribes) {
  constexpr Index kStreams = 1025;
  const AttentionProblem problem(Spec::xpos({1, 2, 1}), {}, 2);
  const cuda::Attention op(context(), problem.attention);
  const DeviceBatch arrays(std::vector<Problem>(kStreams, problem), {});
  std::vector<std::int32_t> lengths(kStreams);
  lengths.front() = lengths.back() = 2;
  const auto device_lengths = on_device(lengths);
  cuda::Batch batch = arrays.slice(0, 2);
  batch.lengths = as_numbers(device_lengths);
  op.run(context(), batch);
  const Floats outputs = output_of(arrays);
  EXPECT_LE(relative_error(std::span(outputs).first(2), problem.true_attention()), kTolerance);
  EXPECT_TRUE(same_bits(std::span(outputs).last(2), std::span(outputs).first(2)));
  EXPECT_THAT(Floats(outputs.begin() + 2, outputs.end() - 2), testing::Each(testing::IsNan()));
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

TEST_P(CudaAttention, AKeyMayTurnPastTheLargestFloat16) {
  AttentionProblem problem(Spec::rope(kSmall), {}, 8);
  std::ranges::fill(problem.k, 60000.0F);
  for (float& query : problem.q) query *= 0x1p-17F;
  EXPECT_TRUE(agrees(problem, {3, 1, 4}));
}

TEST_P(CudaAttention, DecodesOneQueryAfterAThousandKeys) {
  AttentionProblem problem(Spec::xpos(kSmall), {}, 1001);
  round_inputs(problem, GetParam());
  const Floats output = attend(problem, {GetParam()}, {1000, 1});
  const std::vector<double> truth = problem.true_attention();
  EXPECT_LE(relative_error(std::span(output).last(8), std::span(truth).last(8)),
            tolerance_of(GetParam()));
}

TEST_P(CudaAttention, DecodesWhileMostStrandsOfTheCacheAreEmpty) {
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
