#include "text/oniguruma.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"

namespace retain::detail {
namespace {

constexpr std::string_view kDecimalDigits = "0123456789";
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";

bool is_ascii_symbol(char byte) {
  const bool is_alphanumeric =
      (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
  return static_cast<unsigned char>(byte) < 0x80 && !is_alphanumeric;
}

class OnigurumaReader {
 public:
  explicit OnigurumaReader(std::string_view expression) : rest_(expression) {}

  Pcre2Expression translate() {
    std::string text = take("(?i)") ? "(?i)" : "";
    text += alternatives(0);
    if (!rest_.empty()) refuse(rest_, 1);
    return {std::move(text), lookbehinds_};
  }

 private:
  static constexpr int kDeepest = 32;
  /// \w. Outside brackets, it also takes six numbers of Latin-1.
  static constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  static constexpr std::string_view kLatinNumbers = "²³¹¼½¾";

  [[noreturn]] static void refuse(std::string_view place, std::size_t length) {
    fail("'", printable(place.substr(0, length)), "' is not supported there");
  }

  bool take(std::string_view text) {
    const bool is_next = rest_.starts_with(text);
    if (is_next) rest_.remove_prefix(text.size());
    return is_next;
  }

  std::string_view take_bytes(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_any_of(std::string_view set, std::size_t most = std::string_view::npos) {
    return take_bytes(std::min(rest_.find_first_not_of(set), most));
  }

  std::string literal() {
    const std::size_t length = first_character(rest_).length;
    require(length > 0, "it ends too soon");
    return escape_for_pattern(take_bytes(length));
  }

  std::string alternatives(int depth) {
    require(depth <= kDeepest, "its groups nest more than ", kDeepest, " deep");
    std::string text;
    while (!rest_.empty() && !rest_.starts_with(')')) {
      text += take("|") ? "|" : repeated(atom(depth));
    }
    return text;
  }

  /// "{n}", "{n,}", "{,m}" or "{n,m}". Any other brace stands for itself.
  std::string interval() {
    const std::string_view start = rest_;
    if (!take("{")) return "";
    const std::string_view least = take_any_of(kDecimalDigits);
    const char* comma = take(",") ? "," : "";
    const std::string_view most = take_any_of(kDecimalDigits);
    if ((!least.empty() || !most.empty()) && take("}")) {
      return concat("{", least.empty() ? "0" : least, comma, most, "}");
    }
    rest_ = start;
    return "";
  }

  /// After an interval, "+" repeats once more, and so does "?" after "{n}".
  std::string repeated(std::string text) {
    for (int count = 0;; ++count) {
      std::string times(take_any_of("?*+", 1));
      if (!times.empty()) {
        times += take_any_of("?+", 1);
      } else {
        times = interval();
        if (times.find(',') != std::string::npos && take("?")) times += '?';
      }
      if (times.empty()) return text;
      require(count < 2, "it has three quantifiers in a row");
      text = count == 0 ? concat(text, times) : concat("(?:", text, ")", times);
    }
  }

  std::string atom(int depth) {
    if (rest_.starts_with('(')) return group(depth);
    if (take("[")) {
      const char* start = take("^") ? "[^" : "[";
      return concat(start, members(depth), "]");
    }
    if (take(".")) return R"([^\n])";
    if (take("$")) return R"((?=\n|\z))";
    if (take("\\z")) return R"(\z)";
    if (take("\\Z")) return R"((?=\n?\z))";
    if (take("\\A")) return R"(\A)";
    if (take("^")) {
      ++lookbehinds_;
      return R"((?:\A|(?<=\n)(?!\z)))";
    }
    if (take("\\w")) return word();
    if (take("\\W")) return concat("[^", kWord, kLatinNumbers, "]");
    if (take("\\b")) return word_edge(concat("(?!", word(), ")|(?=", word(), ")"));
    if (take("\\B")) return word_edge(concat("(?=", word(), ")|(?!", word(), ")"));
    if (rest_.find_first_of("?*+") == 0) refuse(rest_, 1);
    return rest_.starts_with('\\') ? escape() : literal();
  }

  static std::string word() { return concat("[", kWord, kLatinNumbers, "]"); }

  /// `choices` are what must follow a word character, and what must follow any other.
  std::string word_edge(const std::string& choices) {
    ++lookbehinds_;
    return concat("(?(?<=", word(), ")", choices, ")");
  }

  std::string group(int depth) {
    const std::string_view start = rest_;
    std::string_view opening;
    for (const std::string_view known : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (opening.empty() && take(known)) opening = known;
    }
    if (opening.empty() && (take("(?") || !take("("))) refuse(start, 4);
    if (opening.starts_with("(?<")) ++lookbehinds_;
    const std::string inside = alternatives(depth + 1);
    require(take(")"), "it ends too soon");
    return concat(opening.empty() ? "(?:" : opening, inside, ")");
  }

  /// Up to the closing bracket. Brackets inside add their members.
  std::string members(int depth) {
    require(depth <= kDeepest, "its brackets nest more than ", kDeepest, " deep");
    std::string text;
    bool can_start_range = false;
    do {
      for (const std::string_view other : {"[^", "[:", "&&"}) {
        if (rest_.starts_with(other)) refuse(rest_, 2);
      }
      if (take("[")) {
        text += members(depth + 1);
        can_start_range = false;
      } else if (take("\\w")) {
        text += kWord;
        can_start_range = false;
      } else {
        const bool is_range = can_start_range && !rest_.starts_with("-]") && take("-");
        if (is_range && rest_.starts_with('[')) refuse(rest_, 1);
        if (is_range) text += '-';
        text += rest_.starts_with('\\') ? escape() : literal();
        can_start_range = !is_range;
      }
    } while (!take("]"));
    return text;
  }

  /// One that means the same in brackets and outside.
  std::string escape() {
    // PCRE2's \s also takes U+180E, and its \v any vertical space.
    constexpr std::array<std::pair<std::string_view, const char*>, 9> kSimple = {
        {{"s", R"(\p{White_Space})"},
         {"S", R"(\P{White_Space})"},
         {"d", R"(\p{Nd})"},
         {"D", R"(\P{Nd})"},
         {"v", R"(\x0B)"},
         {"f", R"(\f)"},
         {"n", R"(\n)"},
         {"r", R"(\r)"},
         {"t", R"(\t)"}}};
    const std::string_view start = rest_;
    take("\\");
    for (const auto& [letter, meaning] : kSimple) {
      if (take(letter)) return meaning;
    }
    if (take("p{") || take("P{")) return concat(start.substr(0, 3), property(), "}");
    std::string_view digits;
    if (take("x{")) {
      digits = take_any_of(kHexDigits, 8);
      if (!take("}")) digits = {};
    } else if (take("x")) {
      digits = take_any_of(kHexDigits, 2);
      if (digits.size() == 2 && digits[0] > '7') digits = {};  // It would be a byte of UTF-8.
    } else if (take("u")) {
      digits = take_any_of(kHexDigits, 4);
    } else if (rest_.empty() || is_ascii_symbol(rest_[0]) || first_character(rest_).length > 1) {
      return literal();
    }
    if (digits.empty()) refuse(start, std::max<std::size_t>(start.size() - rest_.size(), 2));
    return concat("\\x{", digits, "}");
  }

  /// A general category or a script. By a script's name alone, PCRE2 means its extensions too.
  std::string property() {
    const char* negation = take("^") ? "^" : "";
    const std::string_view name =
        take_any_of("_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
    if (!take("}")) refuse(rest_, 1);
    return concat(negation, name.size() > 2 || name == "Yi" ? "sc=" : "", name);
  }

  std::string_view rest_;
  std::size_t lookbehinds_ = 0;
};

}  // namespace

Pcre2Expression translate_oniguruma(std::string_view expression) {
  return OnigurumaReader(expression).translate();
}

std::string escape_for_pattern(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (is_ascii_symbol(byte)) escaped += '\\';
    escaped += byte;
  }
  return escaped;
}

}  // namespace retain::detail
