#include <random>

#include "fuzz/mutate.hpp"
#include "fuzz/targets.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using Fuzzed = testing::TestWithParam<FuzzTarget>;

/// A copy of exactly its size, so that AddressSanitizer sees a read past its end.
void replay(const FuzzTarget& target, const std::string& input) {
  const std::vector<char> copy(input.begin(), input.end());
  target.run({copy.data(), copy.size()});
}

/// Anything but a result or an Error that says something fails the test.
bool is_refused(const FuzzTarget& target, const std::string& input) {
  try {
    replay(target, input);
    return false;
  } catch (const Error& refusal) {
    EXPECT_STRNE(refusal.what(), "");
    return true;
  }
}

/// Cuts the bytes short or changes one, in the same way on every run.
std::size_t damage(char* data, std::size_t size, std::size_t /*most*/) {
  static std::minstd_rand engine;
  if (size == 0 || engine() % 4 == 0) return engine() % (size + 1);
  const std::size_t place = engine() % size;
  data[place] = static_cast<char>(engine());
  return size;
}

std::vector<std::string> what_once_broke(const FuzzTarget& target) {
  std::vector<std::string> inputs;
  if (const fs::path folder = test_data() / "fuzz" / target.name; fs::exists(folder)) {
    for (const fs::path& file : fs::directory_iterator(folder)) inputs.push_back(read_file(file));
  }
  return inputs;
}

TEST_P(Fuzzed, ParserTakesItsSeedsAndSurvivesDamage) {
  constexpr unsigned kDamagedCopies = 150;
  const std::vector<std::string> seeds = GetParam().seeds();
  if (seeds.empty()) GTEST_SKIP() << "this build cannot read such files";
  for (const std::string& seed : seeds) EXPECT_NO_THROW(replay(GetParam(), seed));

  std::vector<std::string> inputs = what_once_broke(GetParam());
  for (unsigned copy = 0; copy < kDamagedCopies; ++copy) {
    const std::string& seed = seeds[copy % seeds.size()];
    inputs.push_back(mutate(seed, seed.size() + 64, copy + 1, damage));
  }
  int refused = 0;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    SCOPED_TRACE(index);
    refused += is_refused(GetParam(), inputs[index]) ? 1 : 0;
  }
  const bool takes_anything = GetParam().name == "text";
  EXPECT_TRUE(refused > 0 || takes_anything) << "the damage never reached the parser";
}

INSTANTIATE_TEST_SUITE_P(, Fuzzed, testing::ValuesIn(fuzz_targets().begin(), fuzz_targets().end()),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace retain::test
