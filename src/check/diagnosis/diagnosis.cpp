#include "check/diagnosis/diagnosis.hpp"

#include <algorithm>
#include <cmath>

#include "check/diagnosis/catalogue.hpp"
#include "check/diagnosis/imitation.hpp"
#include "check/error_measures.hpp"
#include "check/truth.hpp"
#include "text/counts.hpp"

namespace retain::detail {
namespace {

/// Float32 phases leave this much in many implementations, on top of a gross mistake.
constexpr double kLooseTolerance = 2e-4;
/// A mistake is gross if it explains all but this much of the difference.
constexpr double kLeftByGrossMistake = 1.0 / 25;
/// How much of the difference may remain when a pattern of rounding noise is matched.
constexpr double kLeftByNoise = 1.0 / 3;
constexpr double kLargestNoise = 0.1;
/// A later, less simple mistake must leave no more than this of what the best so far leaves.
constexpr double kLeftByBetterMistake = 0.8;
/// With fewer values than this, some mistake may fit mere rounding by chance.
constexpr Index kLeastValuesToAccuse = 256;
constexpr Index kMostTracedTokens = 512;

std::string short_number(double value) { return format_number(value, 'e', 1); }

/// How far float32's product of a position and θ may be off by the end of the case.
double phase_error(const Case& inputs) {
  return (static_cast<double>(inputs.position) + real(inputs.tokens())) * 2 * kFloat32Rounding;
}

/// The factor that brings `ours` nearest to `theirs`.
double best_factor(std::span<const double> theirs, std::span<const double> ours) {
  double product = 0;
  double squares = 0;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    product += theirs[i] * ours[i];
    squares += ours[i] * ours[i];
  }
  return squares > 0 ? product / squares : 0;
}

/// Whether `row` is further from ours than `tolerance` of that row's own size.
bool departs(const Mismatch& output, Index lane, Index token, std::span<const double> row,
             double tolerance) {
  const double floor = output.lane_of(output.term_sizes, lane)[token];
  return !(peak_error(row, output.row_of(output.ours, lane, token), floor) <= tolerance);
}

/// Tells the wrong rows: those that fail the check, and those plainly wrong for their own size.
class RowJudge {
 public:
  explicit RowJudge(const Mismatch& output)
      : output_(output), is_narrow_(output.is_narrow() || hidden_type(output.theirs)) {
    for (Index lane = 0; lane < output.lanes(); ++lane) {
      sizes_.push_back(output.size_of(output.ours, lane));
    }
  }

  bool operator()(Index lane, Index token) const {
    const std::span<const double> theirs = output_.row_of(output_.theirs, lane, token);
    const double rounding = is_narrow_
                                ? output_.sixteen_bit_tolerance
                                : std::max(kForeignTolerance, real(token) * kFloat32Rounding);
    return departs(output_, lane, token, theirs, kStray * rounding) ||
           peak_error(theirs, output_.row_of(output_.ours, lane, token), sizes_[lane]) >
               std::max(output_.tolerance, is_narrow_ ? 2 * rounding : 0);
  }

 private:
  const Mismatch& output_;
  bool is_narrow_;
  std::vector<double> sizes_;
};

/// Tries mistakes against an output that is finite.
class Search {
 public:
  Search(const Mismatch& output, const Place& first)
      : output_(output),
        first_(first),
        rows_(affordable_rows(output.inputs)),
        is_sampled_(std::ssize(rows_) < output.inputs.tokens()) {
    // The cheap rows come first, and then the one that most wrong guesses miss.
    std::vector<Index> probes;
    for (Index token = 1; token < first.token; token *= 4) probes.push_back(token);
    probes.push_back(first.token);
    std::erase_if(rows_, [&](Index row) { return std::ranges::binary_search(probes, row); });
    rows_.insert(rows_.begin(), probes.begin(), probes.end());
    for (Index lane = 0; lane < output.lanes(); ++lane) {
      sizes_.push_back(output.size_of(output.theirs, lane));
      unexplained_ =
          std::max(unexplained_, peak_error(output.lane_of(output.ours, lane),
                                            output.lane_of(output.theirs, lane), sizes_.back()));
    }
  }

