#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "generate/serving/mailbox.hpp"
#include "generate/serving/stepper.hpp"

namespace retain::detail {

/// The inside of a Scheduler: which requests are live, and which thread has each.
class Dispatcher {
 public:
  Dispatcher(const Model& model, const SchedulerOptions& options, PrefixCache cache);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  std::shared_ptr<Mailbox> submit(const Request& request);
  bool step();
  void run();
  void stop(double seconds);
  SchedulerStatistics statistics() const;

 private:
  struct Entry {
    std::unique_ptr<Task> task;
    std::shared_ptr<Mailbox> mailbox;
    bool is_live = false;
    Index times_passed = 0;   ///< By later requests, while it did not fit.
    bool is_away = false;     ///< A chore has its task.
    bool is_awaited = false;  ///< The next roll call waits a little for it to come back.
    bool has_left_state = false;
    // As the roll call found them.
    bool is_paused = false;
    bool is_cancelled = false;
  };
  using Place = std::list<Entry>::iterator;

  void require_place();
  void admit();
  std::vector<Place> call_roll();
  bool follow_up(Place entry);
  template <class Post>
  void send_away(Entry& entry, const Post& post);
  void deliver(Entry& entry);
  void finish(Place entry);

  Model model_;
  SchedulerOptions options_;
  PrefixCache cache_;
  CacheStore& store_;
  RequestPlanner planner_;
  std::mutex stepping_;
  Stepper stepper_;
  std::string arithmetic_;

  // The hub's lock guards these.
  std::shared_ptr<Hub> hub_ = std::make_shared<Hub>();
  std::list<Entry> entries_;  ///< Oldest first.
  Index live_choices_ = 0;
  std::optional<std::chrono::steady_clock::time_point> deadline_;
  SchedulerStatistics statistics_;

  // Apart, so that a request which is being written never waits for another's file.
  Chores starter_ = Chores(2);
  Chores copier_ = Chores(1);
};

}  // namespace retain::detail
