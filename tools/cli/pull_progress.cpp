#include "pull_progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "terminal.hpp"

namespace retain::cli {
namespace {

constexpr double kSecondsBetweenPaints = 0.1;

std::size_t terminal_columns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string describe_share(double done, double total, double bytes_per_second) {
  const double share = std::min(done / total, 1.0);
  std::string text = concat(" ", format_bar(share), " of ", format_bytes(total));
  if (bytes_per_second <= 0) return text;
  return concat(text, ", ", format_bytes(bytes_per_second), "/s, ",
                format_count((1 - share) * total / bytes_per_second), " s left");
}

}  // namespace

void PullProgress::show(std::string_view activity, std::uint64_t done, std::uint64_t total) {
  if (!is_shown_) return;
  if (activity != activity_ || total != total_ || done < done_at_first_) {
    activity_ = activity;
    total_ = total;
    done_at_first_ = done;
    since_begun_ = {};
  } else if (done != total && since_painted_.seconds() < kSecondsBetweenPaints) {
    return;
  }
  since_painted_ = {};
  std::string line = activity_;
  if (total > 0) {
    const double seconds = since_begun_.seconds();
    const double speed = seconds < 1 ? 0 : static_cast<double>(done - done_at_first_) / seconds;
    line += describe_share(static_cast<double>(done), static_cast<double>(total), speed);
  } else if (done > 0) {
    line += " " + format_bytes(static_cast<double>(done));
  }
  // A line that wrapped could not be painted over.
  painted_columns_ = std::min(std::max(painted_columns_, line.size()), terminal_columns() - 1);
  line.resize(painted_columns_, ' ');
  print_cue("\r" + line);
}

void PullProgress::warn(std::string_view message) {
  erase();
  print_error(message);
}

void PullProgress::erase() {
  if (painted_columns_ > 0) print_cue(concat("\r", std::string(painted_columns_, ' '), "\r"));
  painted_columns_ = 0;
}

}  // namespace retain::cli
