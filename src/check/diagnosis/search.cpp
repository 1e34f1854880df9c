#include "check/diagnosis/search.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "check/diagnosis/catalogue.hpp"
#include "check/diagnosis/fitted.hpp"
#include "check/diagnosis/rehearsal.hpp"
#include "check/error_measures.hpp"

namespace retain::detail {
namespace {

/// How much of the squared difference may remain when a pattern of rounding noise is matched.
constexpr double kLeftByNoise = 1.0 / 9;
constexpr Index kMostTracedTokens = 512;
/// A few seconds of trying mistakes together, in products of a query's and a key's channels.
constexpr double kMostSearchWork = 6e8;
/// Tables are fitted in full on top of no more mistakes than this.
constexpr int kMostFullFits = 4;
/// Tables that do not reproduce an output are shown if they leave less than this of its error.
constexpr double kLeftByNearTables = 1.0 / 3;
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

/// The catalogue goes by the case's own operator.
bool takes_more(const Mistake& mistake) { return combines(mistake) && mistake.cause != "operator"; }

/// A part of the search, and the shares of all that are done before and after it.
struct Stage {
  double from;
  double to;
};
constexpr Stage kSingles = {0, 0.1};
constexpr Stage kPairs = {0.1, 0.45};
constexpr Stage kDecayFits = {0.45, 0.6};
constexpr Stage kThetaFits = {0.6, 0.75};
constexpr Stage kTriples = {0.75, 1};

class Search {
 public:
  Search(const Mismatch& output, const Place& first, const ShowShare& show)
      : output_(output), show_(show), first_(first), sample_(output), rehearsal_(output, first) {}

  std::optional<Diagnosis> one() && {
    const Chain mistakes = list({});
    for (Index i = 0; i < std::ssize(mistakes); ++i) {
      show(kSingles, real(i) / real(std::ssize(mistakes)));
      if (!mistakes[i].is_noise()) attempt({}, mistakes[i]);
    }
    if (is_exact()) return diagnosis();
    for (const Mistake& mistake : fitted_mistakes(output_, sample_)) attempt({}, mistake);
    if (best_.empty()) {
      for (const Mistake& mistake : fitted_value_rules(output_, sample_)) attempt({}, mistake);
    }
    if (!best_.empty() && best_[0].fitted.empty()) return diagnosis();
    for (const Mistake& mistake : mistakes) {
      if (mistake.is_noise()) attempt({}, mistake);
    }
    return diagnosis();
  }

  Diagnosis several() && {
    attempt_pairs({}, kPairs);
    if (!best_.empty() || sample_.lanes().empty()) return diagnosis().value_or(Diagnosis{first_});
    const TableFit fit(output_, sample_);
    attempt_decays(fit);
    if (!best_.empty()) return *diagnosis();
    const std::optional<Mistake> likeliest = most_promising();
    if (output_.inputs.turns()) attempt_thetas(fit, likeliest);
    if (best_.empty() && likeliest) attempt_pairs({*likeliest}, kTriples);
    return best_.empty() ? nearest_tables() : *diagnosis();
  }

 private:
  using Residual = Rehearsal::Residual;

  Chain list(const Chain& made) const {
    const Variant base = made.empty() ? Variant::right(output_.inputs) : made.back().variant;
    Chain mistakes = Catalogue(output_.inputs, base, first_.token).list();
    // Some rounding of sums will fit the noise of a 16-bit state that runs away, by chance.
    if (!output_.ends.empty() && output_.precision.is_narrow()) {
      std::erase_if(mistakes, [](const Mistake& one) { return one.variant.gate.sums.has_value(); });
    }
    return mistakes;
  }

  bool is_exact() const { return !best_.empty() && least_.relative <= kFloat32Tolerance / 10; }

  /// `mistake` has been made on top of those in `made`.
  void attempt(const Chain& made, const Mistake& mistake) {
    if (is_exact()) return;
    double bound = (mistake.is_noise() ? kLeftByNoise : 1) * rehearsal_.unexplained();
    if (!best_.empty()) {
      // A fit can mimic the bias of a rounding, which need only do as well.
      const bool replaces_fit = mistake.is_noise() && !best_[0].fitted.empty();
      bound = std::min(bound, (replaces_fit ? 1 : kLeftByBetterMistake) * least_.squares);
    }
    const std::optional<Residual> left = rehearsal_.residual(mistake, bound);
    if (!left || (!made.empty() && mistake.fitted.empty() && has_idler(made, mistake, *left)))
      return;
    best_ = made;
    best_.push_back(mistake);
    least_ = *left;
  }

  /// Whether one of the last two mistakes fits about as well without the other, which then has only
  /// widened what rounding may do.
  bool has_idler(const Chain& made, const Mistake& last, const Residual& both) const {
    const auto suffices = [&](const Mistake& one) {
      return both.squares >= kLeftByBetterMistake * rehearsal_.squares_left_by(one.variant);
    };
    const auto is_last_and_suffices = [&](const Mistake& one) {
      return one.description == last.description && suffices(one);
    };
    return suffices(made.back()) ||
           std::ranges::any_of(list({made.begin(), made.end() - 1}), is_last_and_suffices);
  }

