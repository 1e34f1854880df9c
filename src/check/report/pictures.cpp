#include "check/report/pictures.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "base/strings/counts.hpp"
#include "check/decay_parts.hpp"
#include "check/report/textbook.hpp"
#include "ops/spec.hpp"

namespace retain::detail {
namespace {

/// A y axis that holds these curves, with a little room.
Chart::Axis axis_for(const char* label, std::initializer_list<const std::vector<double>*> curves) {
  double least = 0;
  double most = 0;
  for (const std::vector<double>* curve : curves) {
    least = std::min(least, std::ranges::min(*curve));
    most = std::max(most, std::ranges::max(*curve));
  }
  const double room = (most - least) / 20;
  return {label, false, least - room, most + room};
}

}  // namespace

double scale_base_of(const Spec& spec) {
  const double own = DecayParts(spec).scale_base;
  return std::isfinite(own) ? own : Spec::kScaleBase;
}

Chart error_chart(const Report& report) {
  Chart chart = {"Error against the float64 reference", {"token"}, {"relative error", true}};
  for (const ErrorProfile& profile : report.profiles) {
    chart.lines.push_back(
        {profile.name, {profile.tokens.begin(), profile.tokens.end()}, profile.errors});
  }
  if (report.diagnosis && report.diagnosis->first && !chart.lines.empty()) {
    const Index token = report.diagnosis->first->token;
    chart.marks.push_back(
        {concat("first mismatch, at token ", token), static_cast<double>(token), 0});
  }
  return chart;
}

Chart overflow_chart(const Spec& spec) {
  const double scale_base = scale_base_of(spec);
  const OverflowTrial trial = run_overflow_trial(spec.shape.key_dim, scale_base);
  Chart chart = {
      concat("The textbook ζ^(−n/", scale_base, ") overflows; decay by distance does not"),
      {"position n", true},
      {"relative error", true, 1e-8, 1}};
  chart.lines.push_back({"retain, float32", trial.positions, trial.ours});
  const auto add = [&](const char* type, const std::vector<double>& errors,
                       std::optional<Index> limit) {
    chart.lines.push_back({concat("textbook, ", type), trial.positions, errors});
    if (!limit) return;
    chart.marks.push_back({concat(type, " is infinite from token ", format_count(*limit)),
                           static_cast<double>(*limit), chart.lines.size() - 1});
  };
  add("float16", trial.float16, trial.float16_limit);
  add("float32", trial.float32, trial.float32_limit);
  return chart;
}

}  // namespace retain::detail

namespace retain {

using namespace detail;

std::string Report::svg() const {
  return draw_charts({error_chart(*this), overflow_chart(resolve(spec))});
}

std::string to_svg(const Resolution& resolution) {
  require(resolution.encodings.size() >= 2, "the resolution lacks the curves of RoPE and xPos");
  const Encoding& rope = resolution.encodings[0];
  const Encoding& xpos = resolution.encodings[1];
  std::vector<double> distances(resolution.length);
  std::iota(distances.begin(), distances.end(), 0);
  const Chart::Axis across = {"distance"};
  const Chart::Axis scores = axis_for("mean score", {&rope.scores, &xpos.scores});
  const Chart::Axis shares =
      axis_for("share of the score", {&rope.fast, &rope.slow, &xpos.fast, &xpos.slow});

  std::vector<Chart> charts;
  charts.push_back({"Score by distance", across, scores});
  charts.push_back({concat("The same in blocks of ", resolution.block), across, scores});
  for (const Encoding& encoding : resolution.encodings) {
    charts[0].lines.push_back({encoding.label, distances, encoding.scores});
    charts[1].lines.push_back({encoding.label, distances, encoding.blockwise_scores});
  }
  for (const Encoding* encoding : {&rope, &xpos}) {
    charts.push_back(
        {encoding == &rope ? "RoPE: the fast pairs go on as noise" : "xPos: ζ damps the fast pairs",
         across, shares});
    charts.back().lines.push_back({"fast pairs", distances, encoding->fast});
    charts.back().lines.push_back({"slow pairs", distances, encoding->slow});
  }
  return draw_charts(charts, 2);
}

std::string to_svg(const std::vector<LayerScores>& layers) {
  require(!layers.empty(), "there are no layers to draw");
  constexpr std::size_t kMostLines = 5;
  std::vector<double> distances(layers.front().scores.size());
  std::iota(distances.begin(), distances.end(), 0);
  Chart chart = {"Score by distance", {"distance"}, {"mean score"}};
  const std::size_t lines = std::min(layers.size(), kMostLines);
  for (std::size_t line = 0; line < lines; ++line) {
    const std::size_t layer = line * (layers.size() - 1) / std::max<std::size_t>(lines - 1, 1);
    chart.lines.push_back({concat("layer ", layer), distances, layers[layer].scores});
  }
  return draw_charts({chart});
}

}  // namespace retain
