#pragma once

#include <optional>
#include <span>
#include <utility>

#include "base/float_mode.hpp"
#include "base/memory.hpp"
#include "base/platform.hpp"
#include "base/thread_pool.hpp"
#include "ops/code_paths.hpp"
#include "retain/context.hpp"

namespace retain::detail {

constexpr int kMostThreads = kHasThreads ? 1024 : 1;

/// The inside of a Context: threads, their scratch, and the kernels that they run.
class Workers : public Placeable {
 public:
  explicit Workers(const ContextOptions& options);

  static Workers& of(Context& context);

  const cpu::Kernels& kernels() const { return *kernel_set_.kernels; }
  const KernelSet& kernel_set() const { return kernel_set_; }
  std::string_view code_path() const { return kernel_set_.path.name; }
  int threads() const { return kHasThreads ? threads_ : 1; }
  int block_limit() const { return block_limit_; }

  /// From now on the scratch and the workspace lie in `memory`, and asking for more throws Error.
  void confine_to(std::span<float> memory);
  /// The size of memory that would hold both as they are now.
  std::size_t bytes() const { return (scratch_.size() + workspace_.size()) * sizeof(float); }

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

  /// What a thread fetches while it waits, for its own tasks to set. Null unless they are our own.
  ReadAhead* read_ahead(int thread) { return pool_.read_ahead(thread); }

  /// Calls `task(index, thread)` for each index below `count`, in the kernels' floating-point mode.
  /// `work` is that of all tasks together.
  template <class Task>
  void for_each(Index count, double work, const Task& task) {
    if (count == 1 || !shares(work)) {
      const KernelFloatMode mode;
      for (Index index = 0; index < count; ++index) task(index, 0);
    } else {
      share(count, [&](Index index, int thread) {
        const KernelFloatMode mode;
        task(index, thread);
      });
    }
  }

  /// Whether the last to ask named the same memory, which may then still be in the cache.
  bool returns_to(const void* memory) { return std::exchange(last_memory_, memory) == memory; }

 private:
  /// Handing work to another core and fetching its results costs about as much as this.
  static constexpr double kLeastSharedWork = 200'000;

  using ErasedTask = void (*)(const void* task, Index index, int thread);

  template <class Task>
  void share(Index count, const Task& task) {
    if (executor_.run == nullptr) return pool_.run(count, task);
    hand_to_executor(count, &task, [](const void* erased, Index index, int thread) {
      (*static_cast<const Task*>(erased))(index, thread);
    });
  }
  void hand_to_executor(Index count, const void* task, ErasedTask call);
  void require_room(Index scratch_floats, Index workspace_floats);

  const KernelSet& kernel_set_;
  int threads_;
  int block_limit_;
  Executor executor_;
  ThreadPool pool_;
  const void* last_memory_ = nullptr;

  // They lie at the two ends of the caller's memory if there is any, and otherwise in our own.
  std::span<float> scratch_;
  std::span<float> workspace_;
  std::optional<std::span<float>> callers_memory_;
  AlignedFloats own_scratch_;
  AlignedFloats own_workspace_;
};

}  // namespace retain::detail
