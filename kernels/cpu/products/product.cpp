// y = x·Wᵀ as dot products along the rows of W, which is read in place from the checkpoint.
#include "cpu/products/product.hpp"

#include "cpu/common/simd.hpp"

namespace retain::cpu::RETAIN_ISA {
namespace {

/// A tile is kRows rows of x against kOutputs rows of W: with its operands, it fills the registers.
constexpr int kRows = kHas32Registers ? 6 : 3;
constexpr int kOutputs = 4;
/// Bytes of x that are run against all of W at a time, so that they stay in the second-level cache.
constexpr Index kSlabBytes = Index{256} << 10;
/// A model whose matrices are no larger than this lies in the cache as a whole.
constexpr Index kMostSmallWeights = 16'384;

/// As many weights as a tile uses in one step.
template <class T>
HWY_INLINE void prefetch(const T* weights) {
  constexpr Index kPerLine = 64 / sizeof(T);
  for (Index i = 0; i < kOutputs * kLanes; i += kPerLine) __builtin_prefetch(weights + i, 0, 2);
}

/// The first tile to use some outputs' weights asks for those of the next outputs.
template <int Rows, class T>
HWY_INLINE void multiply_tile(const Product& product, Index row, Index output, Index outputs,
                              bool is_first) {
  const Index inputs = product.weights.inputs;
  const float* x = product.x + row * inputs;
  const T* weights[kOutputs];
  Vec sums[Rows][kOutputs];
  RETAIN_UNROLL
  for (int c = 0; c < kOutputs; ++c) {
    // Past the last output, the last is computed again and dropped.
    weights[c] =
        static_cast<const T*>(product.weights.data) + (output + min(c, outputs - 1)) * inputs;
    RETAIN_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r][c] = zero();
  }

  const auto add_terms = [&](Index i, Index count) __attribute__((always_inline)) {
    Vec xs[Rows];
    RETAIN_UNROLL
    for (int r = 0; r < Rows; ++r) xs[r] = load_first(x + r * inputs + i, count);
    RETAIN_UNROLL
    for (int c = 0; c < kOutputs; ++c) {
      const Vec weight = load_first(weights[c] + i, count);
      RETAIN_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r][c] = hn::MulAdd(xs[r], weight, sums[r][c]);
    }
  };
  Index i = 0;
  for (; i + kLanes <= inputs; i += kLanes) {
    if (kPrefetches && is_first) prefetch(weights[0] + (inputs + i) * kOutputs);
    add_terms(i, kLanes);
  }
  if (HWY_UNLIKELY(i < inputs)) add_terms(i, inputs - i);

  RETAIN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    float* y = product.y + (row + r) * product.weights.outputs + output;
    const Quad dots = sum_lanes(sums[r]);
    if (HWY_LIKELY(outputs == kOutputs)) {
      store_quad(product.accumulate ? load_quad(y) + dots : dots, y);
    } else {
      float lanes[kOutputs];
      store_quad(dots, lanes);
      for (Index c = 0; c < outputs; ++c) y[c] = product.accumulate ? y[c] + lanes[c] : lanes[c];
    }
  }
}

template <class T>
HWY_NOINLINE void multiply_as(const Product product, Index first, Index last) {
  const Index slab =
      (kSlabBytes / (product.weights.inputs * Index{sizeof(float)} * kRows) + 1) * kRows;
  for (Index top = 0; top < product.rows; top += slab) {
    const Index bottom = min(top + slab, product.rows);
    for (Index output = first; output < last; output += kOutputs) {
      const Index outputs = min(kOutputs, last - output);
      Index row = top;
      for (; row + kRows <= bottom; row += kRows) {
        multiply_tile<kRows, T>(product, row, output, outputs, row == top);
      }
      for (; !kIsCompact && row + 2 <= bottom; row += 2)
        multiply_tile<2, T>(product, row, output, outputs, row == top);
      for (; row < bottom; ++row) multiply_tile<1, T>(product, row, output, outputs, row == top);
    }
  }
}

/// One row of x against a matrix that stays in the cache. Its rows are so short that fetching ahead
/// and finding a tile's addresses would cost more than the sums, which are those of multiply_tile.
/// Returns the first output that it has left.
HWY_NOINLINE Index multiply_small(const Product product, Index first, Index last) {
  const Index inputs = product.weights.inputs;
  const Index whole = inputs / kLanes * kLanes;
  const Vec rest = kLanes > 1 ? load_first(product.x + whole, inputs - whole) : zero();
  const auto is_in_rest = hn::FirstN(Floats(), inputs - whole);
  // The last vector of a row reaches into later rows, but must not leave the matrix.
  if (whole < inputs) last = min(last, product.weights.outputs - kLanes / inputs - 1);
  for (; first + kOutputs <= last; first += kOutputs) {
    const float* weights = static_cast<const float*>(product.weights.data) + first * inputs;
    Vec sums[kOutputs] = {zero(), zero(), zero(), zero()};
    const auto add_terms = [&](Index i) __attribute__((always_inline)) {
      const Vec x = load(product.x + i);
      RETAIN_UNROLL
      for (int c = 0; c < kOutputs; ++c)
        sums[c] = hn::MulAdd(x, load(weights + c * inputs + i), sums[c]);
    };
    Index i = 0;
    for (; kLanes == 1 && i + kPanel <= whole; i += kPanel) {  // Or the loop would cost the most.
      RETAIN_UNROLL
      for (int j = 0; j < kPanel; ++j) add_terms(i + j);
    }
    for (; i < whole; i += kLanes) add_terms(i);
    if (whole < inputs) {
      RETAIN_UNROLL
      for (int c = 0; c < kOutputs; ++c) {
        const Vec weight = hn::IfThenElseZero(is_in_rest, load(weights + c * inputs + whole));
        sums[c] = hn::MulAdd(rest, weight, sums[c]);
      }
    }
    const Quad dots = sum_lanes(sums);
    store_quad(product.accumulate ? load_quad(product.y + first) + dots : dots, product.y + first);
  }
  return first;
}

void multiply(const Product& product, Index first, Index last) {
  if (product.rows == 1 && product.weights.dtype == DType::f32 &&
      (!kPrefetches || product.weights.outputs * product.weights.inputs <= kMostSmallWeights)) {
    first = multiply_small(product, first, last);
    if (first == last) return;
  }
  switch (product.weights.dtype) {
    case DType::f32:
      return multiply_as<float>(product, first, last);
    case DType::bf16:
      return multiply_as<BFloat16>(product, first, last);
    case DType::f16:
      return multiply_as<Float16>(product, first, last);
  }
}

}  // namespace

extern constinit const ProductKernels kProductKernels = {.multiply = multiply};

}  // namespace retain::cpu::RETAIN_ISA
