#pragma once

#include <string>
#include <vector>

namespace retain::detail {

/// Aligned columns.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace retain::detail
