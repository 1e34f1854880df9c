#include <list>

#include "cuda/device_rows.hpp"
#include "ops/rows/quantize.hpp"

namespace retain::test {
namespace {

using detail::Linear;
using detail::Packing;
using detail::Projected;
using detail::Weights;

struct StoredAs {
  DType dtype;
  Packing packing = Packing::dense;
};
constexpr StoredAs kDense[] = {{DType::f32}, {DType::bf16}, {DType::f16}};
constexpr StoredAs kTypes[] = {
    kDense[0], kDense[1], kDense[2], {DType::f32, Packing::q8}, {DType::f32, Packing::q4}};

template <class T>
void store_as(const Floats& values, std::vector<std::int8_t>& bytes) {
  const std::vector<T> stored(values.begin(), values.end());
  std::memcpy(bytes.data(), stored.data(), bytes.size());
}

class CudaProducts : public RowsTest {
 protected:
  /// It is on the device too.
  Weights matrix(const Floats& values, Index inputs, StoredAs type) {
    Weights weights = {nullptr, type.dtype, std::ssize(values) / inputs, inputs, type.packing};
    std::vector<std::int8_t>& bytes = storage_.emplace_back(detail::bytes_of(weights));
    if (type.packing != Packing::dense) {
      detail::quantize(workers(), values, inputs, type.packing, bytes.data());
    } else if (type.dtype == DType::f32) {
      store_as<float>(values, bytes);
    } else {
      (type.dtype == DType::bf16 ? store_as<BFloat16> : store_as<Float16>)(values, bytes);
    }
    weights.data = bytes.data();
    parameters.add(weights);
    return weights;
  }
  Weights matrix(Index outputs, Index inputs, StoredAs type) {
    return matrix(normal(outputs * inputs, 2 + storage_.size()), inputs, type);
  }

  /// x·Wᵀ, in calls of so many rows.
  Floats product(const TwinRows& x, const Weights& weights, const std::vector<Index>& counts) {
    const TwinRows y(x.host.count, weights.outputs);
    const Linear linear = {weights};
    Index first = 0;
    for (const Index count : counts) {
      const Projected output = {&linear, y.device.rows(first, count)};
      project(step(), parameters, x.device.rows(first, count), {&output, 1});
      first += count;
    }
    step().run();
    return y.from_device();
  }

