// The names that files, flags and messages give to the public enums.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/fail.hpp"
#include "retain/attention.hpp"
#include "retain/retention.hpp"

namespace retain::detail {

template <class Value>
using Named = std::pair<std::string_view, Value>;

constexpr auto kForms = std::to_array<Named<Form>>(
    {{"parallel", Form::parallel}, {"chunkwise", Form::chunkwise}, {"recurrent", Form::recurrent}});
constexpr auto kLayouts = std::to_array<Named<PairLayout>>(
    {{"interleaved", PairLayout::interleaved}, {"half", PairLayout::half}});
constexpr auto kMasks = std::to_array<Named<Mask>>(
    {{"causal", Mask::causal}, {"window", Mask::window}, {"blockwise", Mask::blockwise}});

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
constexpr std::string_view name_of(Mask mask) { return name_in(kMasks, mask); }

/// As "the causal mask", "a window of 64", "a window of 64 and 4 kept tokens" or "blocks of 64".
inline std::string describe_mask(const AttentionOptions& options) {
  if (options.mask == Mask::causal) return "the causal mask";
  std::string text =
      concat(options.mask == Mask::window ? "a window of " : "blocks of ", options.block);
  if (options.keep == 0) return text;
  return concat(text, " and ", options.keep, options.keep == 1 ? " kept token" : " kept tokens");
}

}  // namespace retain::detail
