#include "check/diagnosis/narrow_parts.hpp"

#include <algorithm>

#include "check/diagnosis/catalogue.hpp"

namespace retain::detail {
namespace {

/// A right port may round a copy of its state as well as its output, for a gain of up to √2.
constexpr double kSureGain = 1.7;
/// A pattern that is not in their errors adds to them.
constexpr double kLeastGainToGoOn = 0.98;

class PatternMatch {
 public:
  PatternMatch(const Mismatch& output, const Sample& sample) : output_(output), sample_(sample) {
    for (const Sample::Lane& lane : sample.lanes()) {
      for (const Imitation::Row& row : lane.rows) base_rows_.push_back(row.values);
    }
  }

  /// Later contests are against this variant, in place of the right operator.
  void rebase(const Variant& base) {
    base_rows_.clear();
    for (const Sample::Lane& lane : sample_.lanes()) {
      Imitation imitation(output_.inputs, base, lane.index);
      for (const Index token : sample_.tokens()) base_rows_.push_back(imitation.output(token));
    }
  }

  /// Nothing if the variant is no nearer. Each is taken to leave one rounding of the output at
  /// least, so that an output that was saved in float32 makes no slight pattern look large.
  std::optional<Contest> contest(const Variant& variant) const {
    const Precision& precision = output_.precision;
    Contest all;
    auto base = base_rows_.begin();
    for (const Sample::Lane& lane : sample_.lanes()) {
      Imitation imitation(output_.inputs, variant, lane.index);
      for (std::size_t i = 0; i < lane.rows.size(); ++i, ++base) {
        const Index token = sample_.tokens()[i];
        const std::span<const double> theirs = output_.row_of(output_.theirs, lane.index, token);
        const std::vector<double> row = imitation.output(token);
        const std::vector<double>& allowed = lane.rows[i].allowed;
        const double least = one_rounding(lane.rows[i], precision.type(), precision.tiny());
        all.add(Departure(row, *base, allowed).mean_square,
                std::max(Departure(theirs, *base, allowed).mean_square, least),
                std::max(Departure(theirs, row, allowed).mean_square, least));
      }
      if (!(all.gain() >= kLeastGainToGoOn)) return std::nullopt;
    }
    return all.squares_explained() > 0 ? std::optional(all) : std::nullopt;
  }

 private:
  const Mismatch& output_;
  const Sample& sample_;
  std::vector<std::vector<double>> base_rows_;
};

}  // namespace

std::optional<NarrowPart> find_narrow_part(const Mismatch& output, const Sample& sample) {
  const Case& inputs = output.inputs;
  if (!has_gates(inputs.spec) || !output.precision.is_narrow()) return std::nullopt;
  const DType type = output.precision.type();
  PatternMatch match(output, sample);

  // A right port may round q and k in and after their norm, which changes every later pattern.
  Variant base = Variant::right(inputs);
  Variant rounded = base;
  const auto take_if_nearer = [&] {
    if (!match.contest(rounded)) return;
    base = rounded;
    match.rebase(base);
  };
  rounded.rotated = type;
  if (inputs.raw_q || inputs.turns()) take_if_nearer();
  rounded.row_norm = RowNorm{.steps = type};
  if (inputs.raw_q) take_if_nearer();

  std::optional<NarrowPart> best;
  for (const Mistake& mistake : Catalogue(inputs, base, 0).list()) {
    const Variant& variant = mistake.variant;
    const bool is_narrow =
        variant.state == type || variant.gate.decays == type || variant.gate.sums == type;
    if (!is_narrow || variant.rotated != base.rotated) continue;
    const std::optional<Contest> found = match.contest(variant);
    if (found && (!best || found->squares_explained() > best->contest.squares_explained())) {
      best = {mistake, *found, found->gain() >= kSureGain};
    }
  }
  return best;
}

}  // namespace retain::detail
