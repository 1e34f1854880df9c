#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/files/file.hpp"
#include "text_cleaner.hpp"

namespace retain::cli {

class LineEditor;

/// Lines that somebody types, with editing and history, or that come from standard input in their
/// place.
class LineReader {
 public:
  /// On a terminal, a backslash before a line break keeps it, and joins the next line on. With
  /// `always_joins`, it does so anywhere.
  LineReader(const TextFlags& flags, bool always_joins);
  ~LineReader();

  bool is_terminal() const { return input_.is_terminal(); }

  /// Without its line break. Nothing at the end of the input, or at an interrupt.
  std::optional<std::string> next();

 private:
  std::optional<std::string> next_single();

  detail::InputFile input_ = detail::InputFile("-");
  TextCleaner cleaner_;
  bool joins_;
  std::unique_ptr<LineEditor> editor_;
  std::string unread_;
  bool has_ended_ = false;
};

}  // namespace retain::cli
