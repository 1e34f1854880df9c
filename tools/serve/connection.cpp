#include "serve/connection.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

namespace retain::serve {
namespace {

constexpr std::chrono::seconds kLinger{2};

/// Where the first empty line ends, or 0 if there is none from `start` on.
std::size_t end_of_head(std::string_view bytes, std::size_t start) {
  for (std::size_t place = start; place < bytes.size(); ++place) {
    const std::string_view so_far = bytes.substr(0, place + 1);
    if (so_far.ends_with("\n\r\n") || so_far.ends_with("\n\n")) return so_far.size();
  }
  return 0;
}

}  // namespace

bool Connection::wait_for(short event, Clock::time_point deadline) const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  pollfd watched = {socket(), event, 0};
  return left > 0 && !is_dropped_ && poll(&watched, 1, static_cast<int>(left)) != 0;
}

bool Connection::receive() {
  received_.erase(0, std::exchange(consumed_, 0));
  std::array<char, 16384> buffer;
  while (wait_for(POLLIN, deadline_)) {
    const ssize_t count = recv(socket(), buffer.data(), buffer.size(), 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (count > 0) received_.append(buffer.data(), count);
    return count > 0;
  }
  return false;
}

Connection::Head Connection::read_head(std::string& head) {
  received_.erase(0, std::exchange(consumed_, 0));
  waiting_since_ = Clock::now();
  deadline_ = Clock::now() + timeout_;
  if (received_.empty()) {
    is_idle_ = true;
    const bool has_begun = receive();
    is_idle_ = false;
    if (!has_begun) return Head::none;
    deadline_ = Clock::now() + timeout_;
  }
  std::size_t searched = 0;
  while ((consumed_ = end_of_head(received_, searched)) == 0) {
    searched = received_.size();
    if (searched >= kMostHeadBytes) return Head::too_long;
    if (!receive()) return is_overdue() ? Head::too_slow : Head::none;
  }
  if (consumed_ > kMostHeadBytes) return Head::too_long;
  head = received_.substr(0, consumed_);
  return Head::whole;
}

std::size_t Connection::read(std::span<char> buffer) {
  if (consumed_ == received_.size() && !receive()) return 0;
  const std::size_t count = received_.copy(buffer.data(), buffer.size(), consumed_);
  consumed_ += count;
  return count;
}

bool Connection::write(std::string_view bytes) {
  const Clock::time_point start = Clock::now();
  const Clock::time_point earlier = waiting_since_;
  while (!bytes.empty() && !is_broken_) {
    const ssize_t count = send(socket(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN || errno == EINTR) {
      waiting_since_ = std::min(earlier, start);
      is_broken_ = !wait_for(POLLOUT, start + timeout_);
    } else {
      is_broken_ = true;
    }
  }
  waiting_since_ = earlier;
  return !is_broken_;
}

void Connection::linger() {
  if (is_broken_) return;
  shutdown(socket(), SHUT_WR);
  waiting_since_ = Clock::time_point::min();  // It is the first to make room.
  deadline_ = Clock::now() + kLinger;
  while (receive()) consumed_ = received_.size();
}

void Connection::on_hang_up(std::function<void()> cancel) {
  const std::scoped_lock lock(mutex_);
  cancel_ = std::move(cancel);
  if (has_hung_up_ && cancel_) cancel_();
}

void Connection::hang_up() {
  const std::scoped_lock lock(mutex_);
  has_hung_up_ = true;
  if (cancel_) cancel_();
}

void Connection::drop() {
  is_dropped_ = true;
  shutdown(socket(), SHUT_RDWR);
  hang_up();
}

std::optional<Clock::time_point> Connection::waiting_since() const {
  const Clock::time_point since = waiting_since_;
  return since == kNotWaiting ? std::nullopt : std::optional(since);
}

}  // namespace retain::serve
