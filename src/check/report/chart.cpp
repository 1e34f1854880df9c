#include "check/report/chart.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/fail.hpp"
#include "check/report/format.hpp"

namespace retain::detail {
namespace {

constexpr double kWidth = 900;
constexpr double kHeight = 320;
constexpr double kLeft = 72;
constexpr double kRight = 24;
constexpr double kTop = 62;
constexpr double kBottom = 50;
constexpr double kLetterWidth = 7;
/// Longer lines keep only the extremes of each stretch, which is all that a screen would show.
constexpr std::size_t kMostStretches = 1024;
/// Okabe and Ito's, which colour-blind readers can tell apart.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"};

const char* colour_of(std::size_t line) { return kColours[line % kColours.size()]; }
std::string pixels(double value) { return format_number(value, 'f', 1); }

std::string text(double x, double y, const std::string& attributes, const std::string& content) {
  return concat("<text x=\"", pixels(x), "\" y=\"", pixels(y), "\" ", attributes, ">",
                escape_markup(content), "</text>\n");
}

std::string rule(double x1, double y1, double x2, double y2, const char* colour,
                 const char* attributes = "") {
  return concat("<path d=\"M", pixels(x1), " ", pixels(y1), "L", pixels(x2), " ", pixels(y2),
                "\" stroke=\"", colour, "\" ", attributes, "/>\n");
}

/// Maps an axis's values to [0, 1].
class Scale {
 public:
  Scale(const Chart& chart, const Chart::Axis& axis, std::vector<double> Chart::Line::*values)
      : is_logarithmic_(axis.is_logarithmic) {
    for (const Chart::Line& line : chart.lines) {
      for (const double value : line.*values) {
        if (!std::isfinite(level(value))) continue;
        least_ = std::min(least_, level(value));
        most_ = std::max(most_, level(value));
      }
    }
    if (axis.least) least_ = level(*axis.least);
    if (axis.most) most_ = level(*axis.most);
    if (!std::isfinite(most_ - least_)) least_ = most_ = 0;
    if (is_logarithmic_) {
      least_ = std::floor(least_);
      most_ = std::ceil(most_);
    }
    if (most_ - least_ <= 1e-9 * std::abs(least_)) most_ = least_ + std::max(1.0, std::abs(least_));
  }

  double operator()(double value) const { return (level(value) - least_) / (most_ - least_); }

  /// About five round values, each with its place and its label.
  std::vector<std::pair<double, std::string>> ticks() const {
    const double rough = (most_ - least_) / 7;
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    double step = decade * (rough <= 2 * decade ? 2 : rough <= 5 * decade ? 5 : 10);
    if (is_logarithmic_) step = std::ceil(rough);
    std::vector<std::pair<double, std::string>> result;
    for (auto count = static_cast<Index>(std::ceil(least_ / step));; ++count) {
      const double at = static_cast<double>(count) * step;
      if (at > most_) return result;
      const bool is_plain = !is_logarithmic_ || (at >= 0 && at <= 5);
      result.emplace_back(
          (at - least_) / (most_ - least_),
          is_plain ? concat(is_logarithmic_ ? std::pow(10, at) : at) : concat("1e", at));
    }
  }

 private:
  double level(double value) const { return is_logarithmic_ ? std::log10(value) : value; }

  bool is_logarithmic_;
  double least_ = std::numeric_limits<double>::infinity();
  double most_ = -std::numeric_limits<double>::infinity();
};

std::vector<std::size_t> points_to_draw(const std::vector<double>& y) {
  const std::size_t stretch = y.size() / kMostStretches + 1;
  std::vector<std::size_t> points;
  for (std::size_t first = 0; first < y.size(); first += stretch) {
    const auto [low, high] =
        std::minmax_element(y.data() + first, y.data() + std::min(y.size(), first + stretch));
    points.push_back(std::min(low, high) - y.data());
    if (low != high) points.push_back(std::max(low, high) - y.data());
  }
  return points;
}

class Drawing {
 public:
  Drawing(const Chart& chart, double width)
      : chart_(chart),
        width_(width - kLeft - kRight),
        x_(chart, chart.x, &Chart::Line::x),
        y_(chart, chart.y, &Chart::Line::y) {}

  std::string svg() const {
    std::string svg = text(kLeft, 24, R"(font-size="15" font-weight="bold")", chart_.title);
    svg += legend() + axes();
    // An inner picture cuts the lines off at the axes.
    svg += concat("<svg x=\"", kLeft, "\" y=\"", kTop, "\" width=\"", width_, "\" height=\"", kPlot,
                  "\">\n");
    for (std::size_t i = 0; i < chart_.lines.size(); ++i) svg += line(i);
    return svg + "</svg>\n" + marks();
  }

