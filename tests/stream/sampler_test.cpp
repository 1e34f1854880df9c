#include "retain/sampler.hpp"

#include <cmath>

#include "support/problem.hpp"

namespace retain::test {
namespace {

/// Expects the tokens of probability 0.1, 0.4, 0.2, 0.3 and 0 to be drawn in these proportions.
void expect_frequencies(const SamplerOptions& options, const std::vector<double>& weights) {
  constexpr int kDraws = 20'000;
  const Floats logits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F), -INFINITY};
  Sampler sampler(options);
  std::vector<double> seen(logits.size());
  for (int draw = 0; draw < kDraws; ++draw) seen.at(sampler.sample(logits)) += 1.0 / kDraws;
  const double total = weights[0] + weights[1] + weights[2] + weights[3];
  for (std::size_t token = 0; token < seen.size(); ++token) {
    EXPECT_NEAR(seen[token], weights[token] / total, weights[token] == 0 ? 0 : 0.015) << token;
  }
}

TEST(Sampler, FollowsTheSoftmax) { expect_frequencies({}, {1, 4, 2, 3, 0}); }
TEST(Sampler, TemperatureSharpens) { expect_frequencies({.temperature = 0.5}, {1, 16, 4, 9, 0}); }
TEST(Sampler, TemperatureZeroIsGreedy) { expect_frequencies({.temperature = 0}, {0, 1, 0, 0, 0}); }
TEST(Sampler, TopKKeepsTheLikeliest) { expect_frequencies({.top_k = 3}, {0, 4, 2, 3, 0}); }
TEST(Sampler, TopPKeepsTheFewestThatReachIt) {
  expect_frequencies({.top_p = 0.5}, {0, 4, 0, 3, 0});
}
TEST(Sampler, TopPActsOnWhatTopKLeft) {
  expect_frequencies({.top_k = 2, .top_p = 0.5}, {0, 1, 0, 0, 0});
}

TEST(Sampler, RefusesBadOptionsAndLogits) {
  EXPECT_TRUE(refuses([] { Sampler({.temperature = -1}); }, "temperature"));
  EXPECT_TRUE(refuses([] { Sampler({.top_k = -1}); }, "top_k"));
  EXPECT_TRUE(refuses([] { Sampler({.top_p = 1.5}); }, "top_p"));
  EXPECT_TRUE(refuses([] { Sampler().sample(Floats{1, NAN}); }, "NaN"));
  EXPECT_TRUE(refuses([] { Sampler().sample(Floats{-INFINITY}); }, "no token"));
  EXPECT_TRUE(refuses([] { Sampler().sample({}); }, "no token"));
}

}  // namespace
}  // namespace retain::test
