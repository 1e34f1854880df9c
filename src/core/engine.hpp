#pragma once

#include <span>

#include "core/code_paths.hpp"
#include "core/float_mode.hpp"
#include "core/memory.hpp"
#include "core/thread_pool.hpp"
#include "retain/context.hpp"

namespace retain::detail {

/// The inside of a Context.
class Engine {
 public:
  explicit Engine(const ContextOptions& options);

  static Engine& of(Context& context);

  const cpu::Kernels& kernels() const { return *kernel_set_.kernels; }
  const KernelSet& kernel_set() const { return kernel_set_; }
  std::string_view code_path() const { return kernel_set_.path.name; }
  int threads() const { return pool_.threads(); }

  /// Memory for one kernel call on each thread. It only grows.
  void reserve_scratch(Index floats_per_thread);
  std::span<float> scratch(int thread);

  /// All threads' scratch as one piece, for a job that uses none of its own.
  float* shared_scratch(Index floats) {
    reserve_scratch(divide_up(floats, threads()));
    return scratch_.data();
  }

  /// Memory that lasts across kernel calls, for a model's activations. It only grows.
  float* workspace(Index floats);

  /// Whether other threads join in a job of this many multiply-adds.
  bool shares(double work) const { return threads() > 1 && work >= kLeastSharedWork; }

  /// Calls `task(index, thread)` for each index below `count`, in the kernels' floating-point mode.
  /// `work` is that of all tasks together.
  template <class Task>
  void for_each(Index count, double work, const Task& task) {
    if (count == 1 || !shares(work)) {
      const KernelFloatMode mode;
      for (Index index = 0; index < count; ++index) task(index, 0);
    } else {
      pool_.run(count, [&](Index index, int thread) {
        const KernelFloatMode mode;
        task(index, thread);
      });
    }
  }

 private:
  /// Handing work to another core and fetching its results costs about as much as this.
  static constexpr double kLeastSharedWork = 200'000;

  const KernelSet& kernel_set_;
  ThreadPool pool_;
  AlignedFloats scratch_;
  AlignedFloats workspace_;
};

}  // namespace retain::detail
