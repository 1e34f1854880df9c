#include "ops/rows/product.hpp"

#include <cmath>

#include "support/problem.hpp"

namespace retain::test {
namespace {

using detail::Workers;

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
  project(Workers::of(threaded), {x.data(), rows, inputs}, weights,
          {together.data(), rows, outputs});
  EXPECT_LE(relative_error(together, truth), kTolerance);

  Floats singly = normal(rows * outputs, 3);
  for (Index i = 0; i < rows * outputs; ++i) together[i] += singly[i];
  for (Index row = 0; row < rows; ++row) {
    add_projection(Workers::of(single), {&x[row * inputs], 1, inputs}, weights,
                   {&singly[row * outputs], 1, outputs});
  }
  EXPECT_TRUE(same_bits(singly, together));
}

TEST_P(Dense, ProductsAreAccurateAndTheSameInAnyBatch) {
  Context threaded = make_context(3);
  for (const auto& [rows, outputs, inputs] : {std::array<Index, 3>{1, 3, 1},
                                              {5, 7, 3},
                                              {2, 40, 3},
                                              {11, 101, 37},
                                              {23, 130, 128},
                                              {29, 18, 4100}}) {
    expect_product<float>(context, threaded, DType::f32, rows, outputs, inputs);
    expect_product<BFloat16>(context, threaded, DType::bf16, rows, outputs, inputs);
    expect_product<Float16>(context, threaded, DType::f16, rows, outputs, inputs);
  }
}

}  // namespace
}  // namespace retain::test
