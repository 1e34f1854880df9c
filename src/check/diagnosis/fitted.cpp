#include "check/diagnosis/fitted.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "check/decay_parts.hpp"
#include "check/diagnosis/search.hpp"

namespace retain::detail {
namespace {

// A step that leaves more than this of the squares is the last, with one entry and with several.
constexpr double kStalled = 0.97;
constexpr double kStalledTogether = 0.99;
/// A fit that leaves more than this of the squares has found nothing.
constexpr double kLeftByFit = 0.6;
constexpr Index kMostNamedHeads = 8;
constexpr Index kGlimpsedRows = 8;
/// A wrong θ is nearly right over a few tokens, so the fit takes in more of them by stages.
constexpr std::array<Index, 5> kRowsForTheta = {6, 10, 16, 28, 48};
constexpr std::size_t kLanesForTheta = 4;
/// In units of the precision: a table that matters less than this is left as it was stated.
constexpr double kLeastNeed = 0.1;
constexpr Entry kScale = {Table::scale};

/// Nothing if that is hardly nearer, or moves no row by `least_effect`.
std::optional<Variant> fit_one(const FittedRows& rows, const Variant& base, const Entry& entry,
                               double least_effect) {
  if (rows.lanes.empty()) return std::nullopt;
  Variant fitted = fit_entries(rows, base, {&entry, 1}, kStalled);
  if (fitted == base) return std::nullopt;
  const std::vector<double> start = rows.left_by(base);
  const std::vector<double> left = rows.left_by(fitted);
  const auto channels = static_cast<std::size_t>(base.spec.shape.value_dim);
  double effect = 0;
  for (std::size_t i = 0; i < left.size(); i += channels) {
    effect = std::max(effect, mean_square_distance(std::span(left).subspan(i, channels),
                                                   std::span(start).subspan(i, channels)));
  }
  const bool has_found =
      mean_square(left) < kLeftByFit * mean_square(start) && std::sqrt(effect) >= least_effect;
  return has_found ? std::optional(std::move(fitted)) : std::nullopt;
}

std::vector<double> values_of(const Variant& variant, Table table) {
  const Spec& spec = variant.spec;
  std::vector<double> values;
  switch (table) {
    case Table::theta:
      for (Index pair = 0; pair < *spec.shape.rotary_dim / 2; ++pair) {
        values.push_back(spec.theta[pair].radians());
      }
      break;
    case Table::gamma:
      for (const double value : DecayParts(spec).log_gamma) values.push_back(std::exp(value));
      break;
    case Table::gate:
      values = variant.gate.factors;
      values.resize(spec.shape.heads, 1);
      break;
    case Table::scale:
      values = {*spec.scale};
  }
  return values;
}

/// `fitted`, as a mistake in that one table.
Mistake mistake_in(Table table, const Case& inputs, const Variant& fitted) {
  const std::vector<double> stated = values_of(Variant::right(inputs), table);
  const std::vector<double> found = values_of(fitted, table);
  if (table == Table::scale) {
    return {"scale",
            concat("Its scale is ", found[0], ", where the case has ", stated[0], "."),
            fitted,
            {{"scale", stated[0], found[0]}}};
  }
  Mistake mistake = table == Table::theta ? Mistake{"theta", "It has another θ.", fitted}
                    : table == Table::gamma
                        ? Mistake{"gamma", "Its heads have other γ.", fitted}
                        : Mistake{"gate", "It multiplies each head's g by a factor.", fitted};
  for (std::size_t i = 0; i < found.size(); ++i) {
    mistake.fitted.push_back(
        {concat(table == Table::gate ? "g_factor" : mistake.cause, "[", i, "]"),
         i < stated.size() ? stated[i] : 0, found[i]});
  }
  return mistake;
}

std::optional<Mistake> fit_scale(const Mismatch& output, const Sample& sample) {
  const Variant right = Variant::right(output.inputs);
  const auto fitted = fit_one({output, sample.lanes(), sample.tokens()}, right, kScale, 0);
  // Its root may be rounded once for q and once for k.
  if (!fitted || std::abs(*fitted->spec.scale / *right.spec.scale - 1) <=
                     2 * rounding_of(output.precision.type())) {
    return std::nullopt;
  }
  return mistake_in(Table::scale, output.inputs, *fitted);
}

std::optional<Mistake> fit_heads(const Mismatch& output, const Sample& sample, Table table) {
  Variant variant = Variant::right(output.inputs);
  std::vector<Index> heads;
  for (Index head = 0; head < output.inputs.spec.shape.heads; ++head) {
    const std::vector<Sample::Lane> lanes = sample.lanes_of(head);
    auto fitted =
        fit_one({output, lanes, sample.tokens()}, variant, {table, head}, kSharedRounding);
    if (!fitted) continue;
    variant = std::move(*fitted);
    heads.push_back(head);
  }
  if (heads.empty()) return std::nullopt;
  Mistake mistake = mistake_in(table, output.inputs, variant);
  std::string list;
  for (Index i = 0; i < std::min(kMostNamedHeads, std::ssize(heads)); ++i) {
    list += concat(i == 0 ? "" : ", ", heads[i]);
  }
  const FittedValue& example = mistake.fitted[heads[0]];
  mistake.description = concat("Its ", table == Table::gamma ? "γ" : "factor on g",
                               " differs at least in these heads: ", list,
                               std::ssize(heads) > kMostNamedHeads ? " and more" : "", ". In head ",
                               heads[0], " it is ", format_number(example.fitted, 'f', 6),
                               ", where the case has ", format_number(example.stated, 'f', 6), ".");
  return mistake;
}

/// The output is linear in a head's factor, so two trials give it.
Mistake fit_value_rule(const Mismatch& output, const Sample& sample, ValueRule::Use use,
                       const char* symbol, const char* description) {
  const Index heads = output.inputs.spec.shape.heads;
  Mistake mistake = {"operands", description, Variant::right(output.inputs)};
  ValueRule& rule = mistake.variant.values;
  rule = {use, std::vector<double>(heads)};
  for (Index head = 0; head < heads; ++head) {
    const std::vector<Sample::Lane> lanes = sample.lanes_of(head);
    const FittedRows rows = {output, lanes, sample.tokens()};
    const std::vector<double> at_zero = rows.left_by(mistake.variant);
    rule.factors[head] = 1;
    const std::vector<double> at_one = rows.left_by(mistake.variant);
    double along = 0;
    double squares = 0;
    for (std::size_t i = 0; i < at_zero.size(); ++i) {
      const double slope = at_zero[i] - at_one[i];
      along += slope * at_zero[i];
      squares += slope * slope;
    }
    rule.factors[head] = squares > 0 ? along / squares : 0;
    mistake.fitted.push_back({concat(symbol, "[", head, "]"), 0, rule.factors[head]});
  }
  return mistake;
}

/// The scale, and `decay` in the heads of these rows.
std::vector<Entry> scale_and(Table decay, const FittedRows& rows) {
  std::vector<Entry> entries = {kScale};
  for (const Sample::Lane& lane : rows.lanes) {
    const Index head = lane.index % rows.output.inputs.spec.shape.heads;
    const bool is_new = entries.size() == 1 || entries.back().index != head;
    if (decay != Table::scale && is_new) entries.push_back({decay, head});
  }
  return entries;
}

/// The scale goes first, since the slopes by all other entries are off by as much as it is.
Variant fit_decay(const FittedRows& rows, const Variant& start, Table decay) {
  return fit_entries(rows, fit_entries(rows, start, {&kScale, 1}, kStalled), scale_and(decay, rows),
                     kStalledTogether);
}

Variant with_table_of(const Variant& source, Table table, Variant variant) {
  if (table == Table::theta) variant.spec.theta = source.spec.theta;
  if (table == Table::gamma) variant.spec.log_decay = source.spec.log_decay;
  if (table == Table::gate) variant.gate.factors = source.gate.factors;
  if (table == Table::scale) variant.spec.scale = source.spec.scale;
  return variant;
}

template <class Value>
std::span<const Value> at_most(std::size_t count, const std::vector<Value>& values) {
  return std::span(values).first(std::min(count, values.size()));
}

}  // namespace

std::vector<Table> decay_tables(const Case& inputs) {
  if (inputs.attention) return {Table::scale};
  if (inputs.g) return {Table::gate, Table::gamma};
  return {Table::gamma};
}

std::vector<Mistake> fitted_mistakes(const Mismatch& output, const Sample& sample) {
  std::vector<Mistake> mistakes;
  if (auto found = fit_scale(output, sample)) mistakes.push_back(std::move(*found));
  if (output.inputs.attention) return mistakes;
  for (const Table table : decay_tables(output.inputs)) {
    if (auto found = fit_heads(output, sample, table)) mistakes.push_back(std::move(*found));
  }
  return mistakes;
}

std::vector<Mistake> fitted_value_rules(const Mismatch& output, const Sample& sample) {
  using Use = ValueRule::Use;
  if (!output.inputs.g) return {};
  std::vector<Mistake> mistakes = {
      fit_value_rule(output, sample, Use::adds_v, "D",
                     "It adds D·v to its output, with a D for each head. Leave that out.")};
  if (output.inputs.spec.gate != Gate::head) return mistakes;
  mistakes.push_back(fit_value_rule(output, sample, Use::adds_x, "D_times_minus_A",
                                    "It adds Mamba-2's D·x to its output. Leave that out."));
  mistakes.push_back(fit_value_rule(output, sample, Use::writes_x, "minus_A",
                                    "It writes Mamba-2's x where v = Δ·x belongs, with Δ = g/A."));
  return mistakes;
}

TableFit::TableFit(const Mismatch& output, const Sample& sample)
    : output_(output), sample_(sample), opening_(output, kRowsForTheta.back()) {}

std::optional<double> TableFit::glimpse(const Variant& base, Table decay) const {
  const std::array lanes = {opening_.lanes().front(), opening_.lanes().back()};
  Variant fitted = base;
  double left = 0;
  for (const Index count : {kGlimpsedRows, kRowsForTheta.back()}) {
    const FittedRows rows = {output_, lanes, at_most(count, opening_.tokens())};
    fitted = fit_decay(rows, fitted, decay);
    left = std::sqrt(rows.share_left_by(fitted));
    if (!is_rounding(left)) return std::nullopt;
  }
  return left;
}

FittedRows TableFit::first_rows() const {
  return {output_, opening_.lanes(), at_most(kGlimpsedRows, opening_.tokens())};
}

std::optional<Variant> TableFit::of_opening(Table decay) const {
  const auto fits = [&](const Variant& variant) {
    return is_rounding(std::sqrt(first_rows().share_left_by(variant)));
  };
  const Variant right = Variant::right(output_.inputs);
  if (fits(right)) return std::nullopt;
  Variant fitted = fit_decay(first_rows(), right, decay);
  return fits(fitted) ? std::optional(std::move(fitted)) : std::nullopt;
}

TableFit::Result TableFit::of_decay(const Variant& base, Table decay) const {
  // A few rows lead a steep decay to its minimum, but can lead a slow one astray.
  Variant start = fit_decay(first_rows(), base, decay);
  if (!(all_rows().share_left_by(start) < all_rows().share_left_by(base))) start = base;
  return result(base, fit_decay(all_rows(), start, decay));
}

TableFit::Result TableFit::of_theta(const Variant& base, Table decay) const {
  FittedRows rows = {output_, at_most(kLanesForTheta, opening_.lanes()), {}};
  std::vector<Entry> entries = scale_and(decay, rows);
  for (Index pair = 0; pair < *base.spec.shape.rotary_dim / 2; ++pair) {
    entries.push_back({Table::theta, pair});
  }
  Variant fitted = base;
  for (const Index count : kRowsForTheta) {
    rows.tokens = at_most(count, opening_.tokens());
    if (count == kRowsForTheta[0]) fitted = fit_decay(rows, base, Table::scale);
    fitted = fit_entries(rows, fitted, entries, kStalledTogether);
    if (!(rows.share_left_by(fitted) < kLeftByFit * rows.share_left_by(base))) return {};
  }
  fitted = fit_entries({output_, at_most(kLanesForTheta, sample_.lanes()), sample_.tokens()},
                       fitted, entries, kStalled);
  return result(base, fit_decay(all_rows(), fitted, decay));
}

TableFit::Result TableFit::result(const Variant& base, Variant fitted) const {
  const FittedRows rows = all_rows();
  const double enough = std::max(rows.share_left_by(fitted) / kLeftByBetterMistake,
                                 std::pow(kLeastNeed * output_.precision.unit(0), 2));
  std::vector<Table> needed;
  for (const Table table : {Table::theta, Table::gamma, Table::gate, Table::scale}) {
    Variant simpler = with_table_of(base, table, fitted);
    if (simpler == fitted || rows.share_left_by(simpler) <= enough) {
      fitted = std::move(simpler);
    } else {
      needed.push_back(table);
    }
  }
  Result found = {{}, std::sqrt(rows.share_left_by(fitted))};
  for (const Table table : needed) {
    found.mistakes.push_back(mistake_in(table, output_.inputs, fitted));
  }
  return found;
}

}  // namespace retain::detail
