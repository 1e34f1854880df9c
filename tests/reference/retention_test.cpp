#include <cmath>
#include <numbers>

#include "support/problem.hpp"

namespace retain::test {
namespace {

TEST(Reference, MatchesACaseWorkedOutOnPaper) {
  // One pair that turns by a quarter and halves at each token.
  const Spec spec = {.shape = {1, 2, 1},
                     .theta = {Angle::from_radians(std::numbers::pi / 2)},
                     .log_decay = {std::log(0.5)},
                     .scale = 1};
  const Floats q = {1, 0, 1, 0};
  const Floats k = {2, 3, 5, 7};
  const Floats v = {10, 100};
  const auto result = reference::retention(
      spec, {{q.data(), {1, 2, 2}}, {k.data(), {1, 2, 2}}, {v.data(), {1, 2, 1}}});
  // At token 1, q turns to (0, 1) and k to (−7, 5).
  EXPECT_LT(peak_error(result.output, Floats{2 * 10, 0.5 * 3 * 10 + 5 * 100}), 1e-15);
  EXPECT_LT(peak_error(result.matrix, Floats{0.5 * 2 * 10 - 7 * 100, 0.5 * 3 * 10 + 5 * 100}),
            1e-15);
}

TEST(Reference, TheRecurrenceEqualsTheDefinition) {
  constexpr Index kTokens = 40;
  Spec spec = Spec::xpos_retention(
      {.heads = 4, .key_dim = 10, .value_dim = kTokens, .kv_heads = 2, .rotary_dim = 6}, 2);
  spec.layout = PairLayout::half;
  spec.log_decay[1] = -INFINITY;
  Problem problem(spec, kTokens);
  problem.position = std::uint64_t{1} << 62;
  // With one-hot values, the output is the matrix of scores.
  for (Index i = 0; i < std::ssize(problem.v); ++i) {
    problem.v[i] = i / kTokens % kTokens == i % kTokens ? 1 : 0;
  }
  const auto scores = reference::scores(spec, {problem.q.data(), {4, kTokens, 10}},
                                        {problem.k.data(), {2, kTokens, 10}});
  EXPECT_LT(peak_error(problem.truth().output, scores), 1e-14);
}

}  // namespace
}  // namespace retain::test