 private:
  std::list<std::vector<std::int8_t>> storage_;
};

/// The largest error of an element, as a share of what its terms' squares add up to.
double error_from_float64(const TwinRows& x, const Weights& weights, const Floats& y) {
  Floats row(weights.inputs);
  std::vector<double> errors;
  for (Index output = 0; output < weights.outputs; ++output) {
    detail::copy_row(weights, output, row.data());
    for (Index i = 0; i < x.host.count; ++i) {
      double sum = 0;
      double squares = 0;
      const float* inputs = x.host.row(i);
      for (const double weight : row) {
        const double term = weight * *inputs++;
        sum += term;
        squares += term * term;
      }
      errors.push_back(std::abs(y[i * weights.outputs + output] - sum) / std::sqrt(squares));
    }
  }
  return std::ranges::any_of(errors, [](double e) { return std::isnan(e); }) ? NAN
                                                                             : detail::peak(errors);
}

TEST_F(CudaProducts, EveryTypeAndSizeOfPatchGivesTheSameRightBits) {
  // The last has eight slices, of more tiles than any warp loads at once, and a short last one.
  for (const auto& [outputs, inputs] : {std::pair(1, 1), {70, 45}, {33, 160}, {5, 2200}}) {
    for (const StoredAs type : kTypes) {
      SCOPED_TRACE(testing::Message() << inputs << " inputs, type " << static_cast<int>(type.dtype)
                                      << ", packing " << static_cast<int>(type.packing));
      const Weights weights = matrix(outputs, inputs, type);
      const TwinRows x(18, inputs);
      const Floats y = product(x, weights, {18});
      EXPECT_TRUE(same_bits(product(x, weights, {1, 2, 14, 1}), y));
      if (type.packing == Packing::dense) {
        EXPECT_LE(error_from_float64(x, weights, y), 1e-6);
      } else {
        const TwinRows cpu(18, outputs);
        detail::project(workers(), x.host, weights, cpu.host);
        EXPECT_LE(relative_error(y, cpu.floats), 3e-7);
        EXPECT_LE(error_from_float64(x, weights, y), 0.03);
      }
    }
  }
}

TEST_F(CudaProducts, AFullPassHasTheBitsOfItsPieces) {
  const TwinRows x(192, 160);
  for (const StoredAs type : kTypes) {
    const Weights weights = matrix(9, 160, type);
    EXPECT_TRUE(
        same_bits(product(x, weights, {192}), product(x, weights, {1, 8, 16, 17, 0, 33, 116, 1})));
  }
}

TEST_F(CudaProducts, NeitherInputsNorBfloat16WeightsAreHeldToTheRangeOfFloat16) {
  Floats inputs = normal(Index{3} * 64, 1);
  Floats values = normal(Index{3} * 64, 2);
  constexpr float kSizes[] = {1e-15F, 1, 1e15F};
  for (int i = 0; i < 3 * 64; ++i) {
    inputs[i] *= kSizes[i / 64] * (i == 70 ? 1e5F : 1);
    values[i] *= kSizes[i / 64] * (i == 70 ? 1e-5F : 1);
  }
  const TwinRows x(inputs, 64);
  for (const Weights& weights :
       {matrix(values, 64, kDense[0]), matrix(values, 64, kDense[1]), matrix(3, 64, kDense[2])}) {
    EXPECT_LE(error_from_float64(x, weights, product(x, weights, {3})), 1e-6);
  }
}

TEST_F(CudaProducts, WhatIsNotFiniteSpoilsOnlyItsOwnRowOrOutput) {
  Floats inputs = normal(Index{4} * 40, 1);
  inputs[3] = NAN;
  inputs[79] = INFINITY;
  std::fill_n(&inputs[120], 40, 0.0F);
  const TwinRows x(inputs, 40);
  for (const StoredAs type : kTypes) {
    const bool is_dense = type.packing == Packing::dense;
    Floats values = normal(Index{2} * 40, 2);
    if (is_dense) values[50] = NAN;
    const Floats y = product(x, matrix(values, 40, type), {4});
    for (int i = 0; i < 8; ++i) EXPECT_EQ(std::isfinite(y[i]), i >= 4 && (i % 2 == 0 || !is_dense));
    EXPECT_EQ(y[6], 0);
  }
}

TEST_F(CudaProducts, MatricesOfAnyTypesShareACall) {
  for (const Index rows : {1, 17}) {
    const TwinRows x(rows, 40);
    std::list<Linear> linears;
    std::list<TwinRows> ys;
    std::vector<Projected> on_host;
    std::vector<Projected> on_device;
    for (const int type : {1, 3, 2, 1, 0, 1, 1, 4, 2, 1}) {  // More of 16 bits than a launch takes.
      const Index outputs = 3 + 7 * std::ssize(ys);
      const Linear& linear = linears.emplace_back(Linear{
          matrix(outputs, 40, kTypes[type]), type == 1 ? normal(outputs, 5) : Floats(), 0.5F});
      parameters.add(linear.bias);
      const TwinRows& y = ys.emplace_back(rows, outputs);
      on_host.push_back({&linear, y.host});
      on_device.push_back({&linear, y.device});
    }
    detail::project(workers(), x.host, on_host);
    project(step(), parameters, x.device, on_device);
    for (const TwinRows& y : ys) EXPECT_TRUE(twins_agree(y));
    parameters = parameters.matrices();
  }
}

TEST_F(CudaProducts, AFeedForwardLayerAgreesWithTheCpu) {
  const Floats bias = normal(32, 3);
  parameters.add(bias);
  for (const auto& [rows, gate_type] : {std::pair(1, 1), {3, 3}, {17, 1}}) {
    const Linear gate = {matrix(70, 32, kTypes[gate_type]), {}, 0.25F};
    const Linear up = {matrix(70, 32, kTypes[1])};
    const Weights down = matrix(32, 70, kTypes[2]);
    const TwinRows x(rows, 32);
    const TwinRows gates(rows, 70);
    const TwinRows inner(rows, 70);
    detail::project_gated(workers(), x.host, Activation::silu, {&gate, gates.host},
                          {&up, inner.host});
    project_gated(step(), parameters, x.device, Activation::silu, {&gate, gates.device},
                  {&up, inner.device});
    // This cannot join the product, and of the two biases only the first can.
    detail::activate(workers(), Activation::relu, inner.host);
    activate(step(), Activation::relu, inner.device);
    detail::add_projection(workers(), inner.host, down, x.host);
    add_projection(step(), parameters, inner.device, down, x.device);
    for (int i = 0; i < 2; ++i) {
      detail::add_bias(workers(), bias, x.host);
      add_bias(step(), parameters, bias, x.device);
    }
    EXPECT_TRUE(twins_agree(x));
  }
}

TEST_F(CudaProducts, ALookUpIsExact) {
  const std::vector<Token> tokens = {40, -1, 0, 25, 40};
  Floats values = normal(Index{41} * 45, 2);
  for (int i = 0; i < 45; ++i) values[i] = i < 32 ? std::ldexp(-255.0F, -i) : 0;
  for (const StoredAs type : kTypes) {
    const Weights weights = matrix(values, 45, type);
    const TwinRows x(5, 45);
    for (const Index i : {0, 2, 3, 4}) detail::copy_row(weights, tokens[i], x.host.row(i));
    look_up(step(), parameters, weights, tokens, x.device);
    EXPECT_TRUE(twins_agree(x, 0));
  }
}

TEST_F(CudaProducts, AMatrixIsUploadedOnceAndInPieces) {
  const Index inputs = 1 << 16;  // Each band is then a piece.
  const Weights weights = matrix(17, inputs, kTypes[0]);
  parameters.add(weights);
  EXPECT_EQ(parameters.bytes(), 32 * inputs * sizeof(float));
  const TwinRows x(1, inputs);
  detail::copy_row(weights, 16, x.host.data);
  look_up(step(), parameters, weights, std::vector<Token>{16}, x.device);
  EXPECT_TRUE(twins_agree(x, 0));
  EXPECT_TRUE(refuses([&] { parameters.add({nullptr, DType::f32, 1, inputs << 10}); }, "a side"));
  EXPECT_TRUE(refuses([&] { parameters.of(x.floats); }, "not on the device"));
}

}  // namespace
}  // namespace retain::test
