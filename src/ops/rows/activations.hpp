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

/// Calls `task(first, last)` on ranges that cover [0, count) and start at multiples of `step`.
template <class Task>
void for_each_range(Workers& workers, Index count, Index step, double work, const Task& task) {
  // Several tasks for each thread, so that one that starts late does not hold up the rest.
  constexpr Index kTasksPerThread = 4;
  if (count == 0) return;
  const Index tasks = workers.shares(work) ? workers.threads() * kTasksPerThread : 1;
  const Index share = round_up(divide_up(count, tasks), step);
  workers.for_each(divide_up(count, share), work, [&](Index index, int) {
    task(index * share, std::min(count, (index + 1) * share));
  });
}

}  // namespace retain::detail
