#include "line_reader.hpp"

#include <array>
#include <utility>

#include "interrupt.hpp"
#include "io/lookalike.hpp"
#include "line_editor.hpp"
#include "text_input.hpp"

namespace retain::cli {

LineReader::LineReader(bool always_joins) : joins_(always_joins || is_terminal()) {
  if (is_terminal() && errors_are_terminal()) editor_ = LineEditor::open(input_);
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
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  if (is_terminal() && !editor_ && !has_ended_) print_cue(kCue);
  std::array<char, kReadBytes> buffer = {};
  const bool is_first = !has_begun_;
  std::size_t end = unread_.find('\n');
  while (end == std::string::npos && !has_ended_) {
    const std::string_view bytes = editor_                  ? editor_->read_line()
                                   : wait_for_input(input_) ? input_.read(buffer)
                                                            : "";
    if (!std::exchange(has_begun_, true)) detail::refuse_encoded_text(bytes, input_.name());
    has_ended_ = bytes.empty();
    if (has_ended_ && is_terminal()) print_cue("\n");
    unread_ += bytes;
    end = unread_.find('\n', unread_.size() - bytes.size());
  }
  if (is_first && unread_.starts_with(kByteOrderMark)) unread_.erase(0, kByteOrderMark.size());
  if (unread_.empty()) return std::nullopt;
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

}  // namespace retain::cli
