#include "ops/rows/quantize.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <random>

#include "ops/rows/pointwise.hpp"
#include "support/problem.hpp"

namespace retain::test {
namespace {

using detail::Packing;
using detail::Weights;
using detail::Workers;

constexpr std::array kPackings = {Packing::q8, Packing::q4};

struct Packed {
  Packed(const Floats& values, Index inputs, Packing packing, int threads = 1)
      : bytes(detail::packed_bytes(packing, std::ssize(values) / inputs, inputs), 0x55),
        weights{bytes.data(), DType::f32, std::ssize(values) / inputs, inputs, packing} {
    Context context({.threads = threads});
    quantize(Workers::of(context), values, inputs, packing, bytes.data());
  }

  Floats values() const {
    Floats all(weights.outputs * weights.inputs);
    for (Index row = 0; row < weights.outputs; ++row) {
      detail::copy_row(weights, row, &all[row * weights.inputs]);
    }
    return all;
  }

  std::vector<std::int8_t> bytes;
  Weights weights;
};

Floats multiply(Context& context, Floats x, const Weights& weights) {
  const Index rows = std::ssize(x) / weights.inputs;
  Floats y(rows * weights.outputs, NAN);
  project(Workers::of(context), {x.data(), rows, weights.inputs}, weights,
          {y.data(), rows, weights.outputs});
  return y;
}

std::vector<double> exact_product(const Floats& x, const Packed& packed) {
  const Floats w = packed.values();
  const Index inputs = packed.weights.inputs;
  const Index outputs = packed.weights.outputs;
  std::vector<double> y(x.size() / inputs * outputs);
  for (Index i = 0; i < std::ssize(y); ++i) {
    for (Index j = 0; j < inputs; ++j) {
      y[i] += double{x[i / outputs * inputs + j]} * w[i % outputs * inputs + j];
    }
  }
  return y;
}

/// Rounds each block of 32 in a row to multiples of its peak over `steps`, up to `most` of them.
Floats round_blocks(Floats x, Index inputs, float steps, float most) {
  for (auto row = x.begin(); row != x.end(); row += inputs) {
    for (Index i = 0; i < inputs; i += 32) {
      const std::span block(row + i, std::min<Index>(32, inputs - i));
      const float step = -std::ranges::max(block, {}, [](float v) { return std::abs(v); }) / steps;
      for (float& value : block) value = std::min(std::round(value / step), most) * step;
    }
  }
  return x;
}

double distance(const Floats& values, const Floats& truth) {
  return relative_error(values, std::vector<double>(truth.begin(), truth.end()));
}

TEST(Quantize, LosesLessThanPlainRoundingAtAnySize) {
  for (const float size : {1e-30F, 1e-6F, 1.0F, 1e30F}) {
    Floats values = normal(Index{70} * 100, 1);
    for (float& value : values) value *= size;
    const double plain4 = distance(round_blocks(values, 100, 8, 7), values);
    const double plain8 = distance(round_blocks(values, 100, 127, 127), values);
    EXPECT_LT(distance(Packed(values, 100, Packing::q4).values(), values), 0.88 * plain4);
    // A bfloat16 scale is up to 0.8% larger, and no longer hits the peak, which costs 1.6%.
    EXPECT_LT(distance(Packed(values, 100, Packing::q8).values(), values), 1.03 * plain8);
  }
}

TEST(Quantize, TakesFourAndAHalfOrEightAndAHalfBits) {
  EXPECT_EQ(detail::packed_bytes(Packing::q4, 64, 96) * 8, 64 * 96 * 4.5);
  EXPECT_EQ(detail::packed_bytes(Packing::q8, 64, 96) * 8, 64 * 96 * 8.5);
}

TEST(Quantize, KeepsZerosAndConstantBlocksAndStaysFinite) {
  for (const Packing packing : kPackings) {
    EXPECT_THAT(Packed(Floats(40, 0), 40, packing).values(), testing::Each(0));
    EXPECT_THAT(Packed(Floats(40, 1e-40F), 40, packing).values(), testing::Each(0));
    EXPECT_THAT(Packed(Floats(40, -3), 40, packing).values(),
                testing::Each(testing::FloatNear(-3, 0.012F)));
    EXPECT_THAT(
        Packed({0, detail::kLargestPackedWeight, 0}, 3, packing).values(),
        testing::ElementsAre(0, testing::AllOf(testing::Gt(1e37), testing::Lt(FLT_MAX)), 0));
  }
}

TEST(Quantize, GivesTheSameBytesOnEveryMachineAndAnyThreads) {
  std::minstd_rand random;
  Floats values(Index{100} * 70);
  for (float& value : values) value = static_cast<float>(random() % 20001) - 10000;
  for (const auto& [packing, expected] :
       {std::pair{Packing::q8, 3462684721U}, {Packing::q4, 1959892135U}}) {
    const Packed packed(values, 70, packing);
    EXPECT_EQ(packed.bytes, Packed(values, 70, packing, 3).bytes);
    std::uint32_t hash = 0;
    for (const std::int8_t byte : packed.bytes) hash = hash * 31 + static_cast<std::uint8_t>(byte);
    EXPECT_EQ(hash, expected);
  }
}

using Quantized = PathTest;
RETAIN_ON_EVERY_PATH(Quantized);

TEST_P(Quantized, ProductsAreAccurateAndTheSameInAnyBatch) {
  Context threaded = make_context(3);
  for (const Packing packing : kPackings) {
    for (const auto& [rows, outputs, inputs] : {std::array<Index, 3>{1, 3, 1},
                                                {5, 7, 3},
                                                {11, 101, 37},
                                                {23, 260, 128},
                                                {2, 420, 64},
                                                {71, 70, 100},
                                                {31, 50, 4100}}) {
      const Packed packed(normal(outputs * inputs, 1), inputs, packing);
      Floats x = normal(rows * inputs, 2);
      Floats together = multiply(threaded, x, packed.weights);
      // Eight bits for the inputs cost 0.6%. Inputs that already fit them lose nothing.
      EXPECT_LE(relative_error(together, exact_product(x, packed)), 1e-2);
      const Floats rounded = round_blocks(x, inputs, 127, 127);
      EXPECT_LE(relative_error(multiply(threaded, rounded, packed.weights),
                               exact_product(rounded, packed)),
                kTolerance);

      Floats singly = normal(rows * outputs, 3);
      for (Index i = 0; i < rows * outputs; ++i) together[i] += singly[i];
      for (Index row = 0; row < rows; ++row) {
        add_projection(Workers::of(context), {&x[row * inputs], 1, inputs}, packed.weights,
                       {&singly[row * outputs], 1, outputs});
      }
      EXPECT_TRUE(same_bits(singly, together));
    }
  }
}

/// Some rows x, and a Linear of each packing.
struct Group {
  static constexpr Index kInputs = 200;

