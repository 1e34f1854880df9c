#include <algorithm>
#include <cmath>

#include "support/problem.hpp"

namespace retain::test {
namespace {

using States = PathTest;
RETAIN_IN_EVERY_FORM(States);

const Shape kShape = {.heads = 2, .key_dim = 6, .value_dim = 5};

TEST_P(States, AResetOneIsAsGoodAsNew) {
  const Problem problem(Spec::xpos_retention(kShape), 1);
  Problem poison(problem.op.spec(), 21);
  std::ranges::fill(poison.k, NAN);
  std::ranges::fill(poison.v, NAN);
  State state(problem.op);
  Floats output = poison.blank_output();
  poison.feed(context, state, output, form(), 0, 21);

  state.reset();
  output = problem.blank_output();
  problem.feed(context, state, output, form(), 0, 1);
  const Outcome fresh = problem.run(context, form());
  EXPECT_TRUE(same_bits(output, fresh.output));
  EXPECT_TRUE(same_bits(state.matrix(), fresh.matrix));
}

TEST_P(States, ACopyIsAForkAndReadingChangesNothing) {
  const Problem problem(Spec::xpos_retention(kShape), 40);
  const Outcome unbroken = problem.run(context, form(), {21, 19});
  State state(problem.op);
  const std::size_t bytes = state.bytes();
  Floats output = problem.blank_output();
  problem.feed(context, state, output, form(), 0, 21);

  State fork(Retention(Spec::rope({1, 2, 1})));
  fork = state;
  State rebuilt(problem.op);
  rebuilt.assign(state.matrix(), state.position());
  for (State* branch : {&state, &fork}) {
    problem.feed(context, *branch, output, form(), 21, 19);
    EXPECT_TRUE(same_bits(output, unbroken.output));
    EXPECT_EQ(branch->bytes(), bytes);
  }
  problem.feed(context, rebuilt, output, form(), 21, 19);
  EXPECT_TRUE(is_close({output, rebuilt.matrix()}, problem.truth()));
}

TEST(StateArguments, AMatrixOfAnotherSizeIsRefused) {
  State state(Retention(Spec::rope(kShape)), 9);
  EXPECT_TRUE(refuses([&] { state.assign(Floats(59), 0); }, "[2, 6, 5]"));
  EXPECT_EQ(state.position(), 9U);
}

}  // namespace
}  // namespace retain::test
