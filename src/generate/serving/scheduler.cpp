#include "retain/scheduler.hpp"

#include "base/fail.hpp"
#include "generate/serving/dispatcher.hpp"

namespace retain {
namespace {

detail::Dispatcher& dispatcher_in(const std::unique_ptr<detail::Dispatcher>& dispatcher) {
  detail::require(dispatcher != nullptr, "the scheduler has been moved from");
  return *dispatcher;
}

}  // namespace

Scheduler::Scheduler(const Model& model, const SchedulerOptions& options, const PrefixCache& cache)
    : dispatcher_(std::make_unique<detail::Dispatcher>(model, options, cache)) {}
Scheduler::Scheduler(Scheduler&&) noexcept = default;
Scheduler& Scheduler::operator=(Scheduler&&) noexcept = default;
Scheduler::~Scheduler() = default;

Job Scheduler::submit(const Request& request) {
  return Job(dispatcher_in(dispatcher_).submit(request));
}

bool Scheduler::step() { return dispatcher_in(dispatcher_).step(); }
void Scheduler::run() { dispatcher_in(dispatcher_).run(); }
void Scheduler::stop(double seconds) { dispatcher_in(dispatcher_).stop(seconds); }
SchedulerStatistics Scheduler::statistics() const {
  return dispatcher_in(dispatcher_).statistics();
}

}  // namespace retain
