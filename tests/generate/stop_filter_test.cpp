#include "generate/stop_filter.hpp"

#include <random>

#include "support/problem.hpp"

namespace retain::test {
namespace {

/// Expects this result from pieces of every size. A stop is shown as |.
void expect_passed(const std::vector<std::string>& stops, const std::string& text,
                   const std::string& expected) {
  for (std::size_t piece = 1; piece <= text.size(); ++piece) {
    detail::StopFilter filter(stops);
    std::string passed;
    for (std::size_t first = 0; first < text.size() && !passed.ends_with('|'); first += piece) {
      const auto [more, has_stopped] = filter.push(text.substr(first, piece));
      passed += more + (has_stopped ? "|" : "");
    }
    EXPECT_EQ(passed + filter.release(), expected) << piece;
  }
}

TEST(StopFilter, FindsAStringThatOverlapsAFalseStart) { expect_passed({"aab"}, "xaaabc", "xa|"); }
TEST(StopFilter, TakesTheOneThatIsCompleteFirst) { expect_passed({"abcd", "bc"}, "xabcd", "xa|"); }
TEST(StopFilter, TakesTheLongestOfThose) { expect_passed({"c", "abc"}, "xabcd", "x|"); }
TEST(StopFilter, LosesNothingOfAFalseStart) { expect_passed({"", "abc"}, "ababxab", "ababxab"); }

TEST(StopFilter, RefusesTooMuchToCompare) {
  const std::string longest(4096, 'x');
  EXPECT_TRUE(detail::StopFilter({longest}, {longest.substr(1), {}}).push("x").has_stopped);
  EXPECT_TRUE(refuses([&] { detail::StopFilter({longest + "x"}); }, "4096 bytes"));
  EXPECT_TRUE(refuses([&] { detail::StopFilter({}, {longest + "x", {}}); }, "held back"));
  EXPECT_TRUE(refuses([] { detail::StopFilter(std::vector<std::string>(1025, "x")); }, "1024"));
}

TEST(StopFilter, HoldsBackNoMoreThanItMustAndOnlyWholeCharacters) {
  detail::StopFilter filter({"歪x"});
  EXPECT_EQ(filter.push("a歩").text, "a歩");  // It starts with two of the same bytes.
  EXPECT_EQ(filter.push("b歪").text, "b");
  EXPECT_EQ(filter.push("y").text, "歪y");
}

/// What is shown of `tokens`, of which those in brackets are special, and | if it stops.
std::string plainly_filtered(const std::vector<std::string>& stops,
                             const std::vector<std::string>& tokens) {
  std::vector<std::string> units;  // Special tokens, and single bytes.
  for (const std::string& token : tokens) {
    for (std::size_t i = 0; i < token.size(); i += units.back().size()) {
      units.push_back(token.substr(i, token[0] == '[' ? token.size() : 1));
    }
  }
  const auto join = [&](std::size_t first, std::size_t end, const std::string& spelling_out) {
    std::string text;
    for (const std::string& unit : std::span(units).subspan(first, end - first)) {
      if (unit[0] != '[' || spelling_out.find(unit) != std::string::npos) text += unit;
    }
    return text;
  };
  for (std::size_t end = 1; end <= units.size(); ++end) {
    for (std::size_t first = 0; first < end; ++first) {
      for (const std::string& stop : stops) {
        if (join(first, end, stop) == stop) return join(0, first, "") + "|";
      }
    }
  }
  return join(0, units.size(), "");
}

TEST(StopFilter, AgreesWithAPlainSearchOnAnyTokensAndStops) {
  const std::vector<std::string> vocabulary = {"a", "b", "x", "ab", "baa", "[x]", "[y]"};
  std::mt19937 random(1);
  const auto draw = [&] { return vocabulary[random() % vocabulary.size()]; };
  int stopped = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::vector<std::string> stops(1 + random() % 3), tokens(12);
    for (std::string& stop : stops) {
      for (std::size_t part = random() % 3; part < 3; ++part) stop += draw();
    }
    std::ranges::generate(tokens, draw);
    detail::StopFilter filter(stops);
    std::string shown;
    for (const std::string& token : tokens) {
      filter = detail::StopFilter(stops, filter.held());
      const auto [text, has_stopped] =
          token[0] == '[' ? filter.push_special(token) : filter.push(token);
      shown += text + (has_stopped ? "|" : "");
      if (has_stopped) break;
    }
    stopped += shown.ends_with('|') ? 1 : 0;
    ASSERT_EQ(shown + filter.release(), plainly_filtered(stops, tokens))
        << testing::PrintToString(stops) << testing::PrintToString(tokens);
  }
  EXPECT_GT(stopped, 1000);
  EXPECT_LT(stopped, 2500);
}

}  // namespace
}  // namespace retain::test