  /// The error of the right operator, measured as a mistake's is.
  double unexplained() const { return unexplained_; }

  std::optional<Fit> best_mistake(double limit, bool tries_rounding) const {
    const double factor = best_factor(output_.theirs, output_.ours);
    const std::vector<Mistake> mistakes = Catalogue(output_.inputs, first_.token).list(factor);
    const Mistake* best = nullptr;
    Residual least = {};
    for (const Mistake& mistake : mistakes) {
      if (mistake.is_noise() && best != nullptr) break;
      if (mistake.cause == "rounding" && !tries_rounding) break;
      const std::optional<Residual> left =
          residual(mistake, mistake.is_noise() ? std::min(kLargestNoise, unexplained_) : limit);
      if (!left || (best != nullptr && left->norm > kLeftByBetterMistake * least.norm)) continue;
      best = &mistake;
      least = *left;
      limit = std::min(limit, 2 * least.largest);
      if (least.largest <= kFloat32Tolerance) break;
    }
    if (best == nullptr) return std::nullopt;
    Diagnosis found = {trace_back(*best), best->cause};
    found.explanation = concat(
        best->description, " Doing the same reproduces its output to ", short_number(least.largest),
        is_sampled_ ? concat(", on ", rows_.size(), " sampled rows of each head.") : ".");
    return Fit{std::move(found), unexplained_ / least.largest};
  }

 private:
  /// The differences that a mistake leaves, each over the largest of their values in its lane.
  struct Residual {
    double largest;
    double norm;
  };

  Imitation imitate(const Mistake& mistake, Index lane) const {
    const Place place = output_.place(lane, 0);
    return {output_.inputs, mistake.variant, place.stream, place.head};
  }

  /// Nothing, as soon as the largest passes `limit`.
  std::optional<Residual> residual(const Mistake& mistake, double limit) const {
    const Index first_lane = first_.stream * output_.inputs.spec.shape.heads + first_.head;
    double largest = 0;
    double squares_left = 0;
    double squares_before = 0;
    for (Index step = 0; step < output_.lanes(); ++step) {
      const Index lane = (first_lane + step) % output_.lanes();
      Imitation imitation = imitate(mistake, lane);
      for (const Index token : rows_) {
        const std::span<const double> theirs = output_.row_of(output_.theirs, lane, token);
        const std::span<const double> ours = output_.row_of(output_.ours, lane, token);
        const std::vector<double> row = imitation.output(token);
        for (std::size_t c = 0; c < row.size(); ++c) {
          const double left = std::abs(theirs[c] - row[c]) / sizes_[lane];
          if (!(left <= limit)) return std::nullopt;
          largest = std::max(largest, left);
          squares_left += left * left;
          squares_before += std::pow((theirs[c] - ours[c]) / sizes_[lane], 2);
        }
      }
    }
    if (mistake.is_noise() && std::sqrt(squares_left) > kLeftByNoise * std::sqrt(squares_before)) {
      return std::nullopt;
    }
    return Residual{largest, std::sqrt(squares_left)};
  }

  /// Where the mistake first shows, which rounding may have hidden in their output.
  Place trace_back(const Mistake& mistake) const {
    Place first = first_;
    if (mistake.is_noise()) return first;
    Index end = std::min(first.token + 1, kMostTracedTokens);
    for (Index lane = 0; lane < output_.lanes(); ++lane) {
      Imitation imitation = imitate(mistake, lane);
      for (Index token = 0; token < end; ++token) {
        if (!departs(output_, lane, token, imitation.output(token), kForeignTolerance)) continue;
        first = output_.place(lane, token);
        end = token;
      }
    }
    return first;
  }

