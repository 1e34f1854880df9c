#include "base/strings/table.hpp"

#include <algorithm>

#include "base/strings/utf8.hpp"

namespace retain::detail {
namespace {

/// A longer cell sticks out, or every other row would be padded to its length.
constexpr std::size_t kWidestColumn = 120;

std::size_t characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

}  // namespace

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (row[i].size() <= kWidestColumn) widths[i] = std::max(widths[i], characters(row[i]));
    }
  }
  std::string table;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      table += row[i];
      const std::size_t padding = widths[i] - std::min(widths[i], characters(row[i]));
      table += i + 1 < row.size() ? std::string(padding + 2, ' ') : "\n";
    }
  }
  return table;
}

}  // namespace retain::detail
