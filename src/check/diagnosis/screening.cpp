// An output that is within its tolerance has still to rule out the usual mistakes.
#include <algorithm>
#include <cmath>
#include <set>

#include "check/diagnosis/catalogue.hpp"
#include "check/diagnosis/diagnosis.hpp"
#include "check/diagnosis/fitted.hpp"
#include "check/diagnosis/narrow_parts.hpp"
#include "check/diagnosis/search.hpp"
#include "check/error_measures.hpp"

namespace retain::detail {
namespace {

/// A mistake is ruled out if it leaves this many times what the right operator leaves.
constexpr double kClearlyWorse = 2;
/// A fit that is this good is believed however slight the mistake is.
constexpr double kFarBetterFit = 4;
// With less, some mistake may fit mere rounding by chance.
constexpr double kLeastRowsToAccuse = 5;
constexpr double kLeastValuesToAccuse = 64;
/// Float32 tables and phases leave patterns of up to this size in right ports.
constexpr double kLeastErrorToAccuse = 2e-5;
/// A mistake shows plainly if one in so many of a head's rows would fail.
constexpr Index kPlainShare = 4;
constexpr float kLengthBeforeNorm = 3;

/// Ordinary input for the case's operator. A mistake that even this hides is too slight for the
/// type and the length, and the user's input is not to blame.
Case ordinary_case(const Case& inputs, Index tokens) {
  Case ordinary = Case::of(inputs.spec, inputs.attention,
                           RandomCheckInput{1, tokens, DType::f32, inputs.position});
  const double score = std::abs(*inputs.spec.scale) * std::sqrt(real(inputs.spec.shape.key_dim));
  if (std::isnormal(static_cast<float>(score))) {
    ordinary.q = change_tokens(ordinary.q, 0, tokens, static_cast<float>(1 / score));
  }
  if (inputs.raw_q) {
    // The delta rule's have unit length already, which would hide a missing norm.
    ordinary.q = change_tokens(ordinary.q, 0, tokens, kLengthBeforeNorm);
    ordinary.k = change_tokens(ordinary.k, 0, tokens, kLengthBeforeNorm);
    normalise_qk(ordinary);
  }
  if (peak(inputs.initial_state) > 0) {
    const Shape& shape = inputs.spec.shape;
    Spec wide = Spec::rope({shape.heads, 2, shape.value_dim});
    ordinary.initial_state =
        Case::of(wide, std::nullopt, RandomCheckInput{1, shape.key_dim, DType::f32, 0, 1})
            .v.floats();
  }
  return ordinary;
}

class Screen {
 public:
  explicit Screen(const Mismatch& output)
      : output_(output),
        sample_(output),
        can_accuse_(output.plain_gauge().error > kLeastErrorToAccuse) {}

  Screening run() && {
    const Variant right = Variant::right(output_.inputs);
    for (const Mistake& mistake : Catalogue(output_.inputs, right, 0).list()) {
      if (mistake.cause != "rounding" && !mistake.variant.gate.sums) weigh(mistake, false);
    }
    if (can_accuse_) {
      for (const Mistake& mistake : fitted_mistakes(output_, sample_)) weigh(mistake, true);
      if (const auto part = find_narrow_part(output_, sample_)) weigh_narrow_part(*part);
    }
    if (suspect_) return accuse();
    // The other heads must not vouch for one that shows nothing.
    Variant halved = right;
    *halved.spec.scale /= 2;
    weigh_in_each_head({"scale", "half the scale", halved});
    if (!output_.inputs.attention) {
      Variant lasting = right;
      std::ranges::fill(lasting.spec.log_decay, 0);
      weigh_in_each_head({"gamma", "no decay", lasting});
    }
    return {.doubt = doubt_, .notes = notes()};
  }

 private:
  struct Suspect {
    Mistake mistake;
    Contest contest;
    bool is_sure;
  };

