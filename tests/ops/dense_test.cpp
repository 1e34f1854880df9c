#include "ops/pointwise.hpp"
#include "ops/product.hpp"

#include <cmath>

#include "support/problem.hpp"

namespace retain::test {
namespace {

using detail::Activations;
using detail::Engine;

using Dense = PathTest;
RETAIN_ON_EVERY_PATH(Dense);

template <class T>
void expect_product(Context& single, Context& threaded, DType dtype, Index rows, Index outputs,
                    Index inputs) {
  const Floats unrounded = normal(outputs * inputs, 1);
  const std::vector<T> stored(unrounded.begin(), unrounded.end());
  const detail::Weights weights = {stored.data(), dtype, outputs, inputs};
  Floats x = normal(rows * inputs, 2);
  std::vector<double> truth(rows * outputs);
  for (Index i = 0; i < rows * outputs; ++i) {
    for (Index j = 0; j < inputs; ++j) {
      truth[i] += double{x[i / outputs * inputs + j]} *
                  static_cast<float>(stored[i % outputs * inputs + j]);
    }
  }

  Floats together(rows * outputs, NAN);
  project(Engine::of(threaded), {x.data(), rows, inputs}, weights,
          {together.data(), rows, outputs});
  EXPECT_LE(relative_error(together, truth), kTolerance);

  Floats singly = normal(rows * outputs, 3);
  for (Index i = 0; i < rows * outputs; ++i) together[i] += singly[i];
  for (Index row = 0; row < rows; ++row) {
    add_projection(Engine::of(single), {&x[row * inputs], 1, inputs}, weights,
                   {&singly[row * outputs], 1, outputs});
  }
  EXPECT_TRUE(same_bits(singly, together));
}

TEST_P(Dense, ProductsAreAccurateAndTheSameInAnyBatch) {
  Context threaded = make_context(3);
  for (const auto& [rows, outputs, inputs] :
       {std::array<Index, 3>{1, 3, 1}, {5, 7, 3}, {11, 101, 37}, {23, 130, 128}, {29, 18, 4100}}) {
    expect_product<float>(context, threaded, DType::f32, rows, outputs, inputs);
    expect_product<BFloat16>(context, threaded, DType::bf16, rows, outputs, inputs);
    expect_product<Float16>(context, threaded, DType::f16, rows, outputs, inputs);
  }
}

TEST_P(Dense, RmsNormMatchesItsDefinition) {
  for (const Index width : {1, 13, 64}) {
    Floats x = normal(width, 1);
    const detail::RmsNorm norm = {normal(width, 2), 0.25F};
    double mean_square = 0;
    for (const double value : x) mean_square += value * value / static_cast<double>(width);
    std::vector<double> plain(width);
    std::vector<double> weighted(width);
    for (Index i = 0; i < width; ++i) {
      plain[i] = x[i] / std::sqrt(mean_square + 0.25);
      weighted[i] = plain[i] * norm.weight[i];
    }
    Floats y(width);
    const Activations row = {x.data(), 1, width};
    normalize(Engine::of(context), row, norm, {y.data(), 1, width});
    normalize(Engine::of(context), row, {{}, norm.epsilon}, row);
    EXPECT_LE(peak_error(y, weighted), 1e-6);
    EXPECT_LE(peak_error(x, plain), 1e-6);
  }
}

TEST_P(Dense, SiluIsRightAtAnySizeAndKeepsNaN) {
  Floats gate = {-1e30F, -200, -104, -20, -1,  -1e-3F, 0, 1e-3F, 0.5F,
                 3,      20,   88,   105, 200, 1e30F,  7, -7,    NAN};
  Floats x(gate.size(), 2);
  silu_gate(Engine::of(context), {gate.data(), 1, std::ssize(x)}, {x.data(), 1, std::ssize(x)});
  for (std::size_t i = 0; i + 1 < x.size(); ++i) {
    const double truth = 2 * gate[i] / (1 + std::exp(-double{gate[i]}));
    EXPECT_NEAR(x[i], truth, 1e-6 * std::abs(truth) + 1e-37) << gate[i];
  }
  EXPECT_TRUE(std::isnan(x.back()));
}

}  // namespace
}  // namespace retain::test
