// A report as one HTML page, with no script and nothing to fetch.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "check/report/format.hpp"
#include "check/report/pictures.hpp"
#include "ops/spec.hpp"

namespace retain {
namespace detail {
namespace {

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>retain check</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 900px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 1.8em }
body > svg { max-width: 100%; height: auto }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: 2px 12px 2px 0; border-bottom: 1px solid #e6e6e6 }
td:not(:nth-child(2)) { font-family: ui-monospace, monospace; font-size: 13px; white-space: nowrap }
.verdict { font-size: 1.2em; font-weight: bold }
.pass { color: #00704f } .fail { color: #c02000; font-weight: bold } .skip { color: #666 }
.diagnosis { border-left: 4px solid #c02000; background: #fdf3f0; padding: 0.6em 1em }
</style>
</head>
<body>
<h1>retain check</h1>
)";

/// The length of text that the xPos paper trains on, for each unit of the scale base.
constexpr double kLengthPerScaleBase = 2;

std::string paragraph(const std::string& text, const char* style = nullptr) {
  return concat(style == nullptr ? "<p>" : concat("<p class=\"", style, "\">"), escape_markup(text),
                "</p>\n");
}

std::string table(const Report& report, bool of_user) {
  std::string rows;
  for (const Check& check : report.checks) {
    if (is_users(check) != of_user) continue;
    rows += concat("<tr><td>", escape_markup(check.name), "</td><td>", escape_markup(check.against),
                   "</td><td>", format_figure(check, check.error), "</td><td>",
                   format_figure(check, check.tolerance), "</td><td class=\"",
                   name_of(check.status), "\">", name_of(check.status), "</td></tr>\n");
  }
  if (rows.empty()) return rows;
  return concat("<h2>", of_user ? "Your result" : "retain's own operators",
                "</h2>\n<table>\n<tr><th>check</th><th>against</th><th>error</th>"
                "<th>tolerance</th><th>status</th></tr>\n",
                rows, "</table>\n");
}

std::string opening(const Report& report) {
  std::string html = paragraph(report.subject) +
                     paragraph(report.summary(), report.passed() ? "verdict pass" : "verdict fail");
  if (const auto& diagnosis = report.diagnosis) {
    html += paragraph(
        concat(diagnosis->first ? concat("First wrong at ", describe(*diagnosis->first), ". ") : "",
               describe_diagnosis(report)),
        "diagnosis");
    if (!diagnosis->fitted.empty()) html += concat("<pre>", format_fitted(*diagnosis), "</pre>\n");
  }
  return html + table(report, true);
}

std::string remarks(const Report& report) {
  std::string html;
  for (const std::string& note : report.notes) html += paragraph(note);
  for (const auto& [name, value, meaning] : report.measurements) {
    html += paragraph(concat("Measurement, not a check: ", name, " is ",
                             format_number(value, 'g', 3), ". ", meaning));
  }
  return html;
}

std::string curves(const Spec& spec) {
  const double scale_base = scale_base_of(spec);
  const Shape shape = {8, std::min<Index>(spec.shape.key_dim, 1024), 1};
  const Index length = std::llround(std::clamp(kLengthPerScaleBase * scale_base, 64.0, 4096.0));
  return paragraph(concat("The expected score at distance n, Σ cos(n·θ)·ζ^n over the pairs, for ",
                          shape.key_dim, " channels, the usual θ and a scale base of ", scale_base,
                          ". Fast pairs make a whole turn within this length.")) +
         to_svg(expected_resolution(shape, {.scale_base = scale_base}, length));
}

}  // namespace
}  // namespace detail

std::string Report::html() const {
  using namespace detail;
  const Spec resolved = resolve(spec);
  return concat(
      kHead, opening(*this), "<h2>Error by position</h2>\n", draw_charts({error_chart(*this)}),
      table(*this, false), remarks(*this), "<h2>Where the textbook formula overflows</h2>\n",
      paragraph("Most implementations multiply q by ζ^n and k by ζ^(−n). Here that formula and "
                "retain's kernels both ran a few tokens at each position. A line ends where its "
                "output stops being finite."),
      draw_charts({overflow_chart(resolved)}), "<h2>What ζ is for</h2>\n", curves(resolved),
      "</body>\n</html>\n");
}

}  // namespace retain
