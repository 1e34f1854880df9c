// The five numerical rules of docs/mathematics.md, on the inputs that break other runtimes.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

#include "ops/retention/state.hpp"
#include "support/problem.hpp"

namespace retain::test {
namespace {

using Numerics = PathTest;
RETAIN_IN_EVERY_FORM(Numerics);

Spec with_one_decay(const Shape& shape, double log_decay) {
  Spec spec = Spec::rope(shape);
  std::ranges::fill(spec.log_decay, log_decay);
  return spec;
}

/// How far rounding may go on input of one sign.
double one_sign_tolerance(Form form, Index tokens, double decay) {
  const double memory = std::min(static_cast<double>(tokens), 1 / (1 - decay));
  return form == Form::recurrent ? std::max(kTolerance, memory * 0x1p-24) : kTolerance;
}

TEST_P(Numerics, GivesTheGeometricSumAtEveryScale) {
  constexpr Index kTokens = 600;
  constexpr double kDecay = 0.995;
  Problem problem(
      with_one_decay({.heads = 1, .key_dim = 4, .value_dim = 1, .rotary_dim = 0}, std::log(kDecay)),
      kTokens);
  for (const float size : {1.0F, 1e-4F, 1e3F}) {
    for (Floats* input : {&problem.q, &problem.k, &problem.v}) std::ranges::fill(*input, size);
    std::vector<double> sums(kTokens);
    for (Index m = 0; m < kTokens; ++m) {
      sums[m] = 2 * std::pow(size, 3) * (1 - std::pow(kDecay, m + 1)) / (1 - kDecay);
    }
    EXPECT_LE(peak_error(problem.run(context, form()).output, sums),
              one_sign_tolerance(form(), kTokens, kDecay))
        << size;
  }
}

TEST_P(Numerics, NoDecayIsTooSteep) {
  const Shape shape = {.heads = 1, .key_dim = 8, .value_dim = 4};
  Spec mixed = Spec::rope(shape);
  mixed.log_decay = {0, -INFINITY, -1e-300, -1e300};
  for (const Spec& spec : {with_one_decay(shape, std::log(0.4)), Spec::xpos_retention(shape, 1),
                           with_one_decay(shape, -50), with_one_decay(shape, -INFINITY), mixed}) {
    Problem problem(spec, 4096);
    problem.randomize_initial_matrix();
    EXPECT_TRUE(is_close(problem.run(context, form()), problem.truth())) << spec.log_decay[0];
  }
}

TEST_P(Numerics, QuietInputAfterLoudKeepsItsOwnPrecision) {
  for (const double log_decay : {std::log(0.4), -50.0}) {
    Problem problem(with_one_decay({.heads = 1, .key_dim = 8, .value_dim = 8}, log_decay), 200);
    for (Floats* input : {&problem.q, &problem.k, &problem.v}) {
      for (Index i = 0; i < std::ssize(*input); ++i) (*input)[i] *= i / 8 < 70 ? 1e6F : 1e-6F;
    }
    const reference::Result truth = problem.truth();
    const Outcome outcome = problem.run(context, form());
    for (Index first = 0; first < std::ssize(truth.output); first += 80) {
      EXPECT_LE(relative_error(std::span(outcome.output).subspan(first, 80),
                               std::span(truth.output).subspan(first, 80)),
                kTolerance)
          << "token " << first / 8;
    }
  }
}

TEST_P(Numerics, OnlyOffsetsMatterAtAnyPosition) {
  Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 64, .value_dim = 8}), 100);
  const std::vector<double> from_zero = problem.truth().output;
  for (const std::uint64_t position :
       {0UL, 4533UL, 36261UL, 290086UL, 1UL << 24, 1UL << 31, 1UL << 62, ~0UL - 50}) {
    problem.position = position;
    const Outcome outcome = problem.run(context, form());
    EXPECT_LE(relative_error(outcome.output, from_zero), kTolerance) << position;
    EXPECT_TRUE(is_close(outcome, problem.truth())) << position;
  }
}

