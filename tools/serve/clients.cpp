#include "serve/clients.hpp"

#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

namespace retain::serve {
namespace {

constexpr std::uint64_t kListenerId = 0;
constexpr int kAttendMilliseconds = 50;
/// A client has this long to send its request before it may have to make room.
constexpr std::chrono::milliseconds kLeastWait{200};
/// For the model, the states, and what the process was started with.
constexpr rlim_t kOtherFiles = 64;

bool watch(int events, int socket, std::uint32_t kinds, std::uint64_t id) {
  epoll_event event = {.events = kinds, .data = {.u64 = id}};
  return epoll_ctl(events, EPOLL_CTL_ADD, socket, &event) == 0;
}

/// As many of `wanted` as the limit on open files can be raised to allow.
std::size_t allowed_sockets(std::size_t wanted) {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::clamp<rlim_t>(wanted + kOtherFiles, files.rlim_cur, files.rlim_max);
  setrlimit(RLIMIT_NOFILE, &files);
  return std::min<rlim_t>(wanted, files.rlim_cur - std::min(kOtherFiles, files.rlim_cur / 2));
}

}  // namespace

Clients::Clients(Listener& listener, std::size_t most, Clock::duration timeout,
                 std::function<void(Connection&)> serve)
    : listener_(listener),
      most_(allowed_sockets(most)),
      timeout_(timeout),
      serve_(std::move(serve)),
      events_(epoll_create1(EPOLL_CLOEXEC)) {
  detail::require_system(watch(events_.get(), listener.socket(), EPOLLIN, kListenerId), "listen on",
                         listener.url());
}

Clients::~Clients() {
  for (auto& [id, client] : clients_) client.connection.drop();
  for (auto& [id, client] : clients_) client.thread.join();
}

void Clients::attend() {
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(events_.get(), events.data(), events.size(), kAttendMilliseconds);
  remove_finished();
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const std::uint64_t id = event.data.u64;
    if (id == kListenerId) {
      accept_one();
    } else if (const auto found = clients_.find(id); found != clients_.end()) {
      found->second.connection.hang_up();
    }
  }
}

void Clients::turn_away() {
  listener_.close();
  for (auto& [id, client] : clients_) {
    if (client.connection.is_idle()) client.connection.drop();
  }
}

void Clients::accept_one() {
  if (clients_.size() >= most_) return make_room();
  const int socket = accept4(listener_.socket(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (socket < 0) {
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) make_room();
    return;
  }
  const std::uint64_t id = ++accepted_;
  Client& client = clients_.try_emplace(id, socket, timeout_).first->second;
  try {
    if (watch(events_.get(), socket, EPOLLRDHUP | EPOLLONESHOT, id)) {
      client.thread = std::thread([this, &client] {
        serve_(client.connection);
        client.has_finished = true;
      });
    }
  } catch (const std::system_error&) {
    // The system grants fewer threads than there may be connections.
    most_ = std::max<std::size_t>(clients_.size() - 1, 1);
  }
  if (!client.thread.joinable()) clients_.erase(id);
}

/// The next connection stays in the listener's backlog until a thread has ended.
void Clients::make_room() {
  Connection* oldest = nullptr;
  Clock::time_point oldest_since = Clock::now() - kLeastWait;
  for (auto& [id, client] : clients_) {
    const auto since = client.connection.waiting_since();
    if (since && *since < oldest_since) {
      oldest = &client.connection;
      oldest_since = *since;
    }
  }
  if (oldest != nullptr) oldest->drop();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
}

void Clients::remove_finished() {
  for (auto place = clients_.begin(); place != clients_.end();) {
    const bool has_finished = place->second.has_finished;
    if (has_finished) place->second.thread.join();
    place = has_finished ? clients_.erase(place) : std::next(place);
  }
}

}  // namespace retain::serve
