#include "text_output.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <system_error>

#include "core/fail.hpp"
#include "interrupt.hpp"

namespace retain::cli {

void TextOutput::write(std::string_view text) {
  unwritten_ += text;
  while (!unwritten_.empty() && wait_for_output()) {
    // A pipe that has room takes this much without waiting.
    const std::size_t size = std::min<std::size_t>(unwritten_.size(), PIPE_BUF);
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
