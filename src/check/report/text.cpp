// A report for a terminal.
#include <sstream>

#include "base/fail.hpp"
#include "base/strings/table.hpp"
#include "base/strings/utf8.hpp"
#include "check/report/format.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kLineWidth = 100;

/// Breaks at spaces.
std::string wrap(std::string text) {
  for (std::size_t start = 0; text.size() - start > kLineWidth;) {
    const std::size_t space = text.rfind(' ', start + kLineWidth);
    if (space == std::string::npos || space < start) break;
    text[space] = '\n';
    start = space + 1;
  }
  return text + "\n";
}

std::string colour_verdict(const std::string& text, bool is_good, bool in_colour) {
  return in_colour ? concat(is_good ? "\x1B[32m" : "\x1B[31m", text, "\x1B[0m") : text;
}

std::string format_checks(std::vector<Check> checks, bool of_user, bool in_colour) {
  std::erase_if(checks, [&](const Check& check) { return is_users(check) != of_user; });
  if (checks.empty()) return "";
  std::vector<std::vector<std::string>> rows = {
      {of_user ? "your result" : "retain itself", "error", "tolerance", "against"}};
  for (const Check& check : checks) {
    rows.push_back({check.name, format_figure(check, check.error),
                    format_figure(check, check.tolerance), check.against});
  }
  // The status goes in front afterwards, since the alignment would count its colour's escapes.
  std::istringstream lines(format_table(rows));
  std::string line;
  std::getline(lines, line);
  std::string table = concat("      ", line, "\n");
  for (const Check& check : checks) {
    std::getline(lines, line);
    const std::string status = name_of(check.status);
    table += concat(check.status == Verdict::skip
                        ? status
                        : colour_verdict(status, check.status == Verdict::pass, in_colour),
                    "  ", line, "\n");
  }
  return table + "\n";
}

std::string format_text(const Report& report, bool in_colour) {
  std::string text =
      concat(printable(report.subject), "\n\n", format_checks(report.checks, true, in_colour));
  if (const auto& diagnosis = report.diagnosis) {
    if (diagnosis->first) {
      text += concat("First wrong at ", describe(*diagnosis->first), ".\n");
    }
    text += wrap(describe_diagnosis(report)) + "\n";
    if (!diagnosis->fitted.empty()) text += format_fitted(*diagnosis) + "\n";
  }
  text += format_checks(report.checks, false, in_colour);
  for (const auto& [name, value, meaning] : report.measurements) {
    text += wrap(concat("Measurement, not a check: ", name, " is ", format_number(value, 'g', 3),
                        ". ", meaning));
  }
  for (const std::string& note : report.notes) text += wrap(note);
  return concat(text, "\n", colour_verdict(report.summary(), report.passed(), in_colour), "\n");
}

}  // namespace
}  // namespace retain::detail

std::string retain::Report::text(bool in_colour) const {
  return detail::format_text(*this, in_colour);
}
