// What the stepping thread shares with the threads that hold jobs.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "retain/scheduler.hpp"

namespace retain::detail {

/// A scheduler's lock, which its jobs keep alive.
struct Hub {
  /// With the lock held: there may be work for a step.
  void stir() {
    is_stirred = true;
    has_work.notify_all();
  }

  std::mutex mutex;
  std::condition_variable has_work;
  bool is_stirred = false;
};

/// The inside of a Job. The hub's lock guards it.
struct Mailbox {
  std::shared_ptr<Hub> hub;
  std::condition_variable has_news;
  std::vector<Event> events;
  Usage usage;
  bool is_cancelled = false;
  bool has_ended = false;
  std::optional<std::string> failure;
};

/// Throws Error if `seconds` is negative or NaN. It may be infinite.
std::chrono::steady_clock::time_point time_after(double seconds);

}  // namespace retain::detail
