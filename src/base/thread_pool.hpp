#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "base/memory.hpp"
#include "base/read_ahead.hpp"

namespace retain::detail {

#if defined(RETAIN_BARE_METAL)

inline int available_cores() { return 1; }

/// The caller alone.
class ThreadPool {
 public:
  explicit ThreadPool(int /*threads*/) {}

  template <class Task>
  void run(Index count, const Task& task) {
    for (Index index = 0; index < count; ++index) task(index, 0);
  }
  ReadAhead* read_ahead(int /*thread*/) { return nullptr; }
};

#else

/// The cores that this process may run on, or its CPU quota, rounded up, if that is less.
int available_cores();

/// Fork and join, for one caller at a time, who works too. Idle threads spin briefly and then
/// sleep. A job waits for its tasks and never for a thread, so more threads than cores do no harm.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls `task(index, thread)` for each index below `count`, and allocates nothing. The caller is
  /// thread 0. Tasks must not throw.
  template <class Task>
  void run(Index count, const Task& task) {
    const auto call = [](const void* erased, Index index, int thread) {
      (*static_cast<const Task*>(erased))(index, thread);
    };
    run({call, &task, count});
  }

  /// What a thread fetches while it waits, for its own tasks to set. Null in a pool of one thread.
  ReadAhead* read_ahead(int thread) { return ahead_.empty() ? nullptr : &ahead_[thread]; }

 private:
  struct Job {
    void (*call)(const void* task, Index index, int thread);
    const void* task;
    Index count;
  };

  /// A place to wait for a condition on atomics: by spinning at first, and then asleep.
  class Signal {
   public:
    template <class Condition>
    void wait(ReadAhead& ahead, Condition is_met);
    /// Call after making the condition true. It takes no lock unless somebody sleeps.
    void notify();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable wakeup_;
  };

  void run(const Job& job);
  void take_tasks(int thread);
  void stop();

  /// Read only by a thread that holds an unfinished task, which keeps it from changing.
  Job job_ = {};
  std::atomic<Index> unclaimed_ = 0;
  std::atomic<Index> unfinished_ = 0;
  std::atomic<bool> stopping_ = false;
  Signal work_arrived_;
  Signal work_done_;
  std::vector<ReadAhead> ahead_;
  std::vector<std::thread> workers_;
};

#endif

}  // namespace retain::detail