 private:
  static constexpr double kPlot = kHeight - kTop - kBottom;

  std::string legend() const {
    std::string svg;
    double x = kLeft;
    for (std::size_t i = 0; i < chart_.lines.size(); ++i) {
      svg += rule(x, 42, x + 18, 42, colour_of(i), R"(stroke-width="3")");
      svg += text(x + 24, 46, "", chart_.lines[i].name);
      x += 44 + kLetterWidth * static_cast<double>(chart_.lines[i].name.size());
    }
    return svg;
  }

  std::string axes() const {
    std::string svg;
    for (const auto& [at, label] : x_.ticks()) {
      svg += rule(kLeft + at * width_, kTop, kLeft + at * width_, kTop + kPlot, "#e6e6e6");
      svg += text(kLeft + at * width_, kTop + kPlot + 17, R"(text-anchor="middle")", label);
    }
    for (const auto& [at, label] : y_.ticks()) {
      const double y = kTop + (1 - at) * kPlot;
      svg += rule(kLeft, y, kLeft + width_, y, "#e6e6e6");
      svg += text(kLeft - 7, y + 4, R"(text-anchor="end")", label);
    }
    svg += rule(kLeft, kTop + kPlot, kLeft + width_, kTop + kPlot, "#777");
    svg += text(kLeft + width_ / 2, kHeight - 12, R"(text-anchor="middle")", chart_.x.label);
    return svg + text(-kTop - kPlot / 2, 18,
                      R"svg(text-anchor="middle" transform="rotate(-90)")svg", chart_.y.label);
  }

  std::string line(std::size_t index) const {
    const Chart::Line& line = chart_.lines[index];
    std::string path;
    bool is_drawing = false;
    for (const std::size_t i : points_to_draw(line.y)) {
      const bool is_shown = std::isfinite(line.y[i]);
      // An error of 0 lies on the floor of a logarithmic axis.
      const double height = std::clamp(y_(line.y[i]), chart_.y.is_logarithmic ? 0.0 : -10.0, 10.0);
      if (is_shown) {
        path += concat(is_drawing ? "L" : "M", pixels(x_(line.x[i]) * width_), " ",
                       pixels((1 - height) * kPlot), is_drawing ? "" : "h0");
      }
      is_drawing = is_shown;
    }
    return concat("<path d=\"", path, R"(" fill="none" stroke=")", colour_of(index),
                  R"(" stroke-width="1.5" stroke-linejoin="round" stroke-linecap="round"/>)", "\n");
  }

  std::string marks() const {
    std::string svg;
    double y = kTop;
    for (const Chart::Mark& mark : chart_.marks) {
      const double x = kLeft + x_(mark.x) * width_;
      const bool is_left = x_(mark.x) < 0.5;
      svg += rule(x, kTop, x, kTop + kPlot, colour_of(mark.line), R"(stroke-dasharray="4 3")");
      svg += text(
          is_left ? x + 6 : x - 6, y += 15,
          concat("text-anchor=\"", is_left ? "start" : "end", "\" fill=\"", colour_of(mark.line),
                 R"(" stroke="#fff" stroke-width="4" paint-order="stroke")"),
          mark.label);
    }
    return svg;
  }

  const Chart& chart_;
  double width_;
  Scale x_;
  Scale y_;
};

}  // namespace

std::string draw_charts(const std::vector<Chart>& charts, std::size_t columns) {
  const double width = kWidth / static_cast<double>(columns);
  const std::size_t rows = (charts.size() + columns - 1) / columns;
  const double height = kHeight * static_cast<double>(rows);
  std::string svg = concat(R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" width=")", kWidth,
                           R"(" height=")", height, R"(" viewBox="0 0 )", kWidth, " ", height,
                           R"(" font-family="sans-serif" font-size="12" fill="#222">)", "\n",
                           R"(<rect width="100%" height="100%" fill="#fff"/>)", "\n");
  for (std::size_t i = 0; i < charts.size(); ++i) {
    const std::size_t row = i / columns;
    svg += concat("<g transform=\"translate(", width * static_cast<double>(i % columns), " ",
                  kHeight * static_cast<double>(row), ")\">\n", Drawing(charts[i], width).svg(),
                  "</g>\n");
  }
  return svg + "</svg>\n";
}

}  // namespace retain::detail
