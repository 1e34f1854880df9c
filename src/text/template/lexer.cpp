#include "text/template/lexer.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "base/fail.hpp"
#include "text/template/literals.hpp"
#include "text/template/strings.hpp"
#include "text/unicode.hpp"

namespace retain::detail::jinja {
namespace {

constexpr std::array<std::string_view, 6> kDoubleSigns = {"//", "**", "==", "!=", ">=", "<="};
constexpr std::string_view kSingleSigns = "+-/*%~[](){}><=.:|,;";

/// Each line ends in "\n" alone, and the last in nothing.
std::string with_plain_lines(std::string_view source) {
  std::string text;
  append_replacing(source, "\r\n", "\n", text);
  std::ranges::replace(text, '\r', '\n');
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::string_view without_leading_space(std::string_view text) {
  return text.substr(stripped(text, Ends::left).begin);
}

/// The length of "{%", "{{" or "{#" with the sign that may follow it.
std::size_t opening_length(std::string_view tag) {
  return tag.size() > 2 && (tag[2] == '-' || tag[2] == '+') ? 3 : 2;
}

/// If `tag` is one that holds `word` alone, the text from where it closes.
std::optional<std::string_view> closing_after(std::string_view word, std::string_view tag) {
  if (!tag.starts_with("{%")) return std::nullopt;
  tag = without_leading_space(tag.substr(opening_length(tag)));
  if (!tag.starts_with(word)) return std::nullopt;
  tag = without_leading_space(tag.substr(word.size()));
  const bool closes = tag.starts_with("%}") || tag.starts_with("-%}") || tag.starts_with("+%}");
  return closes ? std::optional(tag) : std::nullopt;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(with_plain_lines(source)), rest_(source_) {}

  std::vector<Lexeme> run() {
    if (const std::size_t valid = valid_prefix(rest_); valid < rest_.size()) {
      skip(valid);
      fail_at(line_, "the template is not UTF-8");
    }
    for (read_data(next_opening()); !rest_.empty(); read_data(next_opening())) {
      const auto raw = closing_after("raw", rest_);
      if (raw && !raw->starts_with('+')) {
        read_raw(*raw);
      } else if (rest_[1] == '#') {
        read_comment();
      } else {
        read_tag(rest_[1] == '%');
      }
    }
    add(Lexeme::Type::end);
    return std::move(lexemes_);
  }

 private:
  void add(Lexeme::Type type, std::string_view text = {}) {
    lexemes_.push_back({type, line_, std::string(text)});
  }

  void skip(std::size_t count) {
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, count), '\n'));
    rest_.remove_prefix(count);
  }
  void skip_to(std::string_view later) { skip(rest_.size() - later.size()); }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    skip(text.size());
    return true;
  }

  std::size_t next_opening() const {
    for (std::size_t i = 0; i + 1 < rest_.size(); ++i) {
      const char next = rest_[i + 1];
      if (rest_[i] == '{' && (next == '{' || next == '%' || next == '#')) return i;
    }
    return rest_.size();
  }

  /// Up to `end`, where a tag opens or the source ends.
  void read_data(std::size_t end) {
    std::string_view data = rest_.substr(0, end);
    const std::string_view tag = rest_.substr(end);
    const char sign = opening_length(tag) == 3 ? tag[2] : '\0';
    if (sign == '-') {
      data = data.substr(0, stripped(data, Ends::right).end);
    } else if (sign != '+' && !tag.empty() && tag[1] != '{') {
      const std::size_t last_line = data.rfind('\n') + 1;
      const std::size_t done = source_.size() - rest_.size();
      const bool starts_line = last_line > 0 || done == 0 || source_[done - 1] == '\n';
      if (starts_line && without_leading_space(data.substr(last_line)).empty()) {
        data = data.substr(0, last_line);
      }
    }
    if (!data.empty()) add(Lexeme::Type::data, data);
    skip(end);
  }

  /// `closing` is "}}", "%}" or "#}".
  bool take_closing(std::string_view closing) {
    const bool is_output = closing == "}}";
    if (take(concat('-', closing))) {
      skip_to(without_leading_space(rest_));
    } else if (take(closing)) {
      if (!is_output) take("\n");
    } else {
      return !is_output && take(concat('+', closing));
    }
    return true;
  }

  void read_comment() {
    skip(opening_length(rest_));
    std::size_t end = rest_.find("#}");
    if (end == std::string_view::npos) fail_at(line_, "a comment has no end");
    if (end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+')) --end;
    skip(end);
    take_closing("#}");
  }

  void read_raw(std::string_view closing) {
    skip_to(closing);
    if (!take("%}")) take_closing("%}");  // A line break stays here.
    for (std::size_t i = 0; i < rest_.size(); ++i) {
      const auto end = closing_after("endraw", rest_.substr(i));
      if (!end) continue;
      read_data(i);
      skip_to(*end);
      take_closing("%}");
      return;
    }
    fail_at(line_, "`raw` has no `endraw`");
  }

  void read_tag(bool is_statement) {
    const int first_line = line_;
    add(is_statement ? Lexeme::Type::tag_begin : Lexeme::Type::output_begin);
    skip(opening_length(rest_));
    for (int open_brackets = 0;;) {
      skip_to(without_leading_space(rest_));
      if (rest_.empty()) fail_at(first_line, "a tag or a bracket in it is not closed");
      const int line = line_;
      if (open_brackets <= 0 && take_closing(is_statement ? "%}" : "}}")) {
        lexemes_.push_back({is_statement ? Lexeme::Type::tag_end : Lexeme::Type::output_end, line});
        return;
      }
      const char first = rest_[0];
      if (first == '(' || first == '[' || first == '{') ++open_brackets;
      if (first == ')' || first == ']' || first == '}') --open_brackets;
      read_word();
    }
  }

  void read_word() {
    const bool is_quoted = rest_[0] == '\'' || rest_[0] == '"';
    if (is_quoted || (rest_[0] >= '0' && rest_[0] <= '9')) {
      const bool follows_dot = source_[source_.size() - rest_.size() - 1] == '.';
      Literal literal =
          is_quoted ? read_string_literal(rest_, line_) : read_number(rest_, line_, follows_dot);
      lexemes_.push_back(std::move(literal.lexeme));
      return skip(literal.length);
    }
    std::size_t length = 0;
    while (is_word_character(first_character(rest_.substr(length)))) {
      length += character_at(rest_, length).length;
    }
    const bool is_name = length > 0;
    if (std::ranges::count(kDoubleSigns, rest_.substr(0, 2)) > 0) {
      length = 2;
    } else if (kSingleSigns.find(rest_[0]) != std::string_view::npos) {
      length = 1;
    } else if (!is_name) {
      fail_at(line_, "unexpected " + in_backticks(rest_.substr(0, character_at(rest_, 0).length)));
    }
    add(is_name ? Lexeme::Type::name : Lexeme::Type::sign, rest_.substr(0, length));
    skip(length);
  }

  std::string source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) { return Lexer(source).run(); }

void fail_at(int line, std::string_view complaint) { fail("line ", line, ": ", complaint); }

}  // namespace retain::detail::jinja
