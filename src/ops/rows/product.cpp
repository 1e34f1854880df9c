#include "ops/rows/product.hpp"

#include <algorithm>

#include "cpu/products/quant.hpp"
#include "ops/rows/model_kernels.hpp"
#include "ops/rows/quantize.hpp"

namespace retain::detail {
namespace {

/// How many multiply-adds of integers take as long as one of floats.
constexpr double kIntegerSpeed = 3;
/// Quantising an input takes as long as this many multiply-adds.
constexpr double kWorkPerInput = 8;

cpu::InputBlock* input_blocks(Workers& workers, Index rows, Index inputs) {
  constexpr Index kFloatsPerBlock = sizeof(cpu::InputBlock) / sizeof(float);
  return reinterpret_cast<cpu::InputBlock*>(
      workers.shared_scratch(rows * cpu::tile_count(inputs) * kFloatsPerBlock));
}

void multiply_packed(Workers& workers, const cpu::Product& product, double work) {
  const cpu::QuantKernels& kernels = model_kernels(workers).quant;
  const Weights& weights = product.weights;
  cpu::InputBlock* blocks = input_blocks(workers, product.rows, weights.inputs);
  const double input_work = kWorkPerInput * static_cast<double>(product.rows * weights.inputs);
  for_each_range(workers, product.rows, 1, input_work, [&](Index first, Index last) {
    kernels.quantize_inputs(product, blocks, first, last);
  });
  for_each_range(workers, weights.outputs, cpu::kTileOutputs, work / kIntegerSpeed,
                 [&](Index first, Index last) { kernels.multiply(product, blocks, first, last); });
}

void multiply(Workers& workers, const cpu::Product& product) {
  if (product.rows == 0) return;
  const Weights& weights = product.weights;
  const auto work = static_cast<double>(product.rows * weights.outputs * weights.inputs);
  if (weights.packing != Packing::dense) return multiply_packed(workers, product, work);
  // Whole cache lines of y, so that no two threads write to one.
  for_each_range(workers, weights.outputs, cpu::kPanel, work, [&](Index first, Index last) {
    model_kernels(workers).product.multiply(product, first, last);
  });
}

template <class T>
void widen_row(const Weights& weights, Index row, float* to) {
  const T* from = static_cast<const T*>(weights.data) + row * weights.inputs;
  std::transform(from, from + weights.inputs, to, [](T x) { return static_cast<float>(x); });
}

}  // namespace

void reserve_products(Workers& workers, Index rows, Index inputs) {
  input_blocks(workers, rows, inputs);
}

void project(Workers& workers, const Activations& x, const Weights& weights, const Activations& y) {
  multiply(workers,
           {.x = x.data, .weights = weights, .y = y.data, .rows = x.count, .accumulate = false});
}

void add_projection(Workers& workers, const Activations& x, const Weights& weights,
                    const Activations& y) {
  multiply(workers,
           {.x = x.data, .weights = weights, .y = y.data, .rows = x.count, .accumulate = true});
}

void copy_row(const Weights& weights, Index row, float* to) {
  if (weights.packing != Packing::dense) return dequantize_row(weights, row, to);
  switch (weights.dtype) {
    case DType::f32:
      return widen_row<float>(weights, row, to);
    case DType::bf16:
      return widen_row<BFloat16>(weights, row, to);
    case DType::f16:
      return widen_row<Float16>(weights, row, to);
  }
}

Index bytes_of(const Weights& weights) {
  return weights.packing == Packing::dense
             ? weights.outputs * weights.inputs * size_of(weights.dtype)
             : packed_bytes(weights.packing, weights.outputs, weights.inputs);
}

}  // namespace retain::detail
