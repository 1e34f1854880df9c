#include <algorithm>
#include <cmath>
#include <random>

#include "support/problem.hpp"

namespace retain::test {
namespace {

using Undo = PathTest;
RETAIN_IN_EVERY_FORM(Undo);

Spec small_spec() {
  return Spec::xpos_retention({.heads = 4, .key_dim = 6, .value_dim = 5, .kv_heads = 2}, 16);
}

/// Whether the two stand at one place, and give the same bits from there on.
testing::AssertionResult states_go_on_alike(Context& context, Form form, State a, State b) {
  const Problem next(small_spec(), 19, 7);
  if (a.position() != b.position()) return testing::AssertionFailure() << "positions differ";
  if (auto same = same_bits(a.matrix(), b.matrix()); !same) return same << " in the matrix";
  Floats from_a = next.blank_output();
  Floats from_b = from_a;
  for (const auto& [first, count] : {std::pair(0, 3), {3, 16}}) {
    next.feed(context, a, from_a, form, first, count);
    next.feed(context, b, from_b, form, first, count);
  }
  return same_bits(from_a, from_b);
}

TEST_P(Undo, TakesBackAnyOfEightTokensAtAnyPlaceInAChunk) {
  const Problem problem(small_spec(), 48);
  Floats output = problem.blank_output();
  State before(problem.op, {.undo = 8});
  State plain_before(problem.op);
  for (Index start = 0; start < 40; ++start) {
    for (Index undone = 0; undone <= 8; ++undone) {
      State state = before;
      problem.feed(context, state, output, form(), start, 8);
      state.undo(undone);
      State plain = plain_before;
      problem.feed(context, plain, output, form(), start, 8 - undone);
      ASSERT_TRUE(states_go_on_alike(context, form(), state, plain)) << start << " " << undone;
    }
    problem.feed(context, before, output, form(), start, 1);
    problem.feed(context, plain_before, output, form(), start, 1);
  }
}

TEST_P(Undo, ReachesIntoALongCallThatKeepsItsResult) {
  Problem problem(small_spec(), 150);
  problem.position = 5;
  for (const Index bound : {1, 16, 37}) {
    State state(problem.op, {.position = 5, .undo = bound});
    State shorter = state;
    Floats output = problem.blank_output();
    problem.feed(context, state, output, form(), 0, 150);
    EXPECT_TRUE(is_close({output, state.matrix()}, problem.truth()));
    if (form() != Form::parallel) {
      EXPECT_TRUE(same_bits(output, problem.run(context, form()).output));
    }
    state.undo(bound);
    problem.feed(context, shorter, output, form(), 0, 150 - bound);
    EXPECT_TRUE(states_go_on_alike(context, form(), state, shorter)) << bound;
  }
}

TEST_P(Undo, TooManyIsAnErrorThatChangesNothing) {
  const Problem problem(small_spec(), 30);
  Floats output = problem.blank_output();
  State state(problem.op, {.undo = 8});
  problem.feed(context, state, output, form(), 0, 5);
  EXPECT_EQ(state.undoable(), 5);
  problem.feed(context, state, output, form(), 5, 25);
  state.undo(3);
  const State before = state;
  EXPECT_TRUE(refuses([&] { state.undo(6); }, "only 5"));
  EXPECT_TRUE(refuses([&] { state.undo(-1); }, "-1"));
  EXPECT_EQ(state.undoable(), 5);
  EXPECT_TRUE(states_go_on_alike(context, form(), state, before));

  state.reset();
  EXPECT_TRUE(refuses([&] { state.undo(1); }, "only 0"));
  EXPECT_TRUE(states_go_on_alike(context, form(), state, State(problem.op)));
  EXPECT_TRUE(refuses([&] { State(problem.op).undo(1); }, "only 0"));
  EXPECT_TRUE(refuses([&] { State(problem.op, {.undo = -1}); }, "undo must be"));
}

TEST_P(Undo, LeavesNoTraceOfNaN) {
  Problem poison(small_spec(), 20);
  std::ranges::fill(poison.k, NAN);
  std::ranges::fill(poison.v, NAN);
  Floats output = poison.blank_output();
  for (const Index tokens : {9, 20}) {
    State state(poison.op, {.undo = 20});
    poison.feed(context, state, output, form(), 0, tokens);
    state.undo(tokens);
    EXPECT_TRUE(states_go_on_alike(context, form(), state, State(poison.op)));
  }
}

TEST_P(Undo, KeepsInputOfAnyTypeAndStrides) {
  const Problem problem(small_spec(), 30);
  const std::vector<BFloat16> k(problem.k.begin(), problem.k.end());
  const std::vector<Float16> v(problem.v.begin(), problem.v.end());
  Floats output = problem.blank_output();
  const auto feed = [&](State& state, Index tokens) {
    const RetentionItem item = problem.item(state, output, 0, tokens);
    problem.op.run(context, state, item.q, View(k.data(), {2, tokens, 6}, {1, 2, 60}),
                   View(&v.back(), {2, tokens, 5}, {-150, -5, -1}), item.out, form());
  };
  State state(problem.op, {.undo = 30});
  State shorter = state;
  feed(state, 30);
  state.undo(20);
  feed(shorter, 10);
  EXPECT_TRUE(states_go_on_alike(context, form(), state, shorter));
}

TEST_P(Undo, WorksForEachStreamOfABatch) {
  const Problem problem(small_spec(), 90);
  std::vector<State> states = {State(problem.op, {.undo = 4}), State(problem.op),
                               State(problem.op, {.undo = 30})};
  std::vector<State> solos = states;
  std::vector<Floats> outputs(3, problem.blank_output());
  std::vector<RetentionItem> batch(3);
  for (Index i = 0; i < 3; ++i) batch[i] = problem.item(states[i], outputs[i], 0, 90 - 20 * i);
  problem.op.run(context, batch, form());
  for (Index i = 0; i < 3; ++i) {
    const Index undone = states[i].undoable();
    states[i].undo(undone);
    problem.feed(context, solos[i], outputs[i], form(), 0, 90 - 20 * i - undone);
    EXPECT_TRUE(states_go_on_alike(context, form(), states[i], solos[i])) << i;
  }
}

TEST(UndoInAnyMix, OfFormsAndCodePathsIsAsIfTheCallsHadEndedEarlier) {
  struct Call {
    Context* context;
    Form form;
    Index first;
    Index count;
  };
  std::vector<Context> contexts;
  for (const CodePath& path : code_paths()) {
    if (path.supported) contexts.emplace_back(ContextOptions{.code_path = std::string(path.name)});
  }
  const Problem problem(small_spec(), 200);
  Floats output = problem.blank_output();
  std::mt19937 random(1);
  const auto below = [&](Index limit) { return static_cast<Index>(random() % limit); };
  for (const Index bound : {1, 7, 16, 23}) {
    State state(problem.op, {.undo = bound});
    State expected = state;
    std::vector<Call> calls;
    Call call = {contexts.data(), Form::chunkwise, 0, 0};
    for (int step = 0; step < 300; ++step) {
      // The second half is mostly chunkwise, in which most undoing takes the short way.
      const Form form = step >= 150 && below(4) > 0 ? Form::chunkwise : Form(below(3));
      if (below(4) == 0) call = {&contexts[below(std::ssize(contexts))], form, 0, 0};
      call.first = below(100);
      call.count = below(below(5) == 0 ? 70 : 4);
      problem.feed(*call.context, state, output, call.form, call.first, call.count);
      calls.push_back(call);
      if (below(3) > 0) continue;

      Index undone = below(state.undoable() + 1);
      state.undo(undone);
      for (auto earlier = calls.rbegin(); undone > 0; ++earlier) {
        const Index cut = std::min(undone, earlier->count);
        earlier->count -= cut;
        undone -= cut;
      }
      expected.reset();
      for (const Call& c : calls) {
        problem.feed(*c.context, expected, output, c.form, c.first, c.count);
      }
      ASSERT_TRUE(states_go_on_alike(contexts[0], call.form, state, expected))
          << bound << " " << step;
    }
  }
}

}  // namespace
}  // namespace retain::test
