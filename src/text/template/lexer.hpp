#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace retain::detail::jinja {

struct Lexeme {
  enum class Type : std::uint8_t {
    data,  ///< What stands between the tags, less the white space that they take.
    output_begin,
    output_end,
    tag_begin,
    tag_end,
    name,
    sign,
    string,       ///< With its escapes resolved.
    integer,      ///< In decimal digits alone.
    real,         ///< Without underscores.
    unsupported,  ///< A literal that we cannot hold. The text says what it is.
    end,
  };

  Type type;
  int line;
  std::string text = {};
};

/// As jinja2 with `trim_blocks` and `lstrip_blocks`. The last lexeme is `end`.
std::vector<Lexeme> lex(std::string_view source);

/// Throws Error, starting with "line N: ".
[[noreturn]] void fail_at(int line, std::string_view complaint);

}  // namespace retain::detail::jinja
