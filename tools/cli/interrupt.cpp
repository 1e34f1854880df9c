#include "interrupt.hpp"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>

namespace retain::cli {
namespace {

/// A signal may go to any thread, so it need not wake the one that waits.
constexpr int kLookMilliseconds = 50;
/// Wrappers such as timeout(1) send one signal twice, which is not impatience.
constexpr std::chrono::milliseconds kPatience{1000};

std::atomic<int> request = 0;
std::atomic<std::chrono::milliseconds> requested_at;

void take_request(int signal) {
  timespec clock = {};
  clock_gettime(CLOCK_MONOTONIC, &clock);
  const std::chrono::milliseconds now(clock.tv_sec * 1000 + clock.tv_nsec / 1'000'000);
  if (request == 0) requested_at = now;
  // A closing terminal and its shell each send SIGHUP, and neither is impatient.
  if (signal != SIGHUP && now - requested_at.load() > kPatience) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  if (request == 0 || request == SIGINT) request = signal;
}

}  // namespace

void catch_interrupts() {
  struct sigaction action = {};
  action.sa_handler = take_request;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  struct sigaction on_hangup = {};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

void hang_up() { take_request(SIGHUP); }

bool is_interrupted() { return request != 0; }

void dismiss_ctrl_c() {
  int ctrl_c = SIGINT;
  request.compare_exchange_strong(ctrl_c, 0);
}

bool wait_for_input(const detail::InputFile& file) {
  bool is_ready = false;
  while (!is_ready && !is_interrupted()) is_ready = file.wait(kLookMilliseconds);
  return !is_interrupted();
}

bool wait_for_output() {
  pollfd output = {STDOUT_FILENO, POLLOUT, 0};
  while (poll(&output, 1, kLookMilliseconds) <= 0) {
    if (is_interrupted()) return false;
  }
  return true;
}

}  // namespace retain::cli