  void show(const Stage& stage, double share) const {
    if (show_) show_(std::lerp(stage.from, stage.to, std::min(share, 1.0)));
  }

  /// Each two in the catalogue's order alone, since the other order gives the same variant.
  void attempt_pairs(Chain made, const Stage& stage) {
    const double work_before = rehearsal_.work();
    const auto spent = [&] { return (rehearsal_.work() - work_before) / kMostSearchWork; };
    const Chain firsts = list(made);
    const auto rank = [&](const Mistake& mistake) {
      return std::ranges::find(firsts, mistake.cause, &Mistake::cause);
    };
    for (Index i = 0; i < std::ssize(firsts) && !is_exact(); ++i) {
      show(stage, std::max(real(i) / real(std::ssize(firsts)), spent()));
      if (!takes_more(firsts[i]) || has_cause(made, firsts[i].cause)) continue;
      made.push_back(firsts[i]);
      const auto least_rank = rank(firsts[i]);
      for (const Mistake& other : list(made)) {
        if (spent() > 1) return;
        // Another θ would undo a reversed rotation that was made before it.
        const bool is_next =
            rank(other) > least_rank || (firsts[i].cause == "theta" && other.cause == "rotation");
        if (combines(other) && is_next && !has_cause(made, other.cause)) {
          attempt(made, other);
        }
      }
      made.pop_back();
    }
  }

  void attempt_fit(Chain made, TableFit::Result fit) {
    if (fit.mistakes.empty()) return;
    if (made.empty() && fit.left < nearest_.left) nearest_ = fit;
    made.insert(made.end(), fit.mistakes.begin(), fit.mistakes.end() - 1);
    attempt(made, fit.mistakes.back());
  }

  /// Fits the decays and the scale, by themselves and on top of each usual mistake.
  void attempt_decays(const TableFit& fit) {
    const std::vector<Table> decays = decay_tables(output_.inputs);
    const Variant right = Variant::right(output_.inputs);
    for (const Table decay : decays) attempt_fit({}, fit.of_decay(right, decay));
    if (!best_.empty()) return;

    const Chain firsts = list({});
    const auto decay_with = [&](const Mistake& first) {
      return first.cause == "gate" ? Table::scale : decays[0];
    };
    std::multimap<double, const Mistake*> promising;
    for (Index i = 0; i < std::ssize(firsts); ++i) {
      show(kDecayFits, real(i) / real(std::ssize(firsts)));
      const Mistake& first = firsts[i];
      // A mistake in chunks need not show in the first rows, which tell what is promising.
      const bool is_fitted_anyway = first.cause == "scale" || first.cause == "gamma";
      if (!takes_more(first) || first.variant.chunk > 0 || is_fitted_anyway) continue;
      if (auto left = fit.glimpse(first.variant, decay_with(first)))
        promising.emplace(*left, &first);
    }
    const auto attempt_the_best = [&] {
      int fits = 0;
      for (const auto& [left, first] : std::exchange(promising, {})) {
        if (++fits > kMostFullFits || is_exact()) break;
        attempt_fit({*first}, fit.of_decay(first->variant, decay_with(*first)));
      }
    };
    attempt_the_best();

    // Mistakes in chunks are weighed on all rows, with the tables that the first rows give.
    const std::optional<Variant> opening = best_.empty() ? fit.of_opening(decays[0]) : std::nullopt;
    if (!opening) return;
    for (const Mistake& first : firsts) {
      if (!takes_more(first) || first.variant.chunk == 0) continue;
      Variant both = first.variant;
      both.spec = opening->spec;
      both.gate.factors = opening->gate.factors;
      const double left = fit.all_rows().share_left_by(both);
      if (std::isfinite(left)) promising.emplace(left, &first);
    }
    attempt_the_best();
  }

  /// Fits θ too: by itself, with the other pairs, and on top of the likeliest mistake.
  void attempt_thetas(const TableFit& fit, const std::optional<Mistake>& likeliest) {
    const Table decay = decay_tables(output_.inputs)[0];
    show(kThetaFits, 0);
    attempt_fit({}, fit.of_theta(Variant::right(output_.inputs), decay));
    Chain firsts = {list({}).front()};
    if (likeliest && likeliest->cause != firsts[0].cause && likeliest->cause != "theta") {
      firsts.push_back(*likeliest);
    }
    for (Index i = 0; i < std::ssize(firsts) && best_.empty(); ++i) {
      show(kThetaFits, real(i + 1) / real(std::ssize(firsts) + 1));
      attempt_fit({firsts[i]}, fit.of_theta(firsts[i].variant, decay));
    }
  }

