#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace retain::detail {

/// Threads for what is too slow to do within a step. Destroying it waits for all that was posted.
class Chores {
 public:
  /// They start when they are first needed.
  explicit Chores(std::size_t threads) : most_threads_(threads) {}
  Chores(const Chores&) = delete;
  Chores& operator=(const Chores&) = delete;
  ~Chores();

  /// Chores begin in the order of their posting, and must not throw.
  void post(std::function<void()> chore);

 private:
  void serve();

  std::size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::deque<std::function<void()>> waiting_;
  bool is_ending_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace retain::detail
