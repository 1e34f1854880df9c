// The part of Jinja that chat templates use, as transformers sets it up. template.cpp says what
// that is. A template is lexed, parsed to the tree of syntax.hpp and run by Evaluator.
#pragma once

#include <map>

#include "text/template/syntax.hpp"

namespace retain::detail::jinja {

/// It is immutable, and threads may share it. Each Error starts with the label and the line.
class Template {
 public:
  /// `constants` are strings that it sees as variables.
  Template(std::string_view source, std::string label,
           const std::map<std::string, std::string>& constants);

  struct Rendered {
    std::string text;
    std::vector<ByteRange> from_messages;
  };
  Rendered render(const Value& messages, bool add_generation_prompt, std::int64_t wall_clock) const;

 private:
  std::string label_;
  Block root_;
  Dict constants_;
};

}  // namespace retain::detail::jinja
