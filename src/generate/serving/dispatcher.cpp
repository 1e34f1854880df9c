#include "generate/serving/dispatcher.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/fail.hpp"
#include "model/model_data.hpp"

namespace retain::detail {
namespace {

constexpr double kUsualLiveBytes = 4.0 * (1 << 30);
constexpr Index kMostRequests = Index{1} << 20;
/// The share of a step's time for which it waits for a chore.
constexpr double kPatience = 0.1;
/// A state is small if a tenant's memory holds so many.
constexpr std::size_t kSmallStates = 16;

SchedulerOptions with_defaults(SchedulerOptions options, const Model& model) {
  require(options.most_live >= 1 && options.most_live <= kMostRequests,
          "most_live must be from 1 to ", kMostRequests, ", not ", options.most_live);
  require(options.most_queued >= 0 && options.most_queued <= kMostRequests,
          "most_queued must be from 0 to ", kMostRequests, ", not ", options.most_queued);
  if (options.live_bytes == 0) {
    options.live_bytes = static_cast<std::size_t>(
        std::min(kUsualLiveBytes, data_of(model).placement->memory_bytes() / 4));
  }
  return options;
}

}  // namespace

Dispatcher::Dispatcher(const Model& model, const SchedulerOptions& options, PrefixCache cache)
    : model_(for_text(model)),
      options_(with_defaults(options, model)),
      cache_(std::move(cache)),
      store_(CacheStore::of(cache_)),
      planner_(model, options_, store_.memory_share() / kSmallStates),
      stepper_(model, options_),
      arithmetic_(store_.arithmetic_of(model, stepper_.context())) {}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory, with chores still out.
Dispatcher::~Dispatcher() {
  stop(0);
  run();
}

std::shared_ptr<Mailbox> Dispatcher::submit(const Request& request) {
  store_.require_tenant(request.tenant);
  require(request.choices >= 1 && request.choices <= options_.most_live,
          "the number of choices must be from 1 to ", options_.most_live,
          ", the most that run in parallel, not ", request.choices);
  std::unique_lock lock(hub_->mutex);
  require_place();  // Before the cost of tokenizing, too.
  lock.unlock();

  auto task = std::make_unique<Task>(planner_.plan(request), model_, store_, arithmetic_);
  require(task->plan().bytes <= options_.live_bytes, "the request's streams could take ",
          task->plan().bytes, " bytes, but all live requests have only ", options_.live_bytes,
          "; ask for fewer choices or tokens");
  auto mailbox = std::make_shared<Mailbox>();
  mailbox->hub = hub_;
  mailbox->usage = task->usage();

  lock.lock();
  require_place();
  entries_.push_back({std::move(task), mailbox});
  hub_->stir();
  return mailbox;
}

void Dispatcher::require_place() {
  const Index most = options_.most_live + options_.most_queued;
  if (!deadline_ && std::ssize(entries_) < most) return;
  ++statistics_.refused;
  throw Busy(deadline_ ? "the scheduler is stopping"
                       : concat("there are ", most, " requests already; try again later"));
}

bool Dispatcher::step() {
  const std::scoped_lock stepping(stepping_);
  while (true) {
    const std::vector<Place> present = call_roll();
    std::vector<Task*> ready;
    for (const auto& entry : present) {
      Task& task = *entry->task;
      if (entry->is_cancelled && !task.has_ended()) task.attempt([&] { task.cancel(); });
      if (!task.has_ended() && !entry->is_paused && !task.needs_tending()) ready.push_back(&task);
    }
    bool has_worked = !ready.empty();
    if (has_worked) {
      const Stepper::Done done = stepper_.step(ready);
      const std::scoped_lock lock(hub_->mutex);
      ++statistics_.steps;
      statistics_.step_seconds += done.seconds;
      statistics_.tokens_read += done.tokens_read;
      statistics_.tokens_written += done.tokens_written;
    }
    for (const auto& entry : present) has_worked |= follow_up(entry);
    if (has_worked) return true;

    std::unique_lock lock(hub_->mutex);
    if (!hub_->is_stirred && std::ranges::none_of(entries_, &Entry::is_away)) return false;
    hub_->has_work.wait(lock, [&] { return hub_->is_stirred; });
  }
}

/// A request that does not fit is passed by those that do, but not for ever.
void Dispatcher::admit() {
  Entry* first_waiting = nullptr;
  for (Entry& entry : entries_) {
    if (entry.is_live || entry.mailbox->is_cancelled) continue;
    const RequestPlan& plan = entry.task->plan();
    if (live_choices_ + plan.request.choices > options_.most_live ||
        statistics_.live_bytes + plan.bytes > options_.live_bytes) {
      if (first_waiting == nullptr) first_waiting = &entry;
      continue;
    }
    if (first_waiting != nullptr && first_waiting->times_passed++ >= options_.most_live) return;
    entry.is_live = true;
    live_choices_ += plan.request.choices;
    statistics_.live_bytes += plan.bytes;
    ++statistics_.live;
  }
}

/// Those whose tasks are the stepping thread's until it sends them away.
std::vector<Dispatcher::Place> Dispatcher::call_roll() {
  std::unique_lock lock(hub_->mutex);
  // Most chores are brief, and a request that missed the roll would lose a whole step.
  hub_->has_work.wait_until(lock, time_after(options_.step_seconds * kPatience), [&] {
    return std::ranges::none_of(entries_, [](const Entry& e) { return e.is_away && e.is_awaited; });
  });
  hub_->is_stirred = false;
  if (deadline_ && std::chrono::steady_clock::now() >= *deadline_) {
    for (Entry& entry : entries_) entry.mailbox->is_cancelled = true;
  }
  admit();
  std::vector<Place> present;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    entry->is_awaited = false;
    entry->is_cancelled = entry->mailbox->is_cancelled;
    if (entry->is_away || !(entry->is_live || entry->is_cancelled)) continue;
    const Index most_unread = entry->task->plan().request.most_unread;
    entry->is_paused = most_unread > 0 && std::ssize(entry->mailbox->events) >= most_unread;
    present.push_back(entry);
  }
  return present;
}

