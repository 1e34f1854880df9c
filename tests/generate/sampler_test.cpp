#include "retain/sampler.hpp"

#include <cmath>
#include <numeric>
#include <random>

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
TEST(Sampler, MinPKeepsThoseNearTheLikeliest) {
  expect_frequencies({.min_p = 0.45}, {0, 4, 2, 3, 0});
  expect_frequencies({.temperature = 0.5, .min_p = 0.45}, {0, 16, 0, 9, 0});
  expect_frequencies({.min_p = 1}, {0, 1, 0, 0, 0});
}

std::vector<Token> draw(Sampler& sampler, const Floats& logits, std::size_t count) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = sampler.sample(logits);
  return tokens;
}

TEST(Sampler, PenalisesARecentTokenOnceWhateverItsSign) {
  for (const Floats& logits : {Floats{4, 3, 2.5, 1.5}, Floats{-2, -3, -3.5, -5}}) {
    Sampler sampler({.repetition_penalty = 2, .repetition_window = 3, .temperature = 0});
    EXPECT_THAT(draw(sampler, logits, 6), testing::ElementsAre(0, 1, 2, 0, 0, 1));
    sampler.remember(std::vector<Token>{1, 0, 2, 99});
    EXPECT_EQ(sampler.sample(logits), 1);
  }
}

TEST(Sampler, GoesOnFromItsOptionsAndState) {
  const Floats logits = normal(50, 1);
  Sampler sampler({.repetition_penalty = 3, .repetition_window = 9, .seed = 7});
  draw(sampler, logits, 23);
  Sampler rebuilt(sampler.options(), sampler.state());
  EXPECT_EQ(draw(rebuilt, logits, 37), draw(sampler, logits, 37));
  EXPECT_THAT(Sampler({.repetition_window = 1}, sampler.state()).state().recent,
              testing::ElementsAre(sampler.state().recent.back()));
}

TEST(Sampler, DrawsFromSplitMix64) {
  // Its first numbers from seed 0 are e220a839…, 6e789e6a… and 06c45d18…. Saved states rely on it.
  Sampler sampler;
  EXPECT_THAT(draw(sampler, Floats(1 << 16), 3), testing::ElementsAre(0xE220, 0x6E78, 0x06C4));
}

/// Each token's probability, by the definition of each option in turn.
std::vector<long double> plain_probabilities(const Floats& logits, const SamplerOptions& options,
                                             const std::vector<Token>& recent) {
  std::vector<long double> scores(logits.begin(), logits.end()), result(logits.size());
  const auto penalised =
      std::span(recent).last(std::min<Index>(options.repetition_window, std::ssize(recent)));
  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  for (const Token token : order) {
    if (std::ranges::count(penalised, token) == 0) continue;
    scores[token] *=
        logits[token] > 0 ? 1 / options.repetition_penalty : options.repetition_penalty;
  }
  std::ranges::stable_sort(order, [&](Token a, Token b) { return scores[a] > scores[b]; });
  const Index top_k = options.temperature == 0 ? 1 : options.top_k;
  if (top_k > 0 && top_k < std::ssize(order)) order.resize(top_k);
  const auto weight = [&](Token token) {
    const long double gap = scores[token] - scores[order[0]];
    return gap == 0 ? 1 : std::exp(gap / options.temperature);
  };
  long double total = 0, before = 0, kept = 0;
  for (const Token token : order) total += weight(token);
  for (const Token token : order) {
    if (before < options.top_p * total && weight(token) >= options.min_p) {
      kept += result[token] = weight(token);
    }
    before += weight(token);
  }
  for (long double& probability : result) probability /= kept;
  return result;
}

