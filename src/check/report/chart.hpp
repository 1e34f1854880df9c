// Line charts as SVG.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace retain::detail {

struct Chart {
  struct Axis {
    std::string label;
    bool is_logarithmic = false;
    std::optional<double> least = {};  ///< The data's by default. Lines are cut off there.
    std::optional<double> most = {};
  };
  /// It breaks wherever y is not finite.
  struct Line {
    std::string name;
    std::vector<double> x;
    std::vector<double> y;
  };
  /// A labelled vertical rule, in the colour of one line.
  struct Mark {
    std::string label;
    double x;
    std::size_t line;
  };

  std::string title;
  Axis x;
  Axis y;
  std::vector<Line> lines = {};
  std::vector<Mark> marks = {};
};

/// One picture, with the charts in rows of `columns`. It does as a file or inside a page.
std::string draw_charts(const std::vector<Chart>& charts, std::size_t columns = 1);

}  // namespace retain::detail
