#include "formats/c_array.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "base/strings/utf8.hpp"

namespace retain::detail {
namespace {

/// The keywords of C23 and C++20, and what the file or any program has defined already.
constexpr std::string_view kTakenNames =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t"
    " char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr"
    " constinit continue decltype default delete do double dynamic_cast else enum explicit export"
    " extern false float for friend goto if inline int long mutable namespace new noexcept not"
    " not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires"
    " restrict return short signed sizeof static static_assert static_cast struct switch template"
    " this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned"
    " using virtual void volatile wchar_t while xor xor_eq"
    " NULL linux main max_align_t nullptr_t offsetof ptrdiff_t size_t std unix ";

bool is_ascii_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_letter_or_digit(char c) { return is_ascii_letter(c) || (c >= '0' && c <= '9'); }

bool starts_well(std::string_view symbol) {
  return !symbol.empty() && is_ascii_letter(symbol.front()) && !symbol.starts_with("retain_");
}

}  // namespace

std::string symbol_for(std::string_view any_name) {
  std::string symbol;
  for (const char c : concat(any_name, "_")) {
    if (is_letter_or_digit(c)) {
      symbol += c;
    } else if (!symbol.empty() && symbol.back() != '_') {
      symbol += '_';
    }
  }
  if (symbol.ends_with("model_")) {
    symbol.pop_back();
  } else {
    symbol += "model";
  }
  return starts_well(symbol) ? symbol : "the_" + symbol;
}

CArrayText::CArrayText(std::string symbol, bool is_header)
    : symbol_(std::move(symbol)), is_header_(is_header) {
  const auto is_allowed = [](char c) { return is_letter_or_digit(c) || c == '_'; };
  require(starts_well(symbol_) && std::ranges::all_of(symbol_, is_allowed), "the symbol '",
          printable(symbol_), "' must be ASCII letters, digits and underscores, and start with a ",
          "letter, but not with retain_");
  require(kTakenNames.find(concat(" ", symbol_, " ")) == std::string_view::npos, "the symbol '",
          symbol_, "' already means something in C or C++");
}

std::string CArrayText::opening(Index bytes) const {
  const std::string array = concat("const unsigned char ", symbol_, "[", bytes, "]");
  const std::string size = concat("const size_t ", symbol_, "_size");
  std::string text = concat(kCArrayStart, "\n/* Load it with retain_model_load_buffer(", symbol_,
                            ", ", symbol_, "_size, ...). */\n");
  if (is_header_) {
    text += concat("#ifndef RETAIN_ARRAY_", symbol_, "\n#define RETAIN_ARRAY_", symbol_, "\n");
  }
  text += "#include <stddef.h>\n\n";
  if (!is_header_) {
    text += concat("#ifdef __cplusplus\nextern \"C\" {\n#endif\nextern ", array, ";\nextern ", size,
                   ";\n#ifdef __cplusplus\n}\n#endif\n\n");
  }
  const char* storage = is_header_ ? "static " : "";
  return concat(text, storage, size, " = ", bytes, ";\n\n",
                "/* So that the weights are read where they lie. */\n",
                "#if defined(__GNUC__)\n__attribute__((aligned(", kCacheLine, ")))\n",
                "#elif defined(__cplusplus)\nalignas(", kCacheLine, ")\n#else\n_Alignas(",
                kCacheLine, ")\n#endif\n", storage, array, " = {");
}

std::string CArrayText::elements(std::string_view bytes) {
  constexpr Index kPerLine = 24;
  std::string text;
  for (const unsigned char byte : bytes) {
    if (written_++ % kPerLine == 0) text += '\n';
    text.append(std::to_string(byte)).push_back(',');
  }
  return text;
}

std::string CArrayText::closing() const { return is_header_ ? "\n};\n\n#endif\n" : "\n};\n"; }

}  // namespace retain::detail
