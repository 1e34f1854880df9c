#include "serve/embedded.hpp"

/// Defines `name()`, which gives the bytes of the file at `path`.
#define RETAIN_EMBED(name, path)                                        \
  asm(".pushsection .rodata\n"                                          \
      ".globl retain_" #name "_start, retain_" #name                    \
      "_end\n"                                                          \
      "retain_" #name "_start: .incbin \"" path                         \
      "\"\n"                                                            \
      "retain_" #name "_end: .popsection");                             \
  extern "C" const char retain_##name##_start[], retain_##name##_end[]; \
  std::string_view name() { return {retain_##name##_start, retain_##name##_end}; }

namespace retain::serve {

RETAIN_EMBED(page_html, RETAIN_PAGE "/index.html")
RETAIN_EMBED(page_style, RETAIN_PAGE "/style.css")
RETAIN_EMBED(page_script, RETAIN_PAGE "/chat.js")
RETAIN_EMBED(httplib_module, RETAIN_HTTPLIB_MODULE)

}  // namespace retain::serve
