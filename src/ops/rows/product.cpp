#include "ops/rows/product.hpp"

#include <algorithm>
#include <array>

#include "cpu/products/quant.hpp"
#include "ops/rows/model_kernels.hpp"
#include "ops/rows/quantize.hpp"
#include "ops/rows/shares.hpp"

namespace retain::detail {
namespace {

/// How many multiply-adds of integers take as long as one of floats.
constexpr double kIntegerSpeed = 3;
/// Quantising an input takes as long as this many multiply-adds.
constexpr double kWorkPerInput = 8;
/// Reading a quantised weight takes as long as multiplying so many rows by it.
constexpr Index kRowsPerRead = 2;
/// The blocks of so many rows fill whole cache lines, so that no two threads write to one.
constexpr Index kRowsPerLines = 8;
/// The outputs of a matrix are shared out in bands of so many.
constexpr Index kBand = cpu::kTileOutputs;
/// With more rows it is the arithmetic that takes the time, and x that should be in the cache.
constexpr Index kMostRowsToReadAhead = 16;
/// What a thread fetches must stay in its second-level cache, or near it.
constexpr Index kReadAheadBytes = Index{768} << 10;

cpu::InputBlock* input_blocks(Workers& workers, Index rows, Index inputs) {
  constexpr Index kFloatsPerBlock = sizeof(cpu::InputBlock) / sizeof(float);
  return reinterpret_cast<cpu::InputBlock*>(
      workers.shared_scratch(rows * cpu::tile_count(inputs) * kFloatsPerBlock));
}

Index bands_of(const Weights& weights) { return divide_up(weights.outputs, kBand); }

bool is_packed(const Projected& output) { return output.linear->weights.packing != Packing::dense; }

/// Products of the same rows. Each thread has the same share of every matrix.
class ProductJob {
 public:
  /// Quantises x, if any of the matrices needs that.
  ProductJob(Workers& workers, const Activations& x, std::span<const Projected> outputs)
      : workers_(workers), kernels_(model_kernels(workers)), x_(x) {
    for (const Projected& output : outputs) {
      if (workers.threads() == 1) break;  // A microcontroller would take long over the doubles.
      const auto weights = static_cast<double>(output.y.width * x.width);
      const auto rows = static_cast<double>(x.count);
      work_ += weights * (is_packed(output) ? (rows + kRowsPerRead) / kIntegerSpeed : rows);
    }
    if (std::ranges::none_of(outputs, is_packed)) return;
    blocks_ = input_blocks(workers, x.count, x.width);
    const cpu::Product product = product_of(outputs.front(), false);
    const double work = kWorkPerInput * static_cast<double>(x.count * x.width);
    for_each_range(workers, x.count, kRowsPerLines, work, [&](Index first, Index last) {
      kernels_.quant.quantize_inputs(product, blocks_, first, last);
    });
  }

  /// Calls `task(output, first, last)` on ranges that cover the columns of each.
  template <class Task>
  void run(std::span<const Projected> outputs, Upcoming upcoming, const Task& task) {
    if (x_.count == 0) return;
    if (!workers_.shares(work_)) {
      const KernelFloatMode mode;
      for (const Projected& output : outputs) task(output, 0, output.y.width);
      return;
    }
    Shares shares(workers_, work_);
    for (const Projected& output : outputs) shares.deal(bands_of(output.linear->weights));
    const auto join = [&](int thread) { read_ahead(shares, thread, upcoming); };
    shares.run(join, [&](int share, Index first, Index last) {
      for (const Projected& output : outputs) {
        const Index bands = bands_of(output.linear->weights);
        const Index start = shares.start(share, bands);
        const Index size = shares.size(share, bands);
        const Index from = (start + std::max<Index>(first, 0)) * kBand;
        const Index to = std::min((start + std::min(last, size)) * kBand, output.y.width);
        if (from < to) task(output, from, to);
        first -= size;
        last -= size;
      }
    });
  }

  /// Columns [first, last) of y = x·Wᵀ, or of y += x·Wᵀ
  void multiply(const Projected& output, bool accumulate, Index first, Index last) const {
    if (is_packed(output)) {
      kernels_.quant.multiply(product_of(output, accumulate), blocks_, first, last);
    } else {
      kernels_.product.multiply(product_of(output, accumulate), first, last);
    }
  }

