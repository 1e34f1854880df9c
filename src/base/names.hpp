// The names that files, flags and messages give to the public enums.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/fail.hpp"
#include "retain/attention.hpp"
#include "retain/case.hpp"
#include "retain/convert.hpp"
#include "retain/retention.hpp"

namespace retain::detail {

template <class Value>
using Named = std::pair<std::string_view, Value>;

constexpr auto kForms = std::to_array<Named<Form>>(
    {{"parallel", Form::parallel}, {"chunkwise", Form::chunkwise}, {"recurrent", Form::recurrent}});
constexpr auto kLayouts = std::to_array<Named<PairLayout>>(
    {{"interleaved", PairLayout::interleaved}, {"half", PairLayout::half}});
constexpr auto kGates = std::to_array<Named<Gate>>(
    {{"none", Gate::none}, {"head", Gate::head}, {"channel", Gate::channel}});
constexpr auto kMasks = std::to_array<Named<Mask>>(
    {{"causal", Mask::causal}, {"window", Mask::window}, {"blockwise", Mask::blockwise}});

constexpr auto kWeightTypes = std::to_array<Named<WeightType>>({{"f32", WeightType::f32},
                                                                {"bf16", WeightType::bf16},
                                                                {"q8", WeightType::q8},
                                                                {"q4", WeightType::q4}});
constexpr auto kQkNorms =
    std::to_array<Named<QkNorm>>({{"none", QkNorm::none}, {"l2", QkNorm::l2}});
constexpr auto kOperators = std::to_array<Named<Operator>>(
    {{"retention", Operator::retention}, {"attention", Operator::attention}});
constexpr auto kPresets = std::to_array<Named<Preset>>({{"xpos-retention", Preset::xpos_retention},
                                                        {"retnet", Preset::retnet},
                                                        {"xpos", Preset::xpos},
                                                        {"rope", Preset::rope},
                                                        {"alibi", Preset::alibi}});
constexpr auto kAxes = std::to_array<Named<Axes>>({{"bhtd", Axes::bhtd}, {"bthd", Axes::bthd}});

/// The first name that `value` has in `names`.
template <class Names, class Value>
constexpr std::string_view name_in(const Names& names, Value value) {
  for (const auto& [name, named] : names) {
    if (named == value) return name;
  }
  return {};
}

constexpr std::string_view name_of(Form form) { return name_in(kForms, form); }
constexpr std::string_view name_of(PairLayout layout) { return name_in(kLayouts, layout); }
constexpr std::string_view name_of(Gate gate) { return name_in(kGates, gate); }
constexpr std::string_view name_of(Mask mask) { return name_in(kMasks, mask); }
constexpr std::string_view name_of(WeightType weights) { return name_in(kWeightTypes, weights); }

/// As "the causal mask", "a window of 64", "a window of 64 and 4 kept tokens" or "blocks of 64".
inline std::string describe_mask(const AttentionOptions& options) {
  if (options.mask == Mask::causal) return "the causal mask";
  std::string text =
      concat(options.mask == Mask::window ? "a window of " : "blocks of ", options.block);
  if (options.keep == 0) return text;
  return concat(text, " and ", options.keep, options.keep == 1 ? " kept token" : " kept tokens");
}

}  // namespace retain::detail
