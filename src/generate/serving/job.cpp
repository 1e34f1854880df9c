#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "generate/serving/mailbox.hpp"

namespace retain {

using detail::Mailbox;

namespace {

Mailbox& mailbox_in(const std::shared_ptr<Mailbox>& mailbox) {
  detail::require(mailbox != nullptr, "the job has been moved from");
  return *mailbox;
}

void call_off(Mailbox& mailbox) {
  const std::scoped_lock lock(mailbox.hub->mutex);
  mailbox.is_cancelled = true;
  if (!mailbox.has_ended) mailbox.hub->stir();
}

}  // namespace

std::chrono::steady_clock::time_point detail::time_after(double seconds) {
  constexpr double kLongest = 1e9;
  require(seconds >= 0, "seconds must be 0 or more, not ", seconds);
  using Clock = std::chrono::steady_clock;
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(
                            std::chrono::duration<double>(std::min(seconds, kLongest)));
}

Job::Job(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}
Job::Job(Job&&) noexcept = default;

Job& Job::operator=(Job&& other) noexcept {
  const Job earlier(std::exchange(mailbox_, std::exchange(other.mailbox_, nullptr)));
  return *this;
}

Job::~Job() {
  if (mailbox_ != nullptr) call_off(*mailbox_);
}

std::vector<Event> Job::take(double seconds) {
  Mailbox& mailbox = mailbox_in(mailbox_);
  const auto deadline = detail::time_after(seconds);
  std::unique_lock lock(mailbox.hub->mutex);
  if (seconds > 0) {
    mailbox.has_news.wait_until(lock, deadline,
                                [&] { return !mailbox.events.empty() || mailbox.has_ended; });
  }
  if (mailbox.events.empty() && mailbox.failure) {
    throw Error(*std::exchange(mailbox.failure, std::nullopt));
  }
  if (!mailbox.events.empty()) mailbox.hub->stir();  // It may have paused.
  return std::exchange(mailbox.events, {});
}

bool Job::is_done() const {
  const Mailbox& mailbox = mailbox_in(mailbox_);
  const std::scoped_lock lock(mailbox.hub->mutex);
  return mailbox.has_ended && mailbox.events.empty() && !mailbox.failure;
}

void Job::cancel() { call_off(mailbox_in(mailbox_)); }

Usage Job::usage() const {
  const Mailbox& mailbox = mailbox_in(mailbox_);
  const std::scoped_lock lock(mailbox.hub->mutex);
  return mailbox.usage;
}

}  // namespace retain
