// The dense float32 rows that pass between a model's operations. A row's result never depends on
// the other rows or on the number of threads. The model has checked the sizes.
#pragma once

#include <algorithm>

#include "ops/workers.hpp"

namespace retain::detail {

/// [count, width]
struct Activations {
  float* data;
  Index count;
  Index width;

  float* row(Index index) const { return data + index * width; }
  Activations rows(Index first, Index length) const { return {row(first), length, width}; }
  /// The same numbers with each row cut into `heads` rows.
  Activations per_head(Index heads) const { return {data, count * heads, width / heads}; }
};

/// What a pointwise kernel spends on x, in multiply-adds of a matrix product.
inline double pointwise_work(const Activations& x) {
  return 8 * static_cast<double>(x.count * x.width);
}

/// What for_each_range does with a job that is worth sharing.
void share_ranges(Workers& workers, Index count, Index step, double work, const void* task,
                  void (*call)(const void* task, Index first, Index last));

/// Calls `task(first, last)` on ranges that cover [0, count) and start at multiples of `step`.
template <class Task>
void for_each_range(Workers& workers, Index count, Index step, double work, const Task& task) {
  if (count == 0) return;
  if (count <= step || !workers.shares(work)) {
    const KernelFloatMode mode;
    task(0, count);
    return;
  }
  share_ranges(workers, count, step, work, &task, [](const void* erased, Index first, Index last) {
    (*static_cast<const Task*>(erased))(first, last);
  });
}

}  // namespace retain::detail
