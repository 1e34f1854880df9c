#include "ops/rows/pointwise.hpp"

#include <array>
#include <cmath>

#include "ops/rows/gates.hpp"
#include "support/activations.hpp"
#include "support/problem.hpp"

namespace retain::test {
namespace {

using detail::Activations;
using detail::NormKind;
using detail::Workers;

using Pointwise = PathTest;
RETAIN_ON_EVERY_PATH(Pointwise);

constexpr std::array kActivations = {
    Activation::identity, Activation::silu,         Activation::gelu,    Activation::gelu_tanh,
    Activation::relu,     Activation::relu_squared, Activation::sigmoid, Activation::tanh};

Activations as_row(Floats& values) { return {values.data(), 1, std::ssize(values)}; }

TEST_P(Pointwise, NormsMatchTheirDefinitions) {
  for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
    for (const Index width : {2, 13, 64}) {
      Floats x = normal(width, 1);
      for (float& value : x) value += 2;
      const detail::Norm norm = {kind, normal(width, 2), normal(width, 3), 0.25F};
      const std::vector<double> weighted = plain_norm({x.begin(), x.end()}, norm);
      const std::vector<double> bare = plain_norm({x.begin(), x.end()}, {kind, {}, {}, 0.25F});
      Floats y(width);
      normalize(Workers::of(context), as_row(x), norm, as_row(y));
      normalize(Workers::of(context), as_row(x), {kind, {}, {}, 0.25F}, as_row(x));
      EXPECT_LE(peak_error(y, weighted), 1e-6);
      EXPECT_LE(peak_error(x, bare), 1e-6);
    }
  }
}

TEST_P(Pointwise, LayerNormKeepsASmallSpreadAroundALargeMean) {
  Floats x = {4095, 4097, 4095, 4097, 4095, 4097};
  normalize(Workers::of(context), as_row(x), {.kind = NormKind::layer}, as_row(x));
  EXPECT_THAT(x, testing::ElementsAre(-1, 1, -1, 1, -1, 1));
}

TEST_P(Pointwise, ActivationsAreRightAtAnySizeAndKeepNaN) {
  Floats inputs = {-1e15F, -200, -104, -20, -1e-3F, -1e-20F, 1e-3F, 20, 88, 105, 200, 1e15F};
  for (int step = -200; step <= 200; ++step) inputs.push_back(static_cast<float>(step) / 25);
  inputs.push_back(NAN);
  for (const Activation f : kActivations) {
    Floats alone = inputs;
    Floats gated(inputs.size(), 2);
    activate(Workers::of(context), f, as_row(alone));
    apply_gate(Workers::of(context), f, as_row(inputs), as_row(gated));
    for (std::size_t i = 0; i + 1 < inputs.size(); ++i) {
      const double truth = plain_activation(f, inputs[i]);
      // In GELU's left tail the exponent is large, and its rounding is the result's relative error.
      const bool is_tail = (f == Activation::gelu || f == Activation::gelu_tanh) && inputs[i] < -1;
      const double tolerance = 1e-6 * (is_tail ? inputs[i] * inputs[i] : 1) * std::abs(truth);
      EXPECT_NEAR(alone[i], truth, tolerance + 1e-37) << static_cast<int>(f) << " " << inputs[i];
      EXPECT_NEAR(gated[i], 2 * alone[i], 1e-37);
    }
    EXPECT_TRUE(std::isnan(alone.back()) && std::isnan(gated.back())) << static_cast<int>(f);
  }
}

TEST_P(Pointwise, GatesKeepTheirPrecisionAtBothEndsAndPassNaNOnToTheValues) {
  Floats inputs = {-INFINITY, -1e15F, -200, -80, -40, 40, 200, 1e15F, INFINITY};
  for (int step = -200; step <= 200; ++step) inputs.push_back(static_cast<float>(step) / 10);
  inputs.push_back(NAN);
  Floats decays = inputs;
  Floats betas = inputs;
  Floats values(inputs.size(), 1);
  Floats steps = values;
  const detail::StepRule rule = {.rates = Floats(inputs.size(), 2), .most_step = 1e20F};
  choose_decays(Workers::of(context), rule, as_row(decays), 1, as_row(values), as_row(steps));
  choose_betas(Workers::of(context), as_row(betas), 1, as_row(values));
  for (std::size_t i = 0; i + 1 < inputs.size(); ++i) {
    const double x = inputs[i];
    const double step = std::min(x > 100 ? x : std::log1p(std::exp(x)), 1e20);
    const double beta = 1 / (1 + std::exp(-x));
    EXPECT_NEAR(steps[i], step, 1e-6 * step + 1e-37) << x;
    EXPECT_EQ(decays[i], -2 * steps[i]) << x;
    EXPECT_LE(decays[i], 0) << x;
    EXPECT_NEAR(betas[i], beta, 1e-6 * beta + 1e-37) << x;
  }
  EXPECT_TRUE(decays.back() == 0 && betas.back() == 0);
  EXPECT_TRUE(std::isnan(steps.back()) && std::isnan(values.back()));
}

TEST_P(Pointwise, DecaySumsHoldFromNoDecayToTotalDecayAtAnyPosition) {
  const std::vector<double> log_gammas = {0, std::log1p(-0x1p-40), std::log(0.75), -HUGE_VAL};
  const auto divided = [&](std::uint64_t position) {
    Floats x(8, 1);
    divide_by_decay_sums(Workers::of(context), log_gammas, position, {x.data(), 2, 4});
    return x;
  };
  const auto near = [](const Floats& expected) {
    return testing::Pointwise(testing::FloatEq(), expected);
  };
  const float half = std::sqrt(0.5F);
  EXPECT_THAT(divided(0), near({1, 1, 1, 1, half, half, 1 / std::sqrt(1.75F), 1}));
  EXPECT_THAT(divided(std::uint64_t{1} << 62),
              near({0x1p-31F, 0x1p-20F, 0.5F, 1, 0x1p-31F, 0x1p-20F, 0.5F, 1}));
}

}  // namespace
}  // namespace retain::test
