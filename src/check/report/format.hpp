// How a report's values are written, on a terminal and on a page.
#pragma once

#include <string>
#include <string_view>

#include "retain/check.hpp"

namespace retain::detail {

const char* name_of(Verdict verdict);
/// Whether it judges somebody else's result, and not retain.
inline bool is_users(const Check& check) { return check.name.starts_with("expected."); }
/// As "Cause: scale. Its scale is…", or "Inconclusive. …". The report has a diagnosis.
std::string describe_diagnosis(const Report& report);
/// The fitted values beside the stated ones, in columns. Empty if there are none.
std::string format_fitted(const Diagnosis& diagnosis);
/// As "1.2e-07". A skipped check's is "-".
std::string format_figure(const Check& check, double figure);
/// As "stream 0, head 2, token 64".
std::string describe(const Place& place);

/// Any bytes as the text of an HTML or SVG element, or of a quoted attribute.
std::string escape_markup(std::string_view bytes);

}  // namespace retain::detail
