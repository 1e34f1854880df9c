#include "text_output.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <system_error>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"
#include "interrupt.hpp"

namespace retain::cli {
namespace {

/// With no character that a terminal would obey, but for line breaks and tabs.
std::string harmless(std::string_view text) {
  std::string shown;
  for (std::size_t end = 0; !text.empty(); text.remove_prefix(std::min(end + 1, text.size()))) {
    end = std::min(text.find_first_of("\n\t"), text.size());
    shown.append(detail::printable(text.substr(0, end))).append(text.substr(end, 1));
  }
  return shown;
}

}  // namespace

void TextOutput::write(std::string_view text) {
  unwritten_ += is_terminal_ ? harmless(text) : text;
  while (!unwritten_.empty() && wait_for_output()) {
    // A pipe that has room takes this much without waiting.
    const std::size_t size = unwritten_.size() <= PIPE_BUF
                                 ? unwritten_.size()
                                 : detail::character_start(unwritten_, PIPE_BUF);
    const ssize_t count = ::write(STDOUT_FILENO, unwritten_.data(), size);
    if (count >= 0) {
      unwritten_.erase(0, count);
      continue;
    }
    const int error = errno;
    if (error == EINTR || error == EAGAIN) continue;
    // Ctrl-C also ends the other commands of a pipeline, and a closed terminal's SIGHUP may come
    // late or never. Neither must cost the state.
    detail::require(is_interrupted() || (error == EIO && is_terminal_),
                    "cannot write to standard output: ", std::generic_category().message(error));
    return hang_up();
  }
}

}  // namespace retain::cli
