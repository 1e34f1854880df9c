#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "text/oniguruma.hpp"
#include "text/tokenizer_json.hpp"

namespace retain::detail {
namespace {

using Behavior = Splitter::Behavior;

constexpr std::size_t kMostPreTokenizers = 16;

/// GPT-2's words: contractions, and runs of letters, of digits, of white space and of the rest.
/// A run goes on alike from any place, so little of one need be held.
Splitter gpt2_splitter() {
  return {.pattern = WordPattern(
              R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
          .longest_match = 128};
}

Behavior behavior_of(const Json& name, std::optional<std::string_view> fallback = {}) {
  constexpr std::array<std::string_view, 5> kNames = {"Isolated", "Removed", "Contiguous",
                                                      "MergedWithPrevious", "MergedWithNext"};
  const auto* found = std::ranges::find(kNames, name.string(fallback));
  name.require_supported(found != kNames.end());
  return static_cast<Behavior>(found - kNames.begin());
}

WordPattern pattern_of(const Json& pattern) {
  const bool is_literal = pattern.has("String");
  const Json value = pattern[is_literal ? "String" : "Regex"];
  const std::string text = value.string();
  try {
    return WordPattern(is_literal ? escape_for_pattern(text) : text);
  } catch (const Error& error) {
    value.reject(concat("but ", error.what()));
  }
}

Splitter splitter_of(const Json& step) {
  const std::string type = step["type"].string();
  if (type == "Digits") {
    return {WordPattern(R"(\p{N})"),
            step["individual_digits"].boolean(false) ? Behavior::isolated : Behavior::contiguous};
  }
  if (type == "Punctuation") {
    return {WordPattern(R"([\p{P}$+<=>^`|~])"), behavior_of(step["behavior"], "Isolated")};
  }
  if (type != "Split") {
    step["type"].reject(
        "but only ByteLevel, Metaspace, Split, Digits and Punctuation are supported");
  }
  const Behavior behavior = behavior_of(step["behavior"]);
  const bool is_inverted = step["invert"].boolean(false);
  return {pattern_of(step["pattern"]), behavior, is_inverted};
}

}  // namespace

Spacing read_metaspace(const Json& step) {
  const std::string scheme = step["prepend_scheme"].string("always");
  Spacing spacing = {one_character(step["replacement"])};
  if (scheme != "never" && step["add_prefix_space"].boolean(true)) {
    step["prepend_scheme"].require_supported(scheme == "first" || scheme == "always");
    spacing.prefix = scheme == "first" ? Spacing::Prefix::first : Spacing::Prefix::always;
  }
  spacing.splits_before_space = step["split"].boolean(true);
  return spacing;
}

bool read_pre_tokenizer(const Json& description, PreTokenizer& pre_tokenizer) {
  const std::vector<Json> listed = steps_of(description, "pretokenizers");
  if (listed.size() > kMostPreTokenizers) {
    description.reject(concat("but may have at most ", kMostPreTokenizers, " steps"));
  }
  auto& steps = pre_tokenizer.steps;
  std::string rewriter;
  bool is_respelt = false;
  for (const Json& step : listed) {
    const std::string type = step["type"].string();
    if (type != "ByteLevel" && type != "Metaspace") {
      if (rewriter == "ByteLevel" && !std::exchange(is_respelt, true)) {
        steps.emplace_back(Respelling());
      }
      steps.emplace_back(splitter_of(step));
    } else if (!std::exchange(rewriter, type).empty()) {
      step["type"].reject("but only one ByteLevel or Metaspace is supported");
    } else if (type == "Metaspace") {
      steps.emplace_back(read_metaspace(step));
    } else {
      if (step["add_prefix_space"].boolean(true)) {
        steps.emplace_back(Spacing{.prefix = Spacing::Prefix::always});
      }
      if (step["use_regex"].boolean(true)) steps.emplace_back(gpt2_splitter());
    }
  }
  if (is_respelt) steps.emplace_back(Respelling{.is_back_to_bytes = true});
  return rewriter == "ByteLevel";
}

}  // namespace retain::detail
