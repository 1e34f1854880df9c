#include "check/diagnosis/search.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "check/diagnosis/catalogue.hpp"
#include "check/diagnosis/fitted.hpp"
#include "check/error_measures.hpp"

namespace retain::detail {
namespace {

/// A wrong port has roundings of its own, as in a normaliser.
constexpr double kSlackOfFit = 1.5;
/// How much of the squared difference may remain when a pattern of rounding noise is matched.
constexpr double kLeftByNoise = 1.0 / 9;
constexpr Index kMostTracedTokens = 512;
/// A few seconds of trying mistakes together, in products of a query's and a key's channels.
constexpr double kMostSearchWork = 2e8;
/// A row costs as much as this many keys before it has any.
constexpr Index kKeysPerRow = 20;
/// On this many rows of one head, a scale is fitted on top of another mistake.
constexpr std::size_t kGlimpsedRows = 8;
/// A first mistake of three must take this much off the angle between the two outputs.
constexpr double kLeastProgress = 0.05;

using Chain = std::vector<Mistake>;

bool has_cause(const Chain& chain, const std::string& cause) {
  return std::ranges::find(chain, cause, &Mistake::cause) != chain.end();
}

/// Whole conventions are several mistakes already, and noise is matched only by itself.
bool combines(const Mistake& mistake) {
  return mistake.cause != "convention" && mistake.cause != "rounding";
}

/// A variant has one size of chunk, and the catalogue goes by the case's own operator.
bool takes_more(const Mistake& mistake) {
  return combines(mistake) && mistake.variant.chunk == 0 && mistake.cause != "operator";
}

class Search {
 public:
  Search(const Mismatch& output, const Place& first)
      : output_(output),
        first_(first),
        rows_(affordable_rows(output.inputs)),
        is_sampled_(std::ssize(rows_) < output.inputs.tokens()),
        sample_(output),
        units_(output.allowed) {
    // The cheap rows come first, and then the one that most wrong guesses miss.
    std::vector<Index> probes;
    for (Index token = 1; token < first.token; token *= 4) probes.push_back(token);
    probes.push_back(first.token);
    std::erase_if(rows_, [&](Index row) { return std::ranges::binary_search(probes, row); });
    rows_.insert(rows_.begin(), probes.begin(), probes.end());
    for (std::size_t i = 0; i < units_.size(); ++i) {
      units_[i] = std::hypot(units_[i], output.precision.unit(0) * output.theirs[i]);
    }
    for (Index lane = 0; lane < output.lanes(); ++lane) {
      for (const Index token : rows_) unexplained_ += left_by(output.ours, lane, token);
    }
  }

  std::optional<Diagnosis> one() && {
    const Chain mistakes = list({});
    for (const Mistake& mistake : mistakes) {
      if (!mistake.is_noise()) attempt({}, mistake);
    }
    if (is_exact()) return diagnosis();
    for (const Mistake& mistake : fitted_mistakes(output_, sample_)) attempt({}, mistake);
    if (!best_.empty()) return diagnosis();
    for (const Mistake& mistake : mistakes) {
      if (mistake.is_noise()) attempt({}, mistake);
    }
    return diagnosis();
  }

  std::optional<Diagnosis> several() && {
    attempt_pairs({});
    if (!best_.empty()) return diagnosis();
    if (const std::optional<Mistake> likeliest = most_promising()) attempt_pairs({*likeliest});
    return diagnosis();
  }

 private:
  struct Residual {
    double squares;   ///< In `units_`
    double relative;  ///< To their output, in the worst lane
  };

  Chain list(const Chain& made) const {
    const Variant base = made.empty() ? Variant::right(output_.inputs) : made.back().variant;
    return Catalogue(output_.inputs, base, first_.token).list();
  }

  bool is_exact() const { return !best_.empty() && least_.relative <= kFloat32Tolerance / 10; }

  double left_by(const std::vector<double>& values, Index lane, Index token) const {
    return Departure(output_.row_of(output_.theirs, lane, token),
                     output_.row_of(values, lane, token), output_.row_of(units_, lane, token))
        .mean_square;
  }

  /// `mistake` has been made on top of those in `made`.
  void attempt(const Chain& made, const Mistake& mistake) {
    if (is_exact()) return;
    const double bound = !best_.empty()       ? kLeftByBetterMistake * least_.squares
                         : mistake.is_noise() ? kLeftByNoise * unexplained_
                                              : unexplained_;
    const std::optional<Residual> left = residual(mistake, bound);
    if (!left) return;
    best_ = made;
    best_.push_back(mistake);
    least_ = *left;
  }

  void attempt_pairs(Chain made) {
    for (Mistake& one : list(made)) {
      if (!takes_more(one) || has_cause(made, one.cause) || is_exact()) continue;
      made.push_back(std::move(one));
      for (const Mistake& other : list(made)) {
        if (work_ > kMostSearchWork) return;
        if (combines(other) && !has_cause(made, other.cause)) attempt(made, other);
      }
      if (!has_cause(made, "scale") && !sample_.lanes().empty()) {
        const auto scaled =
            fit_scale(output_, glimpsed_lane(), glimpsed_tokens(), made.back().variant);
        if (scaled) attempt(made, *scaled);
      }
      made.pop_back();
    }
  }

