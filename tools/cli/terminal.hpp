// Results go to standard output. Errors and progress go to standard error, and progress only if
// that is a terminal.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "base/stopwatch.hpp"
#include "base/strings/counts.hpp"
#include "base/strings/table.hpp"

namespace retain::cli {

using detail::concat;
using detail::fail;
using detail::format_bytes;
using detail::format_count;
using detail::format_fixed;
using detail::format_table;
using detail::parse_number;
using detail::require;
using detail::Stopwatch;

/// Writes to standard output at once. Throws Error if that fails.
void print(std::string_view text);
/// One line on standard error, whatever bytes `message` holds.
void print_error(std::string_view message);
void print_note(std::string_view line);
/// On standard error, with no line break, for somebody who is about to type.
void print_cue(std::string_view text);

bool output_is_terminal();
bool errors_are_terminal();

/// Whether standard output is a terminal, and NO_COLOR is not set.
bool output_takes_colour();

/// With a line break, and with escapes for the control characters that JSON would let through.
std::string json_line(std::string_view json);

/// As "[####------------] 25%".
std::string format_bar(double share);

/// A line that appears once work has taken half a second, and is erased when this is destroyed.
class Progress {
 public:
  /// `unit` names what `advance` counts, and `total` is how many there will be.
  explicit Progress(std::string activity, std::string unit = "", std::optional<double> total = {},
                    bool is_wanted = true);
  ~Progress();

  void advance(std::size_t count) { done_ += count; }
  /// From now on the line has this activity, and a bar for the share of it that is done.
  void show_share(std::string_view activity, double share);

 private:
  void show_until_stopped();

  std::string activity_;
  std::string unit_;
  std::optional<double> total_;
  std::optional<double> share_;
  std::atomic<std::size_t> done_ = 0;
  std::mutex mutex_;
  std::condition_variable wakeup_;
  bool stopping_ = false;
  std::thread painter_;
};

}  // namespace retain::cli