TEST(Sampler, FollowsAPlainReferenceAtAnyValuesOfItsOptions) {
  constexpr int kDraws = 1000;
  constexpr double kLeast = std::numeric_limits<double>::denorm_min();
  constexpr double kMost = std::numeric_limits<double>::max();
  std::mt19937 random(1);
  const auto any = [&](std::initializer_list<double> all) {
    return all.begin()[random() % all.size()];
  };
  for (std::uint64_t trial = 0; trial < 300; ++trial) {
    const SamplerOptions options = {.repetition_penalty = any({1e-6, 0.5, 1, 1, 1.7, 1e6}),
                                    .repetition_window = static_cast<Index>(any({0, 1, 3, 1000})),
                                    .temperature = any({0, kLeast, 1e-30, 0.3, 1, 5, 1e30, kMost}),
                                    .top_k = static_cast<Index>(any({0, 0, 1, 3, 7, 1e18})),
                                    .top_p = any({kLeast, 1e-17, 0.31, 0.83, 1, 1}),
                                    .min_p = any({0, 0, kLeast, 0.2, 1 - 1e-9}),
                                    .seed = trial % 2 == 0 ? trial : ~trial};
    Floats logits = normal(7, trial);
    const auto scale = static_cast<float>(any({1e-20, 1, 1, 30, 1e37}));
    for (float& logit : logits) logit *= scale;
    logits[trial % 7] = static_cast<float>(any({-INFINITY, 0, logits[0]}));
    const std::vector<Token> recent = {4, 2, 2, 0, 5};

    std::vector<double> seen(logits.size());
    for (std::uint64_t draws = 0; draws < kDraws; ++draws) {
      seen.at(Sampler(options, {draws, recent}).sample(logits)) += 1.0 / kDraws;
    }
    const std::vector<long double> expected = plain_probabilities(logits, options, recent);
    for (std::size_t token = 0; token < seen.size(); ++token) {
      const auto p = static_cast<double>(expected[token]);
      const double five_deviations =
          p == 0 ? 0 : 5 * std::sqrt(p * (1 - p) / kDraws) + 2.0 / kDraws;
      ASSERT_NEAR(seen[token], p, five_deviations) << "trial " << trial << ", token " << token;
    }
  }
}

TEST(Sampler, DrawsAsThePlainReferenceFromALargeVocabulary) {
  // With equal logits, a draw shows the random number.
  const Floats flat(1 << 16);
  Floats logits = normal(5003, 1);
  for (float& logit : logits) logit *= 3;
  std::fill_n(logits.begin() + 100, 90, -INFINITY);
  const auto best = static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
  const std::vector<Token> recent = {best, 7, best};
  const std::vector<SamplerOptions> cases = {{.temperature = 0.7},
                                             {.top_p = 0.5},
                                             {.temperature = 0.9, .top_p = 0.999, .min_p = 1e-4},
                                             {.min_p = 0.01},
                                             {.top_k = 40, .top_p = 0.9},
                                             {.repetition_penalty = 1.3, .top_k = 5},
                                             {.repetition_penalty = 0.01, .top_k = 5},
                                             {.repetition_penalty = 9, .temperature = 0}};
  for (const SamplerOptions& options : cases) {
    const std::vector<long double> expected = plain_probabilities(logits, options, recent);
    std::vector<Token> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    if (options.top_k > 0 || options.top_p < 1) {
      std::ranges::stable_sort(order, [&](Token a, Token b) { return expected[a] > expected[b]; });
    }
    for (std::uint64_t draws = 0; draws < 40; ++draws) {
      const double number = (Sampler({}, {draws}).sample(flat) + 0.5) / 65536;
      const Token token = Sampler(options, {draws, recent}).sample(logits);
      long double before = 0;
      for (auto other = order.begin(); *other != token; ++other) before += expected[*other];
      EXPECT_GT(expected[token], 0);
      EXPECT_NEAR(before + expected[token] / 2, number, expected[token] / 2 + 1.0 / 65536);
    }
  }
}

TEST(Sampler, RefusesBadOptionsAndLogits) {
  EXPECT_TRUE(refuses([] { Sampler({.temperature = -1}); }, "temperature"));
  EXPECT_TRUE(refuses([] { Sampler({.top_k = -1}); }, "top_k"));
  EXPECT_TRUE(refuses([] { Sampler({.top_p = 1.5}); }, "top_p"));
  EXPECT_TRUE(refuses([] { Sampler({.min_p = NAN}); }, "min_p"));
  EXPECT_TRUE(refuses([] { Sampler({.repetition_penalty = 0}); }, "repetition_penalty"));
  EXPECT_TRUE(refuses([] { Sampler({.repetition_window = -1}); }, "repetition_window"));
  EXPECT_TRUE(refuses([] { Sampler().sample(Floats{1, NAN}); }, "NaN"));
  EXPECT_TRUE(refuses([] { Sampler().sample(Floats{-INFINITY}); }, "no token"));
  EXPECT_TRUE(refuses([] { Sampler().sample({}); }, "no token"));
}

}  // namespace
}  // namespace retain::test
