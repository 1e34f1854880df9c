#include "base/thread_pool.hpp"

#include <algorithm>
#include <chrono>
#include <system_error>

#if defined(__linux__)
#include <sched.h>
#endif

#include "base/cgroup.hpp"
#include "base/fail.hpp"

namespace retain::detail {
namespace {

/// Longer than the gaps between the jobs of one forward pass, so that no worker sleeps during it.
constexpr std::chrono::microseconds kSpinTime{200};
constexpr int kSpinsPerYield = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

int available_cores() {
  int count = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
#if defined(__linux__)
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) count = CPU_COUNT(&cores);
  // More threads would spend the quota early in each period, and all stand still for the rest.
  const double quota = cgroup_cpu_quota();
  while (count > 1 && count - 1 >= quota) --count;
#endif
  return count;
}

template <class Condition>
void ThreadPool::Signal::wait(ReadAhead& ahead, Condition is_met) {
  do {
    if (is_met()) return;
  } while (ahead.step());
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spin = 0; spin < kSpinsPerYield; ++spin) {
      if (is_met()) return;
      relax();
    }
    std::this_thread::yield();  // The thread that we wait for may need this core.
  } while (std::chrono::steady_clock::now() < deadline);

  std::unique_lock lock(mutex_);
  ++sleepers_;
  wakeup_.wait(lock, is_met);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  // The lock keeps the wake-up from falling between a sleeper's last look and its sleep.
  const std::scoped_lock lock(mutex_);
  wakeup_.notify_all();
}

ThreadPool::ThreadPool(int threads) : ahead_(threads > 1 ? threads : 0) {
  workers_.reserve(threads - 1);
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] {
        while (!stopping_) {
          work_arrived_.wait(ahead_[thread], [this] { return unclaimed_ > 0 || stopping_; });
          take_tasks(thread);
        }
      });
    }
  } catch (const std::exception& error) {
    stop();
    fail("cannot start ", threads, " threads: ", error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  work_arrived_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(const Job& job) {
  job_ = job;
  unfinished_ = job.count;
  unclaimed_ = job.count;
  work_arrived_.notify();
  take_tasks(0);
  if (!workers_.empty()) work_done_.wait(ahead_.front(), [this] { return unfinished_ == 0; });
}

void ThreadPool::take_tasks(int thread) {
  for (Index left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    job_.call(job_.task, job_.count - left, thread);
    if (--unfinished_ == 0) work_done_.notify();
    left = unclaimed_;
  }
}

}  // namespace retain::detail
