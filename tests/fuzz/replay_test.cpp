#include "fuzz/targets.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using Fuzzed = testing::TestWithParam<FuzzTarget>;

/// A copy of exactly its size, so that AddressSanitizer sees a read past its end.
void run(const FuzzTarget& target, const std::string& input) {
  const std::vector<char> copy(input.begin(), input.end());
  target.run({copy.data(), copy.size()});
}

TEST_P(Fuzzed, ParserTakesItsSeedsAndSurvivesWhatOnceBrokeIt) {
  const std::vector<std::string> seeds = GetParam().seeds();
  if (seeds.empty()) GTEST_SKIP() << "this build cannot read such files";
  for (const std::string& seed : seeds) EXPECT_NO_THROW(run(GetParam(), seed));

  std::error_code if_none_has;
  for (const fs::path& file :
       fs::directory_iterator(test_data() / "fuzz" / GetParam().name, if_none_has)) {
    SCOPED_TRACE(file);
    try {
      run(GetParam(), read_file(file));
    } catch (const Error& refusal) {
      EXPECT_STRNE(refusal.what(), "");
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Fuzzed, testing::ValuesIn(fuzz_targets().begin(), fuzz_targets().end()),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace retain::test