  /// Nothing, as soon as the mistake is ruled out.
  std::optional<Contest> contest(const Variant& variant,
                                 std::span<const Sample::Lane> lanes) const {
    const DType stored = output_.inputs.expected->dtype().value_or(DType::f32);
    const double tiny = Precision(output_.inputs, stored).tiny();
    Contest all;
    // An output that happens to be exact rules out no more than its type could show.
    Contest cautious;
    for (const Sample::Lane& lane : lanes) {
      Imitation imitation(output_.inputs, variant, lane.index);
      for (std::size_t i = 0; i < lane.rows.size(); ++i) {
        const Index token = sample_.tokens()[i];
        const auto& [right, allowed] = lane.rows[i];
        const std::span<const double> theirs = output_.row_of(output_.theirs, lane.index, token);
        const std::vector<double> row = imitation.output(token);
        const Departure left(theirs, row, allowed);
        if (!(left.mean_square <= kClearlyWorse * kClearlyWorse * kStrayOfRow * kStrayOfRow)) {
          return std::nullopt;
        }
        const double least = one_rounding(lane.rows[i], stored, tiny);
        const double between = Departure(row, right, allowed).mean_square;
        const double by_right = Departure(theirs, right, allowed).mean_square;
        all.add(between, by_right, left.mean_square);
        cautious.add(between, std::max(by_right, least), left.mean_square);
      }
      if (kClearlyWorse * cautious.gain() < 1) return std::nullopt;
    }
    return all;
  }

  bool is_enough_evidence(const Contest& open) const {
    return open.rows() >= kLeastRowsToAccuse &&
           open.rows() * real(output_.inputs.spec.shape.value_dim) >= kLeastValuesToAccuse;
  }

  void weigh_narrow_part(const NarrowPart& part) {
    const bool is_sure = part.is_sure && is_enough_evidence(part.contest);
    if (suspect_) {
      // A fit can mimic the bias of a rounding, and must do clearly better than that.
      const bool is_fitted = !suspect_->mistake.fitted.empty();
      const double needed =
          (is_fitted ? kLeftByBetterMistake : 1) * suspect_->contest.squares_explained();
      if (part.contest.squares_explained() < needed) return;
      if (is_fitted) suspect_.reset();
    }
    if (is_sure) suspect_ = {part.mistake, part.contest, true};
  }

  void weigh(const Mistake& mistake, bool is_fitted) {
    const std::optional<Contest> open = contest(mistake.variant, sample_.lanes());
    if (!open) return;
    if (can_accuse_ && moved(*open) > kFloat32Tolerance / 10 && open->gain() >= kBetterFit &&
        is_enough_evidence(*open)) {
      // Rounding that all the scores share looks like a slight mistake, and most like a scale.
      const bool is_sure =
          open->effect() >= kSharedRounding ||
          (open->gain() >= kFarBetterFit && !is_fitted && mistake.cause != "scale");
      if (!suspect_ ||
          open->squares_left() < kLeftByBetterMistake * suspect_->contest.squares_left()) {
        suspect_ = {mistake, *open, is_sure};
      }
    }
    // Some normalisers do nothing to small scores, and are then no mistake in the output.
    if (doubt_ || is_fitted || mistake.cause == "normaliser" || mistake.cause == "convention")
      return;
    // Nor is a norm on rows that have unit length already.
    if (mistake.is_rare || (mistake.cause == "qk_norm" && !output_.inputs.raw_q)) return;
    const bool shows = is_plain(mistake.variant, control().lanes());
    if (shows && output_.inputs.g && mistake.variant.chunk > 0) {
      // Gates are to their operator what a table is to another, and a model's are often steep.
      if (!forgotten_) forgotten_ = mistake.description;
    } else if (shows) {
      doubt_ = concat("On this input, a port with this mistake would give the same output, to ",
                      "within rounding in ", name_of(output_.precision.type()), ": \"",
                      mistake.description, "\" ", output_.inputs.better_input());
    } else if (moved(*open) > kFloat32Tolerance) {
      slight_.insert(mistake.cause);
    }
  }

  void weigh_in_each_head(const Mistake& mistake) {
    for (Index head = 0; head < output_.inputs.spec.shape.heads && !doubt_; ++head) {
      const std::optional<Contest> open = contest(mistake.variant, sample_.lanes_of(head));
      if (!open) continue;
      if (is_plain(mistake.variant, control().lanes_of(head))) {
        doubt_ = concat("On this input, ", mistake.description, " in head ", head,
                        " would give the same output, to within rounding. ",
                        output_.inputs.better_input());
      } else if (moved(*open) > kFloat32Tolerance) {
        slight_.insert(mistake.cause);
      }
    }
  }

