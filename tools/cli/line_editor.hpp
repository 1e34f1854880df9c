#pragma once

#include <memory>
#include <string_view>

#include "base/files/file.hpp"

namespace retain::cli {

/// What somebody who is about to type sees.
constexpr const char* kCue = "> ";

/// Editing and history for a terminal, by libedit. The history is kept in no file.
class LineEditor {
 public:
  /// Null in a build without that library.
  static std::unique_ptr<LineEditor> open(detail::InputFile& terminal);
  virtual ~LineEditor() = default;

  /// Shows the cue, and returns a line with its line break, valid until the next call. Empty at the
  /// end of the input, or at an interrupt.
  virtual std::string_view read_line() = 0;
};

}  // namespace retain::cli