  const Mismatch& output_;
  Place first_;
  std::vector<Index> rows_;
  bool is_sampled_;
  std::vector<double> sizes_;
  double unexplained_ = 0;
};

/// What can still be said when no mistake fits.
std::string describe_pattern(const Mismatch& output) {
  const Case& inputs = output.inputs;
  const RowJudge is_wrong(output);
  const Index rows = output.lanes() * inputs.tokens();
  Index wrong_rows = 0;
  Index wrong_lanes = 0;
  bool are_multiples = inputs.spec.shape.value_dim > 1;
  for (Index lane = 0; lane < output.lanes(); ++lane) {
    const Index before = wrong_rows;
    const double limit = output.tolerance * output.size_of(output.theirs, lane);
    for (Index token = 0; token < inputs.tokens(); ++token) {
      const std::span<const double> theirs = output.row_of(output.theirs, lane, token);
      const std::span<const double> ours = output.row_of(output.ours, lane, token);
      const double factor = best_factor(theirs, ours);
      for (std::size_t c = 0; c < ours.size(); ++c) {
        are_multiples &= std::abs(theirs[c] - factor * ours[c]) <= limit;
      }
      wrong_rows += is_wrong(lane, token) ? 1 : 0;
    }
    wrong_lanes += wrong_rows > before ? 1 : 0;
  }

  std::string text =
      concat("No usual mistake reproduces its output. It is wrong in ", format_count(wrong_rows),
             " of ", count_of(rows, "row"), ", and in ", format_count(wrong_lanes),
             " of the streams' ", count_of(output.lanes(), "head"), ".");
  if (are_multiples && 2 * wrong_rows > rows) {
    text +=
        " Each row is the right one times a factor of its own, as after a normaliser; a per-head "
        "norm would hide that.";
  }
  if (output.error() <= phase_error(inputs) && output.error() < kLargestNoise) {
    text += " Computing position × θ in float32 can put it this far off at these positions.";
  }
  if (inputs.spec.shape.heads > inputs.tokens()) {
    text += " There are more heads than tokens: are the tensors [B, T, H, D]?";
  }
  return text;
}

}  // namespace

Diagnosis diagnose_output(const Mismatch& output) {
  const Place first = output.first_place(RowJudge(output)).value_or(Place{});
  if (!is_finite(output.theirs)) {
    if (const auto overflow = explain_overflow(output)) return {first, "overflow", *overflow};
    return {first, "unknown",
            "Its output is not finite everywhere, and no usual overflow gives that pattern. Try "
            "fewer tokens, for which it may stay finite."};
  }

  // Results that were computed in 16 bits are often saved in 32.
  const std::optional<DType> narrow = hidden_type(output.theirs);
  const double tolerance =
      narrow || output.is_narrow() ? kStray * output.sixteen_bit_tolerance : output.tolerance;
  const Search search(output, first);
  const double loose = std::max({kLooseTolerance, phase_error(output.inputs), 2 * tolerance});
  const double limit = std::max(std::min(tolerance, search.unexplained() / 2),
                                std::min(loose, search.unexplained() * kLeftByGrossMistake));
  if (const auto fit = search.best_mistake(limit, true)) return fit->diagnosis;

  // The error is that of the worst value here, and float16 has three more bits than bfloat16.
  if (narrow && !output.is_narrow() &&
      output.error() <= output.sixteen_bit_tolerance * (narrow == DType::f16 ? 0.25 : 2)) {
    return {first, "rounding",
            concat("Every value in its output is a ", name_of(*narrow),
                   " number, and they are right to ", short_number(output.error()),
                   ", which is usual for that type. Save it in that type to have it judged so.")};
  }
  return {first, "unknown", describe_pattern(output)};
}

std::optional<Fit> find_hidden_mistake(const Mismatch& output) {
  const double error = output.error();
  if (error <= kLooseTolerance || std::ssize(output.ours) < kLeastValuesToAccuse)
    return std::nullopt;
  const auto first = output.first_place([&](Index lane, Index token) {
    return departs(output, lane, token, output.row_of(output.theirs, lane, token), error / 2);
  });
  const Search search(output, first.value_or(Place{}));
  return search.best_mistake(search.unexplained() / kClearlyBetter, false);
}

}  // namespace retain::detail
