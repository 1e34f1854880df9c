#include "line_reader.hpp"

#include <array>

#include "interrupt.hpp"
#include "line_editor.hpp"
#include "text_input.hpp"

namespace retain::cli {

LineReader::LineReader(const TextFlags& flags, bool always_joins)
    : cleaner_(flags, input_.name()), joins_(always_joins || is_terminal()) {
  // The editor reads and writes UTF-8.
  if (is_terminal() && errors_are_terminal() && !flags.encoding) editor_ = LineEditor::open(input_);
}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::next() {
  std::optional<std::string> line = is_interrupted() ? std::nullopt : next_single();
  while (joins_ && line && line->ends_with('\\')) {
    line->back() = '\n';
    *line += next_single().value_or("");
  }
  return is_interrupted() ? std::nullopt : line;
}

std::optional<std::string> LineReader::next_single() {
  if (is_terminal() && !editor_ && !has_ended_) print_cue(kCue);
  std::array<char, kReadBytes> buffer = {};
  std::size_t end = unread_.find('\n');
  while (end == std::string::npos && !has_ended_) {
    cleaner_.require_valid();
    const std::string_view bytes = editor_                  ? editor_->read_line()
                                   : wait_for_input(input_) ? input_.read(buffer)
                                                            : "";
    has_ended_ = bytes.empty();
    if (has_ended_ && is_terminal()) print_cue("\n");
    const std::size_t searched = unread_.size();
    unread_ += !has_ended_ ? cleaner_.push(bytes) : is_interrupted() ? "" : cleaner_.finish();
    end = unread_.find('\n', searched);
  }
  if (unread_.empty()) return std::nullopt;
  std::string line = unread_.substr(0, end);
  unread_.erase(0, line.size() + 1);
  return line;
}

}  // namespace retain::cli
