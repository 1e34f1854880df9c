#include "check/diagnosis/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "check/diagnosis/imitation.hpp"
#include "check/truth.hpp"
#include "core/fail.hpp"

namespace retain::detail {
namespace {

/// Float32 phases leave this much in many implementations, on top of a gross mistake.
constexpr double kLooseTolerance = 2e-4;
/// How much of the difference may remain when a pattern of rounding noise is matched.
constexpr double kNoiseLeft = 1.0 / 3;
/// Fewer values than this may all be 16-bit numbers by chance.
constexpr Index kLeastEvidence = 8;

double peak(const std::vector<double>& values, double floor) {
  for (const double value : values) floor = std::max(floor, std::abs(value));
  return floor;
}

std::string short_number(double value) {
  return concat(std::scientific, std::setprecision(1), value);
}

/// The 16-bit type that every value fits exactly.
std::optional<DType> hidden_type(const std::vector<double>& values) {
  if (std::ranges::count_if(values, [](double value) { return value != 0; }) < kLeastEvidence) {
    return std::nullopt;
  }
  for (const DType type : {DType::bf16, DType::f16}) {
    const auto fits = [type](double value) { return round_to(type, value) == value; };
    if (std::ranges::all_of(values, fits)) return type;
  }
  return std::nullopt;
}

/// Tries mistakes against an output that is finite.
class Search {
 public:
  Search(const Mismatch& output, const Place& first)
      : output_(output),
        first_(first),
        size_(peak(output.theirs, output.floor)),
        rows_(affordable_rows(output.inputs)),
        is_sampled_(std::ssize(rows_) < output.inputs.tokens()) {
    // The cheap rows come first, and then the one that most wrong guesses miss.
    std::vector<Index> probes;
    for (Index token = 1; token < first.token; token *= 4) probes.push_back(token);
    probes.push_back(first.token);
    std::erase_if(rows_, [&](Index row) { return std::ranges::binary_search(probes, row); });
    rows_.insert(rows_.begin(), probes.begin(), probes.end());
  }

  std::optional<Diagnosis> best_mistake(double tolerance) const {
    const double unexplained = peak_error(output_.ours, output_.theirs, output_.floor);
    double limit = std::max(std::min(tolerance, unexplained / 2),
                            std::min(kLooseTolerance, unexplained / 100));
    const double factor = output_.best_factor(0, std::ssize(output_.ours));
    std::optional<Diagnosis> best;
    for (const Mistake& mistake : usual_mistakes(output_.inputs, first_.token, factor)) {
      if (mistake.is_noise() && best) break;
      const std::optional<double> error =
          mistake.is_noise() ? residual(mistake, std::min(kSixteenBitTolerance, unexplained))
                             : residual(mistake, limit);
      if (!error) continue;
      best = {
          first_, mistake.cause,
          concat(mistake.description, " Doing the same reproduces its output to ",
                 short_number(*error),
                 is_sampled_ ? concat(", on ", rows_.size(), " sampled rows of each head.") : ".")};
      if (*error <= kFloat32Tolerance) break;
      // A later, less simple mistake must fit clearly better.
      limit = *error / 2;
    }
    return best;
  }

 private:
  /// The largest difference over their largest value, or nothing as soon as that passes `limit`.
  std::optional<double> residual(const Mistake& mistake, double limit) const {
    const Index heads = output_.inputs.spec.shape.heads;
    const Index lanes = output_.inputs.streams() * heads;
    double largest = 0;
    double squares_left = 0;
    double squares_before = 0;
    for (Index step = 0; step < lanes; ++step) {
      const Index lane = (first_.stream * heads + first_.head + step) % lanes;
      Imitation imitation(output_.inputs, mistake.variant, lane / heads, lane % heads);
      for (const Index token : rows_) {
        Index at = output_.offset({lane / heads, lane % heads, token});
        for (const double value : imitation.output(token)) {
          const double left = std::abs(output_.theirs[at] - value);
          if (!(left <= limit * size_)) return std::nullopt;
          largest = std::max(largest, left);
          squares_left += left * left;
          squares_before += std::pow(output_.theirs[at] - output_.ours[at], 2);
          ++at;
        }
      }
      if (mistake.is_noise() && squares_left > kNoiseLeft * kNoiseLeft * squares_before) {
        return std::nullopt;
      }
    }
    return largest / size_;
  }

  const Mismatch& output_;
  Place first_;
  double size_;
  std::vector<Index> rows_;
  bool is_sampled_;
};

/// What can still be said when no mistake fits.
std::string describe_pattern(const Mismatch& output, double limit) {
  const Index channels = output.inputs.spec.shape.value_dim;
  const Index rows = std::ssize(output.ours) / channels;
  Index wrong_rows = 0;
  bool are_multiples = channels > 1;
  for (Index first = 0; first < rows * channels; first += channels) {
    const double factor = output.best_factor(first, first + channels);
    bool is_wrong = false;
    for (Index i = first; i < first + channels; ++i) {
      is_wrong |= !(std::abs(output.theirs[i] - output.ours[i]) <= limit);
      are_multiples &= std::abs(output.theirs[i] - factor * output.ours[i]) <= limit;
    }
    wrong_rows += is_wrong ? 1 : 0;
  }
  return concat("No usual mistake reproduces its output, in which ", wrong_rows, " of ",
                count_of(rows, "row"), wrong_rows == 1 ? " is" : " are", " wrong.",
                are_multiples ? " Each row is the right one times a factor of its own, as after a "
                                "normaliser; a per-head norm would hide that."
                              : "");
}

}  // namespace

double Mismatch::best_factor(Index first, Index last) const {
  double product = 0;
  double squares = 0;
  for (Index i = first; i < last; ++i) {
    product += theirs[i] * ours[i];
    squares += ours[i] * ours[i];
  }
  return squares > 0 ? product / squares : 0;
}

Diagnosis diagnose_output(const Mismatch& output) {
  const double limit = output.tolerance * peak(output.ours, output.floor);
  const auto is_wrong = [&](Index i) {
    return !(std::abs(output.theirs[i] - output.ours[i]) <= limit);
  };
  const Place first = output.first_place(is_wrong).value_or(Place{});

  if (const auto lost =
          output.first_place([&](Index i) { return !std::isfinite(output.theirs[i]); })) {
    if (const auto overflow = explain_overflow(output, *lost))
      return {first, "overflow", *overflow};
    return {first, "unknown",
            concat("Its output is first not finite at token ", lost->token,
                   ", and no usual overflow accounts for that.")};
  }

  // Results that were computed in 16 bits are often saved in 32.
  const std::optional<DType> narrow = hidden_type(output.theirs);
  const double tolerance = std::max(output.tolerance, narrow ? kSixteenBitTolerance : 0);
  if (const auto found = Search(output, first).best_mistake(tolerance)) return *found;
  if (narrow && output.error() <= tolerance) {
    return {first, "rounding",
            concat("Every value in its output is a ", name_of(*narrow),
                   " number, and they are right to ", short_number(output.error()),
                   ", which is usual for that type. Save it in that type to have it judged so.")};
  }
  return {first, "unknown", describe_pattern(output, limit)};
}

}  // namespace retain::detail
