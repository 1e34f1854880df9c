#include "generate/serving/chores.hpp"

#include <utility>

namespace retain::detail {

Chores::~Chores() {
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
  }
  has_news_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Chores::post(std::function<void()> chore) {
  const std::scoped_lock lock(mutex_);
  if (threads_.size() < most_threads_) threads_.emplace_back([this] { serve(); });
  waiting_.push_back(std::move(chore));
  has_news_.notify_one();
}

void Chores::serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    has_news_.wait(lock, [&] { return is_ending_ || !waiting_.empty(); });
    if (waiting_.empty()) return;
    const std::function<void()> chore = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    chore();
  }
}

}  // namespace retain::detail
