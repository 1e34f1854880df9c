#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <thread>

#include "serve/connection.hpp"
#include "serve/listener.hpp"

namespace retain::serve {

/// The connections, each with a thread. When there are too many, the one that has waited longest
/// for its client makes room, so idle and slow clients can keep nobody out.
class Clients {
 public:
  /// `serve` is called on each connection's thread, and must not throw.
  Clients(Listener& listener, std::size_t most, Clock::duration timeout,
          std::function<void(Connection&)> serve);
  /// Drops them all, and waits for their threads.
  ~Clients();

  /// Waits a moment for new connections and for clients that hang up, and sees to them.
  void attend();
  /// Takes no more, and drops those that are between requests.
  void turn_away();
  bool are_gone() const { return clients_.empty(); }

 private:
  struct Client {
    Client(int socket, Clock::duration timeout) : connection(socket, timeout) {}

    Connection connection;
    std::thread thread;
    std::atomic<bool> has_finished = false;
  };

  void accept_one();
  void make_room();
  void remove_finished();

  Listener& listener_;
  std::size_t most_;
  Clock::duration timeout_;
  std::function<void(Connection&)> serve_;
  detail::Descriptor events_;
  std::map<std::uint64_t, Client> clients_;
  std::uint64_t accepted_ = 0;
};

}  // namespace retain::serve