  Diagnosis nearest_tables() const {
    Diagnosis found = {first_};
    const FittedRows rows = {output_, sample_.lanes(), sample_.tokens()};
    const double before = std::sqrt(rows.share_left_by(Variant::right(output_.inputs)));
    if (nearest_.mistakes.empty() || !(nearest_.left < kLeftByNearTables * std::min(1.0, before))) {
      return found;
    }
    for (const Mistake& mistake : nearest_.mistakes) {
      found.fitted.insert(found.fitted.end(), mistake.fitted.begin(), mistake.fitted.end());
    }
    found.explanation =
        concat(" The fitted table takes its error from ", format_number(before, 'g', 2), " to ",
               format_number(nearest_.left, 'g', 2), ", but something else differs too.");
    return found;
  }

  /// The mistake that turns the rows most towards theirs, whatever their sizes are.
  std::optional<Mistake> most_promising() const {
    const auto angles_in = [&](Index lane, const Variant& variant) {
      Imitation imitation(output_.inputs, variant, lane);
      double sum = 0;
      for (const Index token : sample_.tokens()) {
        if (!output_.has_row(lane, token)) break;
        const std::span<const double> theirs = output_.row_of(output_.theirs, lane, token);
        const std::vector<double> row = imitation.output(token);
        const double sizes = std::sqrt(mean_square(row) * mean_square(theirs));
        const double product = std::inner_product(row.begin(), row.end(), theirs.begin(), 0.0);
        sum += sizes > 0 ? 1 - product / real(std::ssize(row)) / sizes : 0;
      }
      return sum;
    };
    // The first head reads the first group however they are dealt.
    const auto angles_left = [&, &lanes = sample_.lanes()](const Variant& variant) {
      return angles_in(lanes[0].index, variant) + angles_in(lanes[lanes.size() / 2].index, variant);
    };
    std::optional<Mistake> likeliest;
    double least = (1 - kLeastProgress) * angles_left(Variant::right(output_.inputs));
    for (const Mistake& mistake : list({})) {
      if (!takes_more(mistake) || mistake.variant.chunk > 0 || mistake.cause == "scale") continue;
      const double left = angles_left(mistake.variant);
      if (!(left < least)) continue;
      least = left;
      likeliest = mistake;
    }
    return likeliest;
  }

  /// Whether their final state is the variant's, but for its layout.
  bool has_transposed_state(const Variant& variant) const {
    const Case& inputs = output_.inputs;
    if (!inputs.expected_state || variant.attention || !output_.ends.empty()) return false;
    const Shape& shape = inputs.spec.shape;
    const std::vector<double> state = Imitation(inputs, variant, 0).final_state();
    const std::vector<double> theirs = inputs.expected_state->doubles();
    std::vector<double> transposed(state.size());
    for (Index i = 0; i < std::ssize(state); ++i) {
      transposed[i % shape.value_dim * shape.key_dim + i / shape.value_dim] = state[i];
    }
    return relative_error(theirs, transposed) <= kWidestTolerance &&
           relative_error(theirs, state) > 2 * kWidestTolerance;
  }

  std::optional<Diagnosis> diagnosis() const {
    if (best_.empty()) return std::nullopt;
    const Mistake& all = best_.back();
    Diagnosis found = {all.is_noise() ? first_ : trace_back(output_, all.variant, first_),
                       best_.front().cause};
    for (const Mistake& mistake : best_) {
      found.causes.push_back(mistake.cause);
      found.explanation += mistake.description + " ";
      found.fitted.insert(found.fitted.end(), mistake.fitted.begin(), mistake.fitted.end());
    }
    found.explanation +=
        concat("Doing the same reproduces its output to ", format_number(least_.relative, 'e', 1),
               rehearsal_.rows() < output_.inputs.tokens()
                   ? concat(", on ", rehearsal_.rows(), " sampled rows of each head.")
                   : ".");
    if (has_transposed_state(all.variant)) {
      found.causes.emplace_back("state_layout");
      found.explanation += concat(" ", kTransposedState);
      if (has_cause(best_, found.causes.back())) found.causes.pop_back();
    }
    for (const Mistake& mistake : best_) found.explanation += mistake.advice;
    return found;
  }

  const Mismatch& output_;
  const ShowShare& show_;
  Place first_;
  Sample sample_;
  Rehearsal rehearsal_;
  Chain best_;
  Residual least_ = {};
  TableFit::Result nearest_;
};

}  // namespace

std::optional<Diagnosis> find_one_mistake(const Mismatch& output, const Place& first,
                                          const ShowShare& show) {
  return Search(output, first, show).one();
}

Diagnosis find_several_mistakes(const Mismatch& output, const Place& first, const ShowShare& show) {
  return Search(output, first, show).several();
}

Place trace_back(const Mismatch& output, const Variant& variant, Place first) {
  Index end = std::min(first.token + 1, kMostTracedTokens);
  for (Index lane = 0; lane < output.lanes(); ++lane) {
    Imitation imitation(output.inputs, variant, lane);
    for (Index token = 0; token < end && output.has_row(lane, token); ++token) {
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