TEST_P(Numerics, ADecayBelowFloat32PrecisionStillActs) {
  // A rounded λ would be 1 here, which ends 5e-4 away.
  Problem problem(with_one_decay({.heads = 1, .key_dim = 2, .value_dim = 16}, -2.5e-8), 40'000);
  const reference::Result truth = problem.truth();
  EXPECT_TRUE(is_close(problem.run(context, form(), {1}), truth));
  EXPECT_TRUE(is_close(problem.run(context, form(), {100}), truth));
}

TEST_P(Numerics, TheStateDoesNotStallOnSixteenBitInput) {
  constexpr Index kTokens = 20'000;
  constexpr double kDecay = 1 - 0x1p-12;
  Spec spec =
      with_one_decay({.heads = 1, .key_dim = 2, .value_dim = 1, .rotary_dim = 0}, std::log(kDecay));
  spec.scale = 0.5;
  const Retention op(spec);
  const BFloat16 one(1.0F);
  const View keys(&one, {1, kTokens / 10, 2}, {0, 0, 0});
  const View values(&one, {1, kTokens / 10, 1}, {0, 0, 0});
  Floats out(kTokens / 10);
  State state(op);
  for (int call = 0; call < 10; ++call) {
    op.run(context, state, keys, keys, values, {out.data(), values.extents}, form());
  }
  const double sum = (1 - std::pow(kDecay, kTokens)) / (1 - kDecay);  // About 4,065.
  EXPECT_NEAR(out.back(), sum, sum * one_sign_tolerance(form(), kTokens, kDecay));
}

TEST_P(Numerics, SilenceLeavesNoSubnormalAndTheCallersModeAlone) {
  Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 8, .value_dim = 4}, 4), 100);
  State state(problem.op);
  Floats output = problem.blank_output();
  problem.feed(context, state, output, form(), 0, 1);
  std::ranges::fill(problem.k, 0.0F);
  std::ranges::fill(problem.v, 0.0F);
  const auto is_subnormal = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL; };
  for (int call = 0; call < 1000; ++call) {
    problem.feed(context, state, output, form(), 0, 100);
    ASSERT_FALSE(std::ranges::any_of(detail::StateData::of(&state)->now.floats, is_subnormal));
    ASSERT_FALSE(std::ranges::any_of(output, is_subnormal));
  }
  EXPECT_THAT(state.matrix(), testing::Each(testing::FloatNear(0, 1e-30F)));
  const volatile float smallest = std::numeric_limits<float>::min();
  EXPECT_TRUE(is_subnormal(smallest / 2));
}

TEST_P(Numerics, TheCallersRoundingModeNeitherActsNorChanges) {
  const Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 8, .value_dim = 4}), 50);
  const Floats nearest = problem.run(context, form()).output;
  const volatile float tiny = 1e-20F;
  std::fesetround(FE_UPWARD);
  const Floats upward = problem.run(context, form()).output;
  const volatile float sum = 1 + tiny;
  std::fesetround(FE_TONEAREST);
  EXPECT_GT(sum, 1);
  EXPECT_TRUE(same_bits(upward, nearest));
}

TEST_P(Numerics, TheFutureCannotTouchThePast) {
  constexpr Index kTokens = 90;
  constexpr Index kWidth = 4;
  const Problem original(Spec::retnet({.heads = 64, .key_dim = kWidth, .value_dim = kWidth}),
                         kTokens);
  const Floats before = original.run(context, form()).output;
  for (const Index token : {1, 5, 15, 16, 29, 63, 64, 70, 89}) {
    for (const float poison : {3.0F, NAN, INFINITY}) {
      Problem changed = original;
      for (Floats* input : {&changed.q, &changed.k, &changed.v}) {
        for (Index head = 0; head < 64; ++head) {
          std::fill_n(&(*input)[(head * kTokens + token) * kWidth], kWidth, poison);
        }
      }
      const Floats after = changed.run(context, form()).output;
      for (Index first = 0; first < std::ssize(after); first += kTokens * kWidth) {
        ASSERT_TRUE(same_bits({&after[first], &after[first + token * kWidth]},
                              {&before[first], &before[first + token * kWidth]}))
            << token;
        ASSERT_NE(after[first + token * kWidth], before[first + token * kWidth]);
      }
    }
  }
}

}  // namespace
}  // namespace retain::test
