// How a report's values are written, on a terminal and on a page.
#pragma once

#include <string>
#include <string_view>

#include "retain/check.hpp"

namespace retain::detail {

const char* name_of(Verdict verdict);
/// As "1.2e-07". A skipped check's is "-".
std::string format_figure(const Check& check, double figure);
/// As "stream 0, head 2, token 64".
std::string describe(const Place& place);

/// Any bytes as the text of an HTML or SVG element, or of a quoted attribute.
std::string escape_markup(std::string_view bytes);

}  // namespace retain::detail