  Group(Index rows, Index outputs)
      : x(normal(rows * kInputs, 1)),
        dense(normal(outputs * kInputs, 2)),
        q8(normal(outputs * kInputs, 3), kInputs, Packing::q8),
        q4(normal(outputs * kInputs, 4), kInputs, Packing::q4),
        linears{{{{dense.data(), DType::f32, outputs, kInputs}, normal(outputs, 5), 1},
                 {q8.weights, normal(outputs, 6), 0.5F},
                 {q4.weights, {}, 0.25F}}} {}

  detail::Activations rows_of(Floats& values) const {
    const Index rows = std::ssize(x) / kInputs;
    return {values.data(), rows, std::ssize(values) / rows};
  }

  /// By a product of its own. The scales are powers of two, so no rounding depends on fusing.
  Floats alone(Context& context, const detail::Linear& linear) const {
    Floats y = multiply(context, x, linear.weights);
    for (std::size_t i = 0; i < y.size(); ++i) {
      y[i] = y[i] * linear.scale + (linear.bias.empty() ? 0 : linear.bias[i % linear.bias.size()]);
    }
    return y;
  }

  Floats x, dense;
  Packed q8, q4;
  std::array<detail::Linear, 3> linears;
};

TEST_P(Quantized, AGroupOfMixedPackingsGivesTheBitsOfEachAlone) {
  Context threaded = make_context(3);
  for (const auto& [rows, outputs] : {std::array<Index, 2>{1, 530}, {9, 77}}) {
    Group group(rows, outputs);
    const Weights narrow = {group.q4.bytes.data(), DType::f32, 5, Group::kInputs, Packing::q4};
    const std::array<detail::Linear, 4> linears = {group.linears[0], group.linears[1],
                                                   detail::Linear{narrow}, group.linears[2]};
    std::vector<Floats> results(linears.size());
    std::vector<detail::Projected> all(linears.size());
    for (std::size_t i = 0; i < linears.size(); ++i) {
      results[i].assign(rows * linears[i].weights.outputs, NAN);
      all[i] = {&linears[i], group.rows_of(results[i])};
    }
    const std::array upcoming = {narrow, group.q8.weights, linears[0].weights};
    project(Workers::of(threaded), group.rows_of(group.x), all, upcoming);
    for (std::size_t i = 0; i < linears.size(); ++i) {
      EXPECT_TRUE(same_bits(results[i], group.alone(context, linears[i]))) << i;
    }
  }
}

TEST_P(Quantized, AGatedProductGivesTheBitsOfItsSteps) {
  Context threaded = make_context(3);
  Group group(5, 210);
  for (std::size_t i = 0; i < group.linears.size(); ++i) {
    const detail::Linear& gate = group.linears[i];
    const detail::Linear& up = group.linears[(i + 1) % group.linears.size()];
    Floats gates = group.alone(context, gate);
    Floats expected = group.alone(context, up);
    apply_gate(Workers::of(context), cpu::Activation::silu, group.rows_of(gates),
               group.rows_of(expected));
    Floats spare(gates.size(), NAN);
    Floats y = spare;
    project_gated(Workers::of(threaded), group.rows_of(group.x), cpu::Activation::silu,
                  {&gate, group.rows_of(spare)}, {&up, group.rows_of(y)});
    EXPECT_TRUE(same_bits(y, expected)) << i;
  }
}

/// Sums within a tile are exact, so an integer instruction cannot change a bit.
TEST_P(Quantized, AgreesWithEveryOtherPath) {
  const Floats x = normal(Index{35} * 70, 1);
  for (const CodePath& path : code_paths()) {
    // That one alone has no fused multiply-add.
    if (!path.supported || (path.name == "sse4") != (context.code_path() == "sse4")) continue;
    Context other({.threads = 1, .code_path = std::string(path.name)});
    for (const Packing packing : kPackings) {
      const Packed packed(normal(Index{40} * 70, 2), 70, packing);
      EXPECT_TRUE(
          same_bits(multiply(context, x, packed.weights), multiply(other, x, packed.weights)))
          << path.name;
    }
  }
}

TEST_P(Quantized, NoCodeOverflowsASum) {
  for (const Packing packing : kPackings) {
    Packed packed(Floats(Index{32} * 32, 1), 32, packing);
    for (const int code : {0x00, 0x7F, 0x80, 0xFF}) {
      std::fill(packed.bytes.begin() + cpu::kTileScaleBytes, packed.bytes.end(), code);
      for (const float input : {-1.0F, 1.0F}) {
        const Floats x(32, input);
        const double truth = exact_product(x, packed)[0];
        EXPECT_THAT(multiply(context, x, packed.weights),
                    testing::Each(testing::FloatNear(truth, kTolerance * std::abs(truth))));
      }
    }
  }
}

TEST_P(Quantized, InputOfAnySizeIsRightAndSilenceIsZero) {
  for (const Packing packing : kPackings) {
    const Packed packed(normal(Index{40} * 70, 1), 70, packing);
    for (const float size : {1e-28F, 1e30F}) {
      Floats x = normal(70, 2);
      for (float& value : x) value *= size;
      EXPECT_LE(relative_error(multiply(context, x, packed.weights), exact_product(x, packed)),
                1e-2);
    }
    EXPECT_THAT(multiply(context, Floats(70, 0), packed.weights), testing::Each(0));
    EXPECT_THAT(multiply(context, Floats(70, 2e-38F), packed.weights), testing::Each(0));
  }
}

TEST_P(Quantized, WhatIsNotFiniteSpoilsItsOwnRowAndNoOther) {
  for (const Packing packing : kPackings) {
    const Packed packed(normal(Index{40} * 37, 1), 37, packing);
    const Floats clean = multiply(context, normal(Index{2} * 37, 2), packed.weights);
    for (const float poison : {NAN, -NAN, INFINITY, -INFINITY}) {
      for (Index i = 0; i < 37; ++i) {
        Floats x = normal(Index{2} * 37, 2);
        x[37 + i] = poison;
        const Floats y = multiply(context, x, packed.weights);
        EXPECT_TRUE(same_bits(std::span(y).first(40), std::span(clean).first(40)));
        EXPECT_TRUE(std::all_of(y.begin() + 40, y.end(), [](float v) { return std::isnan(v); }));
      }
    }
  }
}

}  // namespace
}  // namespace retain::test
