#include "generate/stop_filter.hpp"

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
  EXPECT_TRUE(detail::StopFilter({longest}, longest.substr(1)).push("x").has_stopped);
  EXPECT_TRUE(refuses([&] { detail::StopFilter({longest + "x"}); }, "4096 bytes"));
  EXPECT_TRUE(refuses([&] { detail::StopFilter({}, longest + "x"); }, "held back"));
  EXPECT_TRUE(refuses([] { detail::StopFilter(std::vector<std::string>(1025, "x")); }, "1024"));
}

TEST(StopFilter, HoldsBackNoMoreThanItMustAndOnlyWholeCharacters) {
  detail::StopFilter filter({"歪x"});
  EXPECT_EQ(filter.push("a歩").text, "a歩");  // It starts with two of the same bytes.
  EXPECT_EQ(filter.push("b歪").text, "b");
  EXPECT_EQ(filter.push("y").text, "歪y");
}

}  // namespace
}  // namespace retain::test