  /// The same columns of y = linear(x)
  void project(const Projected& output, Index first, Index last) const {
    multiply(output, false, first, last);
    const Linear& linear = *output.linear;
    if (linear.scale == 1 && linear.bias.empty()) return;
    for (Index row = 0; row < x_.count; ++row) {
      float* y = output.y.row(row) + first;
      if (linear.scale != 1) kernels_.pointwise.scale(linear.scale, y, last - first, y);
      if (!linear.bias.empty()) {
        kernels_.pointwise.add(&linear.bias[first], nullptr, last - first, y);
      }
    }
  }

 private:
  /// While one thread works alone between two products, the others keep the memory busy.
  void read_ahead(const Shares& shares, int thread, Upcoming upcoming) const {
    ReadAhead* ahead = workers_.read_ahead(thread);
    if (ahead == nullptr) return;
    std::array<ReadAhead::Piece, ReadAhead::kMostPieces> pieces;
    std::size_t count = 0;
    Index room = x_.count <= kMostRowsToReadAhead ? kReadAheadBytes : 0;
    for (; room > 0 && count < std::min(pieces.size(), upcoming.size()); ++count) {
      const Weights& weights = upcoming[count];
      const auto offset = [&](int share) {
        Weights before = weights;
        before.outputs = std::min(shares.start(share, bands_of(weights)) * kBand, weights.outputs);
        return bytes_of(before);
      };
      const Index start = offset(shares.share_of(thread));
      const Index bytes = std::min(offset(shares.share_of(thread) + 1) - start, room);
      pieces[count] = {static_cast<const std::byte*>(weights.data) + start,
                       static_cast<std::size_t>(bytes)};
      room -= bytes;
    }
    ahead->assign(std::span(pieces).first(count));
  }

  cpu::Product product_of(const Projected& output, bool accumulate) const {
    return {.x = x_.data,
            .weights = output.linear->weights,
            .y = output.y.data,
            .rows = x_.count,
            .accumulate = accumulate};
  }

  Workers& workers_;
  const ModelKernels& kernels_;
  Activations x_;
  cpu::InputBlock* blocks_ = nullptr;
  double work_ = 0;
};

template <class T>
void widen_row(const Weights& weights, Index row, float* to) {
  const T* from = static_cast<const T*>(weights.data) + row * weights.inputs;
  std::transform(from, from + weights.inputs, to, [](T x) { return static_cast<float>(x); });
}

}  // namespace

void reserve_products(Workers& workers, Index rows, Index inputs) {
  input_blocks(workers, rows, inputs);
}

void project(Workers& workers, const Activations& x, std::span<const Projected> outputs,
             Upcoming upcoming) {
  ProductJob job(workers, x, outputs);
  job.run(outputs, upcoming, [&](const Projected& output, Index first, Index last) {
    job.project(output, first, last);
  });
}

void project(Workers& workers, const Activations& x, const Weights& weights, const Activations& y) {
  const Linear linear = {weights};
  project(workers, x, std::array{Projected{&linear, y}});
}

void project_gated(Workers& workers, const Activations& x, cpu::Activation f, const Projected& gate,
                   const Projected& up, Upcoming upcoming) {
  const cpu::PointwiseKernels& kernels = model_kernels(workers).pointwise;
  ProductJob job(workers, x, std::array{gate, up});
  job.run({&up, 1}, upcoming, [&](const Projected&, Index first, Index last) {
    job.project(gate, first, last);
    job.project(up, first, last);
    for (Index row = 0; row < x.count; ++row) {
      float* y = up.y.row(row) + first;
      kernels.activate(f, gate.y.row(row) + first, y, last - first, y);
    }
  });
}

void add_projection(Workers& workers, const Activations& x, const Weights& weights,
                    const Activations& y, Upcoming upcoming) {
  const Linear linear = {weights};
  const std::array outputs = {Projected{&linear, y}};
  ProductJob job(workers, x, outputs);
  job.run(outputs, upcoming, [&](const Projected& output, Index first, Index last) {
    job.multiply(output, true, first, last);
  });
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
