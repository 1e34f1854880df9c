// Strings and numbers as a template writes them. Each reads the one that `source` starts with.
#pragma once

#include "text/template/lexer.hpp"

namespace retain::detail::jinja {

struct Literal {
  Lexeme lexeme;
  std::size_t length;
};

Literal read_string_literal(std::string_view source, int line);
/// After a dot it is an index, as in `rows.0.1`, and has no fraction.
Literal read_number(std::string_view source, int line, bool follows_dot);

}  // namespace retain::detail::jinja