/// Returns whether the request has come any further.
bool Dispatcher::follow_up(Place entry) {
  Task& task = *entry->task;
  if (!task.has_ended()) {
    {
      const std::scoped_lock lock(hub_->mutex);
      deliver(*entry);
    }
    if (!task.needs_tending()) return false;
    entry->is_awaited = true;
    Chores& chores = task.has_started() ? copier_ : starter_;
    send_away(*entry, [&](const std::function<void()>& come_back) {
      chores.post([&task, come_back] {
        task.attempt([&] { task.tend(); });
        come_back();
      });
    });
    return true;
  }
  // The last events wait for this, since the next turn may follow them at once.
  if (!std::exchange(entry->has_left_state, true) && task.has_started()) {
    task.attempt([&] { task.leave_state(); });
    if (store_.writes_through()) {
      send_away(*entry,
                [&](const std::function<void()>& come_back) { store_.after_writes(come_back); });
      return true;
    }
  }
  finish(entry);
  return true;
}

template <class Post>
void Dispatcher::send_away(Entry& entry, const Post& post) {
  const std::scoped_lock lock(hub_->mutex);
  try {
    post([&entry, hub = hub_] {
      const std::scoped_lock back(hub->mutex);
      entry.is_away = false;
      hub->stir();
    });
    entry.is_away = true;
  } catch (const std::exception& error) {
    entry.task->fail(error.what());
  }
}

/// With the lock held.
void Dispatcher::deliver(Entry& entry) {
  Mailbox& mailbox = *entry.mailbox;
  const Usage usage = entry.task->usage();
  statistics_.tokens_cached += usage.cached_tokens - mailbox.usage.cached_tokens;
  mailbox.usage = usage;
  std::vector<Event> events = entry.task->take_events();
  std::ranges::move(events, std::back_inserter(mailbox.events));
  if (!events.empty()) mailbox.has_news.notify_all();
}

void Dispatcher::finish(Place entry) {
  std::list<Entry> finished;  // Freed after the lock.
  const std::scoped_lock lock(hub_->mutex);
  deliver(*entry);
  const Task& task = *entry->task;
  entry->mailbox->failure = task.failure();
  entry->mailbox->has_ended = true;
  entry->mailbox->has_news.notify_all();
  ++(task.failure()         ? statistics_.failed
     : task.was_cancelled() ? statistics_.cancelled
                            : statistics_.completed);
  if (entry->is_live) {
    live_choices_ -= task.plan().request.choices;
    statistics_.live_bytes -= task.plan().bytes;
    --statistics_.live;
  }
  finished.splice(finished.end(), entries_, entry);
  hub_->stir();
}

void Dispatcher::run() {
  while (true) {
    if (step()) continue;
    std::unique_lock lock(hub_->mutex);
    if (deadline_ && entries_.empty()) return;
    if (hub_->is_stirred) continue;
    if (deadline_) {
      const auto deadline = *deadline_;
      hub_->has_work.wait_until(lock, deadline);
    } else {
      hub_->has_work.wait(lock);
    }
  }
}

void Dispatcher::stop(double seconds) {
  const auto deadline = time_after(seconds);
  const std::scoped_lock lock(hub_->mutex);
  deadline_ = std::min(deadline, deadline_.value_or(deadline));
  hub_->stir();
}

SchedulerStatistics Dispatcher::statistics() const {
  const std::scoped_lock lock(hub_->mutex);
  SchedulerStatistics statistics = statistics_;
  statistics.queued = std::ssize(entries_) - statistics.live;
  return statistics;
}

}  // namespace retain::detail
