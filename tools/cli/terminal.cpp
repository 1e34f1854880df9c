#include "terminal.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"

namespace retain::cli {
namespace {

constexpr std::chrono::milliseconds kRepaintInterval{500};
/// At each end of a message that a name from a file has made very long.
constexpr std::size_t kKeptOfError = 600;
constexpr std::size_t kBarColumns = 16;
constexpr std::string_view kEraseLine = "\r\x1B[K";

void write_to_errors(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

bool is_capable_terminal(int descriptor) {
  const char* term = std::getenv("TERM");
  return isatty(descriptor) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

}  // namespace

void print(std::string_view text) {
  if (text.empty()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    detail::fail("cannot write to standard output: ", std::generic_category().message(errno));
  }
}

void print_error(std::string_view message) {
  std::string line = concat("retain: ", message);
  if (line.size() > 3 * kKeptOfError) {
    const std::size_t first = detail::character_start(line, kKeptOfError);
    line.replace(first, detail::character_start(line, line.size() - kKeptOfError) - first, "…");
  }
  print_note(detail::printable(line));
}

void print_note(std::string_view line) { write_to_errors(concat(line, "\n")); }
void print_cue(std::string_view text) { write_to_errors(text); }

bool output_is_terminal() { return isatty(STDOUT_FILENO) != 0; }
bool errors_are_terminal() { return isatty(STDERR_FILENO) != 0; }

bool output_takes_colour() {
  const char* no_colour = std::getenv("NO_COLOR");
  return is_capable_terminal(STDOUT_FILENO) && (no_colour == nullptr || *no_colour == '\0');
}

std::string json_line(std::string_view json) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string line;
  while (!json.empty()) {
    const auto [code, length] = detail::first_character(json);
    const std::string_view bytes = json.substr(0, std::max<std::size_t>(length, 1));
    const bool is_control = code >= 0x7F && code <= 0x9F;
    line += is_control ? detail::concat("\\u00", kDigits[code / 16], kDigits[code % 16]) : bytes;
    json.remove_prefix(bytes.size());
  }
  return line + "\n";
}

std::string format_bar(double share) {
  std::string bar(static_cast<std::size_t>(share * kBarColumns), '#');
  bar.resize(kBarColumns, '-');
  return concat("[", bar, "] ", std::floor(100 * share), "%");
}

Progress::Progress(std::string activity, std::string unit, std::optional<double> total,
                   bool is_wanted)
    : activity_(std::move(activity)), unit_(std::move(unit)), total_(total) {
  if (is_wanted && is_capable_terminal(STDERR_FILENO)) {
    painter_ = std::thread([this] { show_until_stopped(); });
  }
}

Progress::~Progress() {
  if (!painter_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wakeup_.notify_one();
  painter_.join();
}

void Progress::show_share(std::string_view activity, double share) {
  const std::scoped_lock lock(mutex_);
  activity_ = activity;
  share_ = share;
}

void Progress::show_until_stopped() {
  const Stopwatch stopwatch;
  bool has_shown = false;
  std::unique_lock lock(mutex_);
  while (!wakeup_.wait_for(lock, kRepaintInterval, [this] { return stopping_; })) {
    const auto done = static_cast<double>(done_);
    std::string line = concat(kEraseLine, activity_, ": ");
    if (share_) line += format_bar(*share_) + ", ";
    if (total_ > 0) line += format_count(std::floor(100 * done / *total_)) + "%, ";
    if (!unit_.empty()) line += concat(format_count(done), " ", unit_, ", ");
    write_to_errors(line + format_count(stopwatch.seconds()) + " s");
    has_shown = true;
  }
  if (has_shown) write_to_errors(kEraseLine);
}

}  // namespace retain::cli
