#include <algorithm>
#include <cmath>

#include "ops/retention/state.hpp"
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

TEST_P(States, TheirContentGoesOnWithTheSameBits) {
  Spec spec = Spec::xpos_retention(
      {.heads = 4, .key_dim = 10, .value_dim = 19, .kv_heads = 2, .rotary_dim = 6});
  spec.layout = PairLayout::half;
  Problem problem(spec, 40);
  problem.position = std::uint64_t{1} << 63;
  for (Index split = 0; split < 35; ++split) {
    State state = problem.start();
    Floats output = problem.blank_output();
    problem.feed(context, state, output, form(), 0, split);
    State other(problem.op);
    import_state(other, detail::export_state(state));
    problem.feed(context, other, output, form(), split, 40 - split);
    const Outcome unbroken = problem.run(context, form(), {split, 40});
    ASSERT_TRUE(same_bits(output, unbroken.output)) << split;
    ASSERT_TRUE(same_bits(other.matrix(), unbroken.matrix)) << split;
  }
}

TEST_P(States, TakeUpAnyCountOfPendingTokensInTheCallersOrder) {
  // With no angle, a pending key is the key as it came.
  Spec spec = Spec::xpos_retention({.heads = 1, .key_dim = 6, .value_dim = 5}, 4);
  spec.layout = PairLayout::half;
  std::ranges::fill(spec.theta, Angle());
  Problem problem(spec, 70);
  problem.position = 3;
  problem.randomize_initial_matrix();
  const reference::Result truth = problem.truth();
  for (const Index pending : {1, 15, 16, 64}) {
    detail::StateContent content = {.folded_position = 3, .pending = pending};
    content.matrix = problem.initial_matrix;
    content.keys.assign(problem.k.begin(), problem.k.begin() + pending * 6);
    content.values.assign(problem.v.begin(), problem.v.begin() + pending * 5);
    State state(problem.op);
    import_state(state, content);
    Floats output = problem.run(context, form()).output;
    problem.feed(context, state, output, form(), pending, 70 - pending);
    EXPECT_TRUE(is_close({output, state.matrix()}, truth)) << pending;

    ++content.pending;
    EXPECT_TRUE(refuses([&] { import_state(state, content); }, "keys"));
    EXPECT_EQ(state.position(), 73U);
  }
}

TEST(StateArguments, AMatrixOfAnotherSizeIsRefused) {
  State state(Retention(Spec::rope(kShape)), {.position = 9});
  EXPECT_TRUE(refuses([&] { state.assign(Floats(59), 0); }, "[2, 6, 5]"));
  EXPECT_EQ(state.position(), 9U);
}

TEST(StateMemory, BlocksThatShareHugePagesAreFreedOneByOne) {
  std::vector<detail::AlignedFloats> blocks;
  for (int i = 0; i < 48; ++i) {
    blocks.emplace_back(250'001 + i, static_cast<float>(i));
    if (i % 3 == 1) blocks[i - 1] = detail::AlignedFloats();
  }
  for (int i = 0; i < 48; ++i) {
    if (blocks[i].empty()) continue;
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(blocks[i].data()) % detail::kCacheLine, 0U);
    EXPECT_EQ(std::ranges::count(blocks[i], static_cast<float>(i)), 250'001 + i);
  }
}

}  // namespace
}  // namespace retain::test
