#include "interrupt.hpp"

#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>

namespace retain::cli {
namespace {

/// A signal may go to any thread, so it need not wake the one that waits.
constexpr std::chrono::milliseconds kLookInterval{50};
/// Wrappers such as timeout(1) send one signal twice, which is not impatience.
constexpr std::chrono::milliseconds kPatience{1000};

std::atomic<int> request = 0;
std::atomic<std::chrono::milliseconds> requested_at;

void take_request(int signal) {
  timespec clock = {};
  clock_gettime(CLOCK_MONOTONIC, &clock);
  const std::chrono::milliseconds now(clock.tv_sec * 1000 + clock.tv_nsec / 1'000'000);
  if (request == 0) requested_at = now;
  if (now - requested_at.load() > kPatience) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  if (request != SIGTERM) request = signal;
}

}  // namespace

void catch_interrupts() {
  struct sigaction action = {};
  action.sa_handler = take_request;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

bool is_interrupted() { return request != 0; }

void dismiss_ctrl_c() {
  int ctrl_c = SIGINT;
  request.compare_exchange_strong(ctrl_c, 0);
}

bool wait_for_input(const detail::InputFile& file) {
  bool is_ready = false;
  while (!is_ready && !is_interrupted()) is_ready = file.wait(kLookInterval);
  return !is_interrupted();
}

}  // namespace retain::cli
