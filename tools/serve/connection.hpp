#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/files/file.hpp"

namespace retain::serve {

using Clock = std::chrono::steady_clock;

/// A client's socket, on which no wait outlasts the timeout. One thread reads and writes it.
class Connection {
 public:
  static constexpr std::size_t kMostHeadBytes = 32768;
  enum class Head { whole, none, too_long, too_slow };

  /// Takes over `socket`, which does not block.
  Connection(int socket, Clock::duration timeout) : socket_(socket), timeout_(timeout) {}

  int socket() const { return socket_.get(); }

  /// Waits for the next request's line and headers. Its body must come within the same timeout.
  Head read_head(std::string& head);
  /// Returns 0 if the client has gone, or is too slow.
  std::size_t read(std::span<char> buffer);
  bool is_overdue() const { return Clock::now() >= deadline_; }
  /// The request has been read, so it is now the client that waits.
  void stop_waiting() { waiting_since_ = kNotWaiting; }
  /// False if the client has gone, or does not take all of `bytes` within the timeout.
  bool write(std::string_view bytes);
  /// Discards what the client is still sending, for a moment. Closing at once would reset the
  /// connection, and might lose it the response.
  void linger();

  /// `cancel` is called if the client has hung up or does so, until this is called again.
  void on_hang_up(std::function<void()> cancel);

  // For any thread.
  void hang_up();
  /// Ends every wait, now and later.
  void drop();
  /// Whether it is between requests.
  bool is_idle() const { return is_idle_; }
  /// Since when it has waited for its client, if it does.
  std::optional<Clock::time_point> waiting_since() const;

 private:
  static constexpr Clock::time_point kNotWaiting = Clock::time_point::max();

  bool wait_for(short event, Clock::time_point deadline) const;
  bool receive();

  detail::Descriptor socket_;
  Clock::duration timeout_;
  Clock::time_point deadline_;  ///< For reading.
  std::string received_;
  std::size_t consumed_ = 0;
  bool is_broken_ = false;

  std::atomic<Clock::time_point> waiting_since_ = Clock::now();
  std::atomic<bool> is_idle_ = false;
  std::atomic<bool> is_dropped_ = false;
  std::mutex mutex_;  ///< For the two below.
  bool has_hung_up_ = false;
  std::function<void()> cancel_;
};

}  // namespace retain::serve
