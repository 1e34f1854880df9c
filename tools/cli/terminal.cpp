#include "terminal.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"

namespace retain::cli {

using detail::concat;

namespace {

constexpr std::chrono::milliseconds kRepaintInterval{500};
/// A longer cell sticks out, or every other row would be padded to its length.
constexpr std::size_t kWidestColumn = 120;
/// At each end of a message that a name from a file has made very long.
constexpr std::size_t kKeptOfError = 600;
constexpr std::string_view kEraseLine = "\r\x1B[K";

void write_to_errors(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

bool is_capable_terminal(int descriptor) {
  const char* term = std::getenv("TERM");
  return isatty(descriptor) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

std::size_t characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, detail::is_continuation);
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

std::string colour_verdict(std::string_view text, bool is_good) {
  const char* no_colour = std::getenv("NO_COLOR");
  if (!is_capable_terminal(STDOUT_FILENO) || (no_colour != nullptr && *no_colour != '\0')) {
    return std::string(text);
  }
  return concat(is_good ? "\x1B[32m" : "\x1B[31m", text, "\x1B[0m");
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

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (row[i].size() <= kWidestColumn) widths[i] = std::max(widths[i], characters(row[i]));
    }
  }
  std::string table;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      table += row[i];
      const std::size_t padding = widths[i] - std::min(widths[i], characters(row[i]));
      table += i + 1 < row.size() ? std::string(padding + 2, ' ') : "\n";
    }
  }
  return table;
}

std::string format_fixed(double value, int decimals) {
  return detail::format_number(value, 'f', decimals);
}

std::string format_bytes(double bytes) {
  if (bytes < 0x1p10) return format_count(bytes) + " bytes";
  return bytes < 0x1p20 ? format_count(bytes / 0x1p10) + " KiB"
                        : format_fixed(bytes / 0x1p20, 1) + " MiB";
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

void Progress::show_until_stopped() {
  const Stopwatch stopwatch;
  bool has_shown = false;
  std::unique_lock lock(mutex_);
  while (!wakeup_.wait_for(lock, kRepaintInterval, [this] { return stopping_; })) {
    const auto done = static_cast<double>(done_);
    std::string line = concat(kEraseLine, activity_, ": ");
    if (total_ > 0) line += format_count(std::floor(100 * done / *total_)) + "%, ";
    if (!unit_.empty()) line += concat(format_count(done), " ", unit_, ", ");
    write_to_errors(line + format_count(stopwatch.seconds()) + " s");
    has_shown = true;
  }
  if (has_shown) write_to_errors(kEraseLine);
}

}  // namespace retain::cli
