#include "line_editor.hpp"

#if RETAIN_HAS_LIBEDIT
#include <histedit.h>

#include <clocale>
#include <cstdio>
#include <cwchar>
#include <new>

#include "interrupt.hpp"
#endif

namespace retain::cli {

#if RETAIN_HAS_LIBEDIT
namespace {

class Libedit final : public LineEditor {
 public:
  explicit Libedit(detail::InputFile& terminal) : terminal_(terminal) {
    constexpr int kRememberedLines = 1000;
    std::setlocale(LC_CTYPE, "C.UTF-8");  // Text is UTF-8, whatever the locale says.
    editor_.reset(el_init("retain", stdin, stderr, stderr));
    if (!editor_ || !history_) throw std::bad_alloc();
    HistEvent ignored;
    history(history_.get(), &ignored, H_SETSIZE, kRememberedLines);
    history(history_.get(), &ignored, H_SETUNIQUE, 1);
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_HIST, history, history_.get());
    el_set(editor_.get(), EL_PROMPT, cue);
    el_set(editor_.get(), EL_CLIENTDATA, this);
    el_set(editor_.get(), EL_GETCFN, read_character);
    el_set(editor_.get(), EL_BIND, "^I", "ed-insert", nullptr);
    el_set(editor_.get(), EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
    el_source(editor_.get(), nullptr);
  }

  std::string_view read_line() override {
    el_resize(editor_.get());
    el_set(editor_.get(), EL_PREP_TERM, 1);  // Ahead of the cue, or what is typed may show twice.
    int count = 0;
    const char* line = el_gets(editor_.get(), &count);
    if (line == nullptr || count <= 0) return "";
    HistEvent ignored;
    if (count > 1) history(history_.get(), &ignored, H_ENTER, line);
    return line;
  }

 private:
  static const char* cue(EditLine* /*editor*/) { return kCue; }

  /// In place of libedit's own, which would wait through an interrupt. 0 is the end of the input.
  static int read_character(EditLine* editor, wchar_t* character) noexcept try {
    Libedit* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    std::mbstate_t state = {};
    char byte = 0;
    while (wait_for_input(self->terminal_) && !self->terminal_.read({&byte, 1}).empty()) {
      const std::size_t result = std::mbrtowc(character, &byte, 1, &state);
      if (result == static_cast<std::size_t>(-1)) *character = L'\uFFFD';
      if (result != static_cast<std::size_t>(-2)) return 1;
    }
    return 0;
  } catch (...) {
    return 0;
  }

  detail::InputFile& terminal_;
  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
};

}  // namespace

std::unique_ptr<LineEditor> LineEditor::open(detail::InputFile& terminal) {
  return std::make_unique<Libedit>(terminal);
}
#else
std::unique_ptr<LineEditor> LineEditor::open(detail::InputFile& /*terminal*/) { return nullptr; }
#endif

}  // namespace retain::cli