  /// Roughly, as a share of the output.
  double moved(const Contest& open) const { return open.effect() * output_.precision.unit(0); }

  const Sample& control() {
    if (!control_) {
      std::vector<Index> tokens = sample_.tokens();
      // In 16 bits, a short sequence hides a decay. One step is a case in its own right.
      if (output_.precision.is_narrow() && output_.inputs.tokens() > 1) {
        while (tokens.back() + 1 < kOrdinaryTokens) tokens.push_back(tokens.back() + 1);
      }
      ordinary_ = ordinary_case(output_.inputs, tokens.back() + 1);
      control_.emplace(*ordinary_, output_.precision, tokens);
    }
    return *control_;
  }

  bool is_plain(const Variant& variant, std::span<const Sample::Lane> lanes) const {
    // The first heads and the last have the fastest decay and the slowest.
    for (std::size_t i = 0; i < lanes.size();
         i = i + 1 == lanes.size() ? i + 1 : lanes.size() - 1) {
      Imitation imitation(*ordinary_, variant, lanes[i].index);
      Index failing = 0;
      for (std::size_t row = 0; row < lanes[i].rows.size(); ++row) {
        const auto& [right, allowed] = lanes[i].rows[row];
        const Departure change(imitation.output(control_->tokens()[row]), right, allowed);
        failing += change.mean_square <= kStrayOfRow * kStrayOfRow ? 0 : 1;
        if (kPlainShare * failing >= std::ssize(lanes[i].rows)) return true;
      }
    }
    return false;
  }

  Screening accuse() const {
    const auto& [mistake, contest, is_sure] = *suspect_;
    if (!is_sure) {
      return {.doubt = concat("This mistake fits your output better than the right operator does, ",
                              "but rounding in ", name_of(output_.precision.type()),
                              " can mimic it here: \"", mistake.description, "\" ",
                              output_.inputs.better_input())};
    }
    const Place last = output_.place(0, output_.inputs.tokens() - 1);
    return {Diagnosis{
                trace_back(output_, mistake.variant, last),
                mistake.cause,
                concat(mistake.description, " Doing the same comes ",
                       format_number(contest.gain(), 'g', 2),
                       " times nearer to its output than the right operator does.", mistake.advice),
                {},
                mistake.fitted},
            contest.gain()};
  }

  bool may_hide_narrow_parts() const {
    if (output_.inputs.attention || !output_.precision.is_narrow()) return false;
    // A port may round its sums of gates in any order, so no one pattern rules them out.
    if (has_gates(output_.inputs.spec)) return true;
    Variant narrow = Variant::right(output_.inputs);
    narrow.state = output_.precision.type();
    return contest(narrow, sample_.lanes()).has_value();
  }

  std::vector<std::string> notes() const {
    std::vector<std::string> all;
    if (forgotten_) {
      all.push_back(concat("These gates hide some mistakes in chunks, such as: \"", *forgotten_,
                           "\" Random gates from −0.02 to 0 would show them."));
    }
    if (may_hide_narrow_parts()) {
      all.push_back(concat("In ", name_of(output_.precision.type()),
                           ", this input cannot rule out that the port keeps its state",
                           output_.inputs.g ? ", exp(g) or running sums of g" : "",
                           " in 16 bits. Float32 would show that."));
    }
    if (slight_.empty() || !output_.precision.is_narrow()) return all;
    std::string causes;
    for (const std::string& cause : slight_) causes += concat(causes.empty() ? "" : ", ", cause);
    all.push_back(concat("In ", name_of(output_.precision.type()),
                         ", the slightest mistakes of these kinds do not show at this length: ",
                         causes, ". Float32 would show them."));
    return all;
  }

  const Mismatch& output_;
  Sample sample_;
  bool can_accuse_;
  std::optional<Case> ordinary_;
  std::optional<Sample> control_;
  std::optional<Suspect> suspect_;
  std::optional<std::string> doubt_;
  std::optional<std::string> forgotten_;
  std::set<std::string> slight_;
};

}  // namespace

Screening screen(const Mismatch& output) { return Screen(output).run(); }

}  // namespace retain::detail
