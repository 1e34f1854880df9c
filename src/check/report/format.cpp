#include "check/report/format.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "base/strings/table.hpp"
#include "base/strings/utf8.hpp"

namespace retain::detail {

const char* name_of(Verdict verdict) {
  return verdict == Verdict::pass ? "pass" : verdict == Verdict::fail ? "fail" : "skip";
}

std::string format_figure(const Check& check, double figure) {
  if (check.status == Verdict::skip) return "-";
  if (std::isnan(figure)) return "nan";
  return figure == 0 ? "0" : format_number(figure, 'e', 1);
}

std::string describe(const Place& place) {
  return concat("stream ", place.stream, ", head ", place.head, ", token ", place.token);
}

std::string describe_diagnosis(const Report& report) {
  const Diagnosis& found = *report.diagnosis;
  if (!report.failed()) return "Inconclusive. " + found.explanation;
  std::string causes;
  for (const std::string& cause : found.causes) causes += concat(causes.empty() ? "" : ", ", cause);
  return concat(found.causes.size() > 1 ? "Causes: " + causes : "Cause: " + found.cause, ". ",
                found.explanation);
}

std::string format_fitted(const Diagnosis& diagnosis) {
  if (diagnosis.fitted.empty()) return "";
  std::vector<std::vector<std::string>> rows = {{"table", "stated", "fitted"}};
  for (const auto& [name, stated, fitted] : diagnosis.fitted) {
    rows.push_back({name, format_number(stated, 'g', 6), format_number(fitted, 'g', 6)});
  }
  return format_table(rows);
}

std::string escape_markup(std::string_view bytes) {
  std::string text;
  for (const char byte : printable(bytes)) {
    const bool is_markup = std::string_view("&<>\"'").find(byte) != std::string_view::npos;
    text += is_markup ? concat("&#", static_cast<int>(byte), ";") : std::string(1, byte);
  }
  return text;
}

}  // namespace retain::detail
