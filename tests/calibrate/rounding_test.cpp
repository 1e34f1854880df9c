#include "calibrate/rounding.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "calibrate/losses.hpp"
#include "import/convert.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using detail::InputMoments;
using detail::Rounder;
using detail::Workers;

constexpr float kUsualDamping = 0.5F;

class Rounding : public testing::Test {
 protected:
  InputMoments moments_of(Floats x, Index inputs) {
    InputMoments moments(inputs);
    moments.add(workers, {x.data(), std::ssize(x) / inputs, inputs});
    return moments;
  }
  Tensor plainly(const Tensor& matrix) { return convert_matrix(workers, matrix, "q4_32x32"); }
  Tensor against(const Floats& x, const Tensor& matrix) {
    return Rounder(moments_of(x, matrix.dims[1]), matrix.dims[1], kUsualDamping)
        .round(workers, matrix);
  }
  Floats widened(const Tensor& matrix) { return convert_matrix(workers, matrix, "F32").floats(); }
  double error_in_weights(const Tensor& rounded, const Tensor& matrix) {
    return relative_error(widened(rounded), matrix.doubles());
  }
  Floats times(Floats x, const Tensor& matrix) {
    const Tensor wide = convert_matrix(workers, matrix, "F32");
    const Index rows = std::ssize(x) / matrix.dims[1];
    Floats y(rows * matrix.dims[0]);
    project(workers, {x.data(), rows, matrix.dims[1]}, weights_of(wide),
            {y.data(), rows, matrix.dims[0]});
    return y;
  }
  /// Mostly mixtures of the same eight directions.
  Floats related_rows(Index rows, Index inputs, std::uint64_t seed) {
    Floats x = times(normal(rows * 8, seed), make_tensor("", {inputs, 8}, normal(inputs * 8, 99)));
    const Floats noise = normal(rows * inputs, seed + 1);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] += 0.3F * noise[i];
    return x;
  }

  Context context = Context({.threads = 1});
  Workers& workers = Workers::of(context);
};

TEST_F(Rounding, MomentsAreSumsOfProductsWithinEachBand) {
  constexpr Index kInputs = InputMoments::kBand + 70;
  Floats x = normal(5 * kInputs, 1);
  InputMoments moments(kInputs);
  moments.add(workers, {x.data(), 2, kInputs});
  moments.add(workers, {&x[2 * kInputs], 3, kInputs});
  for (const auto& [i, j] : {std::pair{0, 0}, {3, 64}, {2047, 1}, {2048, 2117}, {2117, 2117}}) {
    double sum = 0;
    for (Index row = 0; row < 5; ++row) sum += x[row * kInputs + i] * x[row * kInputs + j];
    EXPECT_NEAR(moments.at(i, j), sum, 1e-5);
  }
  EXPECT_EQ(moments.at(kInputs, kInputs - 1), 0);
}

TEST_F(Rounding, HalvesTheErrorOnOtherInputsOfTheKindAndOnAnyThreads) {
  // More rows than go at a time, and more inputs than a band. None is whole tiles.
  for (const auto& [outputs, inputs] : {std::pair<Index, Index>{270, 150}, {5, 2100}}) {
    const Tensor matrix = make_tensor("", {outputs, inputs}, normal(outputs * inputs, 1));
    const Rounder rounder(moments_of(related_rows(60, inputs, 2), inputs), inputs, kUsualDamping);
    const Tensor rounded = rounder.round(workers, matrix);
    const Floats x = related_rows(40, inputs, 4);
    const auto error = [&](const Tensor& other) {
      return detail::disturbance(times(x, matrix), times(x, other), matrix.dims[0]);
    };
    EXPECT_LT(error(rounded), 0.25 * error(plainly(matrix))) << inputs;
    Context threaded({.threads = 3});
    EXPECT_TRUE(rounder.round(Workers::of(threaded), matrix).bytes == rounded.bytes);
  }
}

TEST_F(Rounding, StaysNearTheWeightsWhateverTheInputsWere) {
  constexpr Index kInputs = 70;
  const Tensor matrix = make_tensor("", {40, kInputs}, normal(40 * kInputs, 1));
  const Floats usual = normal(100 * kInputs, 2);
  const std::map<std::string, std::function<float(Index)>> inputs = {
      {"zero", [](Index) { return 0.0F; }},
      {"NaN", [&](Index i) { return i == 9 ? NAN : usual[i]; }},
      {"overflowing", [&](Index i) { return 1e30F * usual[i]; }},
      {"faint", [&](Index i) { return 1e-20F * usual[i]; }},
      {"mostly dead", [&](Index i) { return i % 10 == 0 ? usual[i] : 0; }},
      {"one loud", [&](Index i) { return usual[i] * (i % kInputs == 5 ? 1e6F : 1); }},
      {"repeated", [&](Index i) { return usual[i % kInputs]; }}};
  for (const auto& [name, input] : inputs) {
    Floats x(usual.size());
    for (Index i = 0; i < std::ssize(x); ++i) x[i] = input(i);
    EXPECT_LT(error_in_weights(against(x, matrix), matrix),
              1.5 * error_in_weights(plainly(matrix), matrix))
        << name;
  }
}

TEST_F(Rounding, TakesWeightsOfAnySizeThatCanBePacked) {
  const Floats x = related_rows(60, 64, 2);
  for (const float size : {0.0F, 1e-37F, 1e-30F, detail::kLargestPackedWeight}) {
    Floats values = normal(Index{8} * 64, 1);
    for (float& value : values) value = std::clamp(value, -1.0F, 1.0F) * size;
    const Floats rounded = widened(against(x, make_tensor("", {8, 64}, values)));
    for (std::size_t i = 0; i < values.size(); ++i) {
      ASSERT_NEAR(rounded[i], values[i], size < 1e-35 ? size : size / 2) << size;
    }
  }
}

TEST(Sparing, GoesToTheMatricesThatLoseMostForEachWeightWhileThereIsRoom) {
  std::vector<detail::NamedMatrix> matrices;
  for (const Index rows : {1000, 1000, 100, 100, 20, 10}) {
    matrices.push_back({.name = {}, .role = {}, .tensor = {"", "F32", {rows, 1}, {}, {}}});
  }
  const auto spared = [&](const std::vector<double>& disturbances) {
    std::vector<detail::MatrixLoss> losses;
    for (const double loss : disturbances) losses.push_back({&matrices[losses.size()], loss});
    return worth_sparing(losses);
  };
  EXPECT_THAT(spared({10, 10, 20, 30, 3, 0.2}), testing::ElementsAre(&matrices[3], &matrices[4]));
  EXPECT_THAT(spared({10, 10, 1, 1, 0.2, 0.1}), testing::IsEmpty());
  EXPECT_THAT(spared({0, 0, 0, 0, 0, 0}), testing::IsEmpty());
}

}  // namespace
}  // namespace retain::test