  std::span<const Sample::Lane> glimpsed_lane() const {
    return std::span(sample_.lanes()).first(1);
  }
  std::span<const Index> glimpsed_tokens() const {
    return std::span(sample_.tokens()).first(std::min(kGlimpsedRows, sample_.tokens().size()));
  }

  /// The mistake that turns the rows most towards theirs, whatever their sizes are.
  std::optional<Mistake> most_promising() const {
    if (sample_.lanes().empty()) return std::nullopt;
    const Index lane = sample_.lanes()[0].index;
    const auto angles_left = [&](const Variant& variant) {
      Imitation imitation(output_.inputs, variant, lane);
      double sum = 0;
      for (const Index token : sample_.tokens()) {
        const std::span<const double> theirs = output_.row_of(output_.theirs, lane, token);
        const std::vector<double> row = imitation.output(token);
        const double sizes = std::sqrt(mean_square(row) * mean_square(theirs));
        const double product = std::inner_product(row.begin(), row.end(), theirs.begin(), 0.0);
        sum += sizes > 0 ? 1 - product / real(std::ssize(row)) / sizes : 0;
      }
      return sum;
    };
    std::optional<Mistake> likeliest;
    double least = (1 - kLeastProgress) * angles_left(Variant::right(output_.inputs));
    for (const Mistake& mistake : list({})) {
      if (!takes_more(mistake) || mistake.cause == "scale") continue;
      const double left = angles_left(mistake.variant);
      if (!(left < least)) continue;
      least = left;
      likeliest = mistake;
    }
    return likeliest;
  }

  /// Nothing, as soon as a row does not fit or the squares pass `bound`.
  std::optional<Residual> residual(const Mistake& mistake, double bound) {
    const Shape& shape = output_.inputs.spec.shape;
    Contest contest;
    double relative = 0;
    for (Index step = 0; step < output_.lanes(); ++step) {
      const Index lane = (first_.stream * shape.heads + first_.head + step) % output_.lanes();
      Imitation imitation(output_.inputs, mistake.variant, lane);
      LaneDeparture departure;
      double left = 0;
      double size = 0;
      for (const Index token : rows_) {
        work_ += real((token + kKeysPerRow) * shape.key_dim);
        const std::span<const double> theirs = output_.row_of(output_.theirs, lane, token);
        const std::span<const double> units = output_.row_of(units_, lane, token);
        const Imitation::Row row = mistake.is_noise() ? Imitation::Row{imitation.output(token)}
                                                      : imitation.row(token, output_.precision);
        if (!mistake.is_noise()) {
          const Departure own(theirs, row.values, row.allowed);
          if (!(own.excess() <= kSlackOfFit)) return std::nullopt;
          departure.add(own);
        }
        contest.add(
            Departure(row.values, output_.row_of(output_.ours, lane, token), units).mean_square,
            left_by(output_.ours, lane, token), Departure(theirs, row.values, units).mean_square);
        if (!(contest.squares_left() < bound)) return std::nullopt;
        left += mean_square_distance(theirs, row.values);
        size += std::max(mean_square(theirs), kLeastSize * kLeastSize);
      }
      relative = std::max(relative, std::sqrt(left / size));
      if (departure.excess() > kSlackOfFit || relative > kWidestTolerance) return std::nullopt;
    }
    if (!(contest.gain() >= kBetterFit)) return std::nullopt;
    return Residual{contest.squares_left(), relative};
  }

  std::optional<Diagnosis> diagnosis() const {
    if (best_.empty()) return std::nullopt;
    const Mistake& all = best_.back();
    Diagnosis found = {all.is_noise() ? first_ : trace_back(output_, all.variant, first_),
                       best_.front().cause};
    for (const Mistake& mistake : best_) {
      found.causes.push_back(mistake.cause);
      found.explanation += mistake.description + " ";
    }
    found.explanation +=
        concat("Doing the same reproduces its output to ", format_number(least_.relative, 'e', 1),
               is_sampled_ ? concat(", on ", rows_.size(), " sampled rows of each head.") : ".");
    return found;
  }

  const Mismatch& output_;
  Place first_;
  std::vector<Index> rows_;
  bool is_sampled_;
  Sample sample_;
  /// What all mistakes are measured in: the allowance, widened where their values are larger.
  std::vector<double> units_;
  double unexplained_ = 0;
  double work_ = 0;
  Chain best_;
  Residual least_ = {};
};

}  // namespace

std::optional<Diagnosis> find_one_mistake(const Mismatch& output, const Place& first) {
  return Search(output, first).one();
}

std::optional<Diagnosis> find_several_mistakes(const Mismatch& output, const Place& first) {
  return Search(output, first).several();
}

Place trace_back(const Mismatch& output, const Variant& variant, Place first) {
  Index end = std::min(first.token + 1, kMostTracedTokens);
  for (Index lane = 0; lane < output.lanes(); ++lane) {
    Imitation imitation(output.inputs, variant, lane);
    for (Index token = 0; token < end; ++token) {
      const double floor = output.lane_of(output.term_sizes, lane)[token];
      const std::span<const double> ours = output.row_of(output.ours, lane, token);
      if (peak_error(imitation.output(token), ours, floor) <= 2 * kFloat32Tolerance) continue;
      first = output.place(lane, token);
      end = token;
    }
  }
  return first;
}

}  // namespace retain::detail
