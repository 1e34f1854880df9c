// Gates, the delta rule and shared q and k, in sizes that the emulator gets through.
#include <cmath>

#include "base/names.hpp"
#include "cuda/device.hpp"

namespace retain::test {
namespace {

using testing::Each;
using testing::IsNan;

class CudaGated : public DeviceTest, public testing::WithParamInterface<Form> {
 protected:
  static Form form() { return GetParam(); }

  Outcome run(const Problem& problem, const std::vector<Index>& pieces = {}) {
    return DeviceTest::run(problem, form(), {}, pieces);
  }
  /// From a matrix that is not empty.
  testing::AssertionResult agrees(Problem problem, const std::vector<Index>& pieces = {}) {
    problem.randomize_initial_matrix();
    return DeviceTest::agrees(problem, form(), {}, pieces);
  }
};

INSTANTIATE_TEST_SUITE_P(, CudaGated,
                         testing::Values(Form::parallel, Form::chunkwise, Form::recurrent),
                         [](const auto& info) { return std::string(detail::name_of(info.param)); });

constexpr Shape kOneHead = {.heads = 1, .key_dim = 8, .value_dim = 8};

/// With θ, γ and ζ too.
Spec with_tables(const Shape& shape, Gate gate = Gate::channel, bool delta_rule = true) {
  Spec spec = Spec::xpos_retention(shape, 16);
  spec.gate = gate;
  spec.delta_rule = delta_rule;
  return spec;
}

TEST_P(CudaGated, TakesEveryCombination) {
  for (const Gate gate : {Gate::none, Gate::head, Gate::channel}) {
    for (const bool delta_rule : {false, true}) {
      for (const Shape& shape : {Shape{4, 12, 5, 2, 8}, {4, 12, 5, {}, 8, 2}}) {
        Spec spec = with_tables(shape, gate, delta_rule);
        spec.layout =
            delta_rule == shape.qk_heads.has_value() ? PairLayout::half : PairLayout::interleaved;
        Problem problem(spec, 35);
        problem.position = ~0UL - 20;
        EXPECT_TRUE(agrees(problem)) << detail::name_of(gate) << ", delta rule " << delta_rule
                                     << ", heads of q " << shape.query_heads();
      }
    }
  }
}

// tools/gpu-check runs the tests of this name first, and again under compute-sanitizer.
TEST_P(CudaGated, TakesEveryWidthOfKernel) {
  for (const auto& [key_dim, value_dim] : {std::pair(2, 1), {128, 64}, {34, 71}, {262, 3}}) {
    EXPECT_TRUE(agrees(Problem(with_tables({1, key_dim, value_dim}), 35)))
        << key_dim << "×" << value_dim;
  }
  EXPECT_TRUE(agrees(Problem(with_tables({1, 130, 17}, Gate::head, false), 19)));
}

TEST_P(CudaGated, HeadsOfAGroupAreNeighbours) {
  const Shape shape = {.heads = 12, .key_dim = 4, .value_dim = 4, .qk_heads = 3};
  Problem problem(Spec::gated(shape, Gate::head), 3);
  for (Index i = 0; i < std::ssize(problem.q); ++i) {
    const Index group = i / 12;
    problem.q[i] = problem.k[i] = static_cast<float>(group + 1);
  }
  std::ranges::fill(problem.v, 1.0F);
  const Floats output = run(problem).output;
  for (Index head = 0; head < 12; ++head) {
    const Index group = head / 4;
    EXPECT_EQ(output[head * 12], 2 * (group + 1) * (group + 1)) << head;
  }
}

TEST_P(CudaGated, SixteenBitInputInAnyStridesGetsFloat32Accuracy) {
  const auto channels_first = [](Extents e) { return Strides{1, e.heads, e.heads * e.tokens}; };
  const auto backwards = [](Extents e) {
    return Strides{-2 * e.tokens * e.channels, -2 * e.channels, 1};
  };
  for (const Gate gate : {Gate::head, Gate::channel}) {
    const Problem problem(with_tables({2, 8, 8}, gate), 18);
    for (const Storage& storage : {Storage{DType::bf16, DType::f32, channels_first},
                                   {DType::f16, DType::f32, backwards},
                                   {DType::f32, DType::bf16, Strides::tokens_first}}) {
      EXPECT_TRUE(DeviceTest::agrees(problem, form(), storage));
    }
  }
}

TEST_P(CudaGated, OneSteepGateDoesNotSpoilTheGentleOnesAfterIt) {
  for (const Gate gate : {Gate::head, Gate::channel}) {
    for (const float steep : {-1e4F, -3e38F, -INFINITY}) {
      Problem problem(Spec::gated(kOneHead, gate, gate == Gate::head), 50);
      const Index width = problem.op.spec().gate_dim();
      std::ranges::fill(problem.g, -1e-3F);
      for (const Index token : {2, 3, 31, 32}) {
        std::fill_n(&problem.g[token * width], (width + 1) / 2, steep);
      }
      EXPECT_TRUE(agrees(problem)) << steep;
    }
  }
}

TEST_P(CudaGated, TakesBothEndsOfEachRange) {
  for (const auto& [g, beta] : {std::pair(0.0F, 2.0F), {-0.0F, -0.0F}, {-INFINITY, 1}, {-50, 2}}) {
    Problem problem(Spec::gated(kOneHead, Gate::head, true), 140);
    std::ranges::fill(problem.g, g);
    std::ranges::fill(problem.beta, beta);
    EXPECT_TRUE(agrees(problem)) << g << ", " << beta;
  }
}

TEST_P(CudaGated, QuietInputAfterLoudKeepsItsOwnPrecision) {
  Problem problem(Spec::gated(kOneHead, Gate::head), 40);
  problem.g[21] = -30;
  for (Index i = 0; i < std::ssize(problem.v); ++i) problem.v[i] *= i / 8 < 21 ? 1e6F : 1e-6F;
  const std::vector<double> truth = problem.truth().output;
  const Floats output = run(problem).output;
  constexpr Index kLoud = Index{21} * 8;
  EXPECT_LE(relative_error(std::span(output).subspan(kLoud), std::span(truth).subspan(kLoud)),
            kTolerance);
}

TEST_P(CudaGated, AGateBelowFloat32PrecisionStillActs) {
  // As the test of such a table: the rounded factor of two tokens is 1, which ends 2e-5 away.
  Problem problem(Spec::gated({1, 2, 8}, Gate::head), 1500);
  std::ranges::fill(problem.g, -1.4e-8F);
  for (float& key : problem.k) key *= 1e-6F;
  EXPECT_TRUE(agrees(problem, {2}));
}

TEST_P(CudaGated, ReflectionsThatHardlyDecayDoNotDrift) {
  Problem problem(Spec::gated(kOneHead, Gate::head, true), 800);
  std::ranges::fill(problem.g, -1e-5F);
  std::ranges::fill(problem.beta, 2.0F);
  EXPECT_TRUE(agrees(problem));
}

TEST_P(CudaGated, TheFutureCannotTouchThePast) {
  const Problem original(with_tables(kOneHead), 34);
  const Floats before = run(original).output;
  for (const Index token : {1, 15, 16, 25}) {
    for (const float poison : {NAN, INFINITY}) {
      Problem changed = original;
      for (Floats* input : {&changed.q, &changed.k, &changed.v}) {
        std::fill_n(&(*input)[token * 8], 8, poison);
      }
      std::fill_n(&changed.g[token * 8], 8, -INFINITY);
      changed.beta[token] = 2;
      const Floats after = run(changed).output;
      ASSERT_TRUE(same_bits(std::span(after).first(token * 8), std::span(before).first(token * 8)))
          << token;
      ASSERT_NE(after[token * 8], before[token * 8]);
    }
  }
}

TEST_P(CudaGated, ResumesAnywhere) {
  Problem problem(with_tables(kOneHead), 150);
  for (float& g : problem.g) g /= 16;  // So that the first tokens still count at the end.
  for (const std::vector<Index>& pieces :
       {std::vector<Index>{150}, {0, 1, 15, 16, 17, 0, 33}, {129}}) {
    EXPECT_TRUE(agrees(problem, pieces)) << pieces.back();
  }
  if (form() == Form::parallel) return;
  EXPECT_TRUE(same_bits(run(problem, {7}).output, run(problem).output));
}

TEST_P(CudaGated, EachStreamOfABatchHasItsOwnLengthPositionAndSlot) {
  expect_streams_apart(with_tables(kOneHead), {0, 7, 25, 35, 35}, form(), DType::bf16, kTolerance);
}

TEST_P(CudaGated, MovesToAndFromTheCpuInMidStream) {
  Spec spec =
      with_tables({.heads = 2, .key_dim = 12, .value_dim = 40, .rotary_dim = 8, .qk_heads = 1});
  spec.layout = PairLayout::half;
  expect_moves_to_and_from_the_cpu(spec, form(), DType::f32);
}

TEST_P(CudaGated, ABadGateStopsItsOwnStreamUntilThatIsReported) {
  struct Flaw {
    Floats Problem::*input;
    float value;
    const char* cause;
  };
  const Problem sound(with_tables({2, 8, 8}), 4);
  const cuda::Retention op(context(), sound.op);
  const Outcome expected = run(sound, {2});
  for (const Flaw& flaw : {Flaw{&Problem::g, 1e-40F, "given a g "},
                           {&Problem::g, -NAN, "given a g "},
                           {&Problem::beta, -1e-40F, "given a beta "},
                           {&Problem::beta, std::nextafter(2.0F, 3.0F), "given a beta "},
                           {&Problem::beta, NAN, "given a beta "}}) {
    std::vector<Problem> problems(2, sound);
    (problems[1].*flaw.input).back() = flaw.value;
    const DeviceBatch flawed(problems, {});
    const DeviceBatch mended(std::vector(2, sound), {});
    cuda::State state(context(), op, {.slots = 2});
    op.run(context(), state, mended.slice(0, 2), form());
    op.run(context(), state, flawed.slice(2, 2), form());
    EXPECT_TRUE(same_bits(matrix_of(sound, state, 0), expected.matrix));

    op.run(context(), state, mended.slice(0, 2), form());  // Sound, but it would leave a gap.
    const Floats outputs = output_of(mended);
    EXPECT_THAT(Floats(outputs.begin() + 64, outputs.end()), Each(IsNan()));
    EXPECT_TRUE(refuses([&] { matrix_of(sound, state, 1); }, flaw.cause)) << flaw.value;
    EXPECT_EQ(state.position(context(), 1), 2U);
    op.run(context(), state, mended.slice(2, 2), form());
    EXPECT_TRUE(same_bits(matrix_of(sound, state, 1), expected.matrix));
  }
}

TEST_P(CudaGated, WithNoStateTheContextReportsABadGate) {
  Problem problem(with_tables(kOneHead), 130);
  problem.g.back() = 1;
  problem.beta.back() = 3;
  const cuda::Retention op(context(), problem.op);
  const DeviceBatch arrays(problem, {});
  const auto length = on_device({3});
  cuda::Batch batch = arrays.slice(0, 130);
  batch.lengths = as_numbers(length);  // Padding may hold anything.
  op.run(context(), batch, form());
  EXPECT_FALSE(std::isnan(output_of(arrays)[0]));
  op.run(context(), arrays.slice(0, 130), form());
  EXPECT_TRUE(refuses([&] { context().synchronize(); }, "a g that is positive or NaN and a beta"));
  EXPECT_THAT(output_of(arrays), Each(IsNan()));
}

/// A gate for each head, no tables and tidy bfloat16 rows.
class CudaGatedOnTensorCores : public DeviceTest {
 protected:
  testing::AssertionResult agrees(Problem problem, const std::vector<Index>& pieces = {},
                                  DType dtype = DType::bf16) {
    problem.randomize_initial_matrix();
    round_inputs(problem, dtype);
    return is_close(run(problem, Form::chunkwise, {dtype}, pieces), problem.truth(),
                    dtype == DType::bf16 ? kSplitTolerance : kTolerance);
  }
};

TEST_F(CudaGatedOnTensorCores, TakesEveryWidthOfKernel) {
  for (const Shape& shape : {Shape{1, 128, 136}, {2, 8, 8, 1}, {2, 40, 24, {}, {}, 1}}) {
    for (const bool delta_rule : {false, true}) {
      Problem problem(Spec::gated(shape, Gate::head, delta_rule), 75);
      for (float& g : problem.g) g /= 16;  // So that the first tokens still count at the end.
      EXPECT_TRUE(agrees(problem, {1, 1, 71})) << shape.key_dim << ", " << delta_rule;
    }
  }
  EXPECT_TRUE(agrees(Problem(Spec::gated({1, 24, 8}, Gate::head, true), 140), {}, DType::f16));
  EXPECT_TRUE(agrees(Problem(Spec::gated(kOneHead, Gate::none, true), 70)));
}

TEST_F(CudaGatedOnTensorCores, NoGateIsTooSteep) {
  for (const float steep : {-1e4F, -3e38F, -INFINITY}) {
    Problem problem(Spec::gated(kOneHead, Gate::head, true), 100);
    std::ranges::fill(problem.g, -1e-3F);
    for (const Index token : {2, 3, 31, 32, 64}) problem.g[token] = steep;
    EXPECT_TRUE(agrees(problem)) << steep;
  }
}

TEST_F(CudaGatedOnTensorCores, KeysThatAreAlikeAndReflectionsKeepTheirPrecision) {
  Problem problem(Spec::gated({1, 32, 8}, Gate::head, true), 400);
  std::ranges::fill(problem.g, -1e-5F);
  std::ranges::fill(problem.beta, 2.0F);
  EXPECT_TRUE(agrees(problem));
  std::ranges::fill(problem.beta, 1.0F);
  for (float& key : problem.k) key = 0.17F + key / 16;
  EXPECT_TRUE(agrees(problem));
}

TEST_F(CudaGatedOnTensorCores, TheFutureCannotTouchThePast) {
  const Problem original(Spec::gated(kOneHead, Gate::head, true), 70);
  const Floats before = run(original, Form::chunkwise, {DType::bf16}).output;
  for (const Index token : {1, 17, 63, 65}) {
    Problem changed = original;
    for (Floats* input : {&changed.q, &changed.k, &changed.v}) {
      std::fill_n(&(*input)[token * 8], 8, 3.0F);
    }
    changed.g[token] = -INFINITY;
    changed.beta[token] = 2;
    const Floats after = run(changed, Form::chunkwise, {DType::bf16}).output;
    ASSERT_TRUE(same_bits(std::span(after).first(token * 8), std::span(before).first(token * 8)));
    ASSERT_NE(after[token * 8], before[token * 8]);
  }
}

TEST_F(CudaGatedOnTensorCores, EachStreamOfABatchHasItsOwnLengthPositionAndSlot) {
  expect_streams_apart(Spec::gated(kOneHead, Gate::head, true), {0, 1, 25, 70, 70}, Form::chunkwise,
                       DType::bf16, kSplitTolerance);
}

TEST_F(CudaGatedOnTensorCores, ABadGateStopsItsStream) {
  Problem problem(Spec::gated(kOneHead, Gate::head), 3);
  problem.g.back() = 1;
  const cuda::Retention op(context(), problem.op);
  cuda::State state(context(), op);
  const DeviceBatch arrays(problem, {DType::bf16});
  op.run(context(), state, arrays.slice(0, 3));
  EXPECT_THAT(output_of(arrays), Each(IsNan()));
  EXPECT_TRUE(refuses([&] { state.position(context()); }, "given a g "));
  EXPECT_EQ(state.position(context()), 0U);
}

TEST_F(CudaGatedOnTensorCores, GivesTheSameBitsEveryTimeOnAFullGpu) {
  const Problem problem(Spec::gated(or_small({300, 128, 128}), Gate::head, true), 200);
  EXPECT_TRUE(agrees(problem));
  const auto output = [&] { return run(problem, Form::chunkwise, {DType::bf16}).output; };
  EXPECT_TRUE(same_bits(output(), output()));
}

// Several blocks to a multiprocessor and more than one wave: what the emulator cannot see.
TEST_P(CudaGated, GivesTheSameBitsEveryTimeOnAFullGpu) {
  for (const Shape& shape : {Shape{300, 128, 128}, {2, 256, 512}}) {
    const Problem problem(with_tables(or_small(shape)), shape.heads > 2 ? 130 : 1100);
    const Outcome first = run(problem);
    EXPECT_TRUE(is_close(first, problem.truth())) << shape.key_dim;
    EXPECT_TRUE(same_bits(run(problem).output, first.output)) << shape.key_dim;
  }
}

}  // namespace
}  // namespace retain::test
