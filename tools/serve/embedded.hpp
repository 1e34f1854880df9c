// Files that are part of the program.
#pragma once

#include <string_view>

namespace retain::serve {

std::string_view page_html();
std::string_view page_style();
std::string_view page_script();
/// What httplib/module.cpp compiles to.
std::string_view httplib_module();

}  // namespace retain::serve
