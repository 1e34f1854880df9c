#pragma once

#include <string>
#include <string_view>

#include "terminal.hpp"

namespace retain::cli {

/// Standard output for a run that can be interrupted. An interrupt neither waits for the reader nor
/// loses text.
class TextOutput {
 public:
  /// Writes what is left from before, and then `text`. Throws Error if that fails, unless the run
  /// has been interrupted or its terminal closed.
  void write(std::string_view text);

  const std::string& unwritten() const { return unwritten_; }

 private:
  std::string unwritten_;
  bool is_terminal_ = output_is_terminal();
};

}  // namespace retain::cli
