// Gates, the delta rule and shared q and k, under every rule that plain retention keeps.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/retention/state.hpp"
#include "retain/attention.hpp"
#include "support/problem.hpp"

namespace retain::test {
namespace {

using Gated = PathTest;
RETAIN_IN_EVERY_FORM(Gated);

/// `tables` with each combination of a gate and the delta rule, but that of neither.
std::vector<Spec> family_of(Spec tables) {
  std::vector<Spec> family;
  for (const Gate gate : {Gate::none, Gate::head, Gate::channel}) {
    for (const bool delta_rule : {false, true}) {
      tables.gate = gate;
      tables.delta_rule = delta_rule;
      if (gate != Gate::none || delta_rule) family.push_back(tables);
    }
  }
  return family;
}

std::vector<Spec> family_of(const Shape& shape) {
  return family_of(Spec::gated(shape, Gate::none));
}

std::string label(const Spec& spec) {
  return "gate_dim " + std::to_string(spec.gate_dim()) + (spec.delta_rule ? ", delta rule" : "");
}

/// In every head of an array of [heads, tokens, channels].
void fill_token(const Problem& problem, Floats& array, Index heads, Index token, float value) {
  const Index channels = std::ssize(array) / (heads * problem.tokens);
  for (Index head = 0; head < heads; ++head) {
    std::fill_n(array.begin() + (head * problem.tokens + token) * channels, channels, value);
  }
}

TEST_P(Gated, CombineWithAnyTablesAndHeads) {
  Spec turning = Spec::xpos_retention(
      {.heads = 4, .key_dim = 44, .value_dim = 21, .kv_heads = 2, .rotary_dim = 36}, 16);
  turning.layout = PairLayout::half;
  for (const Spec& tables :
       {turning, Spec::xpos_retention({.heads = 4, .key_dim = 6, .value_dim = 32, .qk_heads = 2}),
        Spec::rope({.heads = 2, .key_dim = 32, .value_dim = 144, .qk_heads = 1})}) {
    for (const Spec& spec : family_of(tables)) {
      Problem problem(spec, 200);
      problem.position = (std::uint64_t{1} << 62) + 5;
      problem.randomize_initial_matrix();
      EXPECT_TRUE(is_close(problem.run(context, form()), problem.truth())) << label(spec);
    }
  }
}

TEST_P(Gated, HeadsReadTheirGroupInRunsAndGetTheBitsOfHavingItAlone) {
  const Shape shape = {.heads = 12, .key_dim = 8, .value_dim = 16};
  Shape grouped_shape = shape;
  grouped_shape.qk_heads = 3;
  for (Spec spec : family_of(grouped_shape)) {
    const Problem grouped(spec, 50);
    spec.shape = shape;
    Problem repeated = grouped;
    repeated.op = Retention(spec);
    for (const auto input : {&Problem::q, &Problem::k}) {
      (repeated.*input).clear();
      for (Index head = 0; head < 12; ++head) {
        const auto group = (grouped.*input).begin() + head / 4 * 50 * 8;
        (repeated.*input).insert((repeated.*input).end(), group, group + Index{50} * 8);
      }
    }
    const Outcome shared = grouped.run(context, form(), {3, 1, 30});
    const Outcome alone = repeated.run(context, form(), {3, 1, 30});
    EXPECT_TRUE(same_bits(shared.output, alone.output)) << label(spec);
    EXPECT_TRUE(same_bits(shared.matrix, alone.matrix)) << label(spec);
  }
}

TEST_P(Gated, OneHugeGateNeitherOverflowsNorSwallowsTheSlightOnesAfterIt) {
  for (const Spec& spec : family_of(Shape{.heads = 1, .key_dim = 8, .value_dim = 8})) {
    if (spec.gate == Gate::none) continue;
    for (const float huge : {-1e4F, -3e38F, -INFINITY}) {
      Problem problem(spec, 150);
      problem.randomize_initial_matrix();
      std::ranges::fill(problem.g, -1e-3F);
      for (const Index token : {0, 18, 19, 47, 64, 131}) {
        fill_token(problem, problem.g, 1, token, huge);
      }
      EXPECT_TRUE(is_close(problem.run(context, form()), problem.truth())) << label(spec) << huge;
    }
  }
}

TEST_P(Gated, QuietInputAfterLoudAndAClosedGateKeepsItsOwnPrecision) {
  for (const Spec& spec : family_of(Shape{.heads = 1, .key_dim = 8, .value_dim = 8})) {
    if (spec.gate == Gate::none) continue;
    Problem problem(spec, 100);
    for (Index i = 0; i < std::ssize(problem.v); ++i) problem.v[i] *= i / 8 < 70 ? 1e8F : 1e-4F;
    fill_token(problem, problem.g, 1, 70, -30);
    const Floats output = problem.run(context, form()).output;
    const reference::Result truth = problem.truth();
    EXPECT_LE(relative_error(std::span(output).last(240), std::span(truth.output).last(240)),
              kTolerance)
        << label(spec);
  }
}

TEST_P(Gated, AGateBelowFloat32PrecisionStillActs) {
  for (const Gate gate : {Gate::head, Gate::channel}) {
    // A rounded e^g would be 1 here, which ends 1e-4 away.
    Problem problem(Spec::gated({.heads = 1, .key_dim = 2, .value_dim = 16}, gate), 8000);
    std::ranges::fill(problem.g, -2.5e-8F);
    EXPECT_TRUE(is_close(problem.run(context, form(), {1, 30}), problem.truth()));
  }
}

TEST_P(Gated, TheDeltaRuleReplacesWhatAKeyHeld) {
  const Retention op(Spec::gated({.heads = 1, .key_dim = 4, .value_dim = 1}, Gate::none, true));
  const Floats keys = {1, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0};
  const Floats values = {3, 5, 7, 1};
  const Floats betas = {1, 1, 1, 0.5};
  Floats out(4);
  State state(op);
  const View k(keys.data(), {1, 4, 4});
  op.run(context, state, k, k, View(values.data(), {1, 4, 1}),
         {.beta = View(betas.data(), {1, 4, 1})}, MutableView(out.data(), {1, 4, 1}), form());
  EXPECT_THAT(out, testing::ElementsAre(1.5, 2.5, 3.5, 2));  // The scale is ½.
  EXPECT_THAT(state.matrix(), testing::ElementsAre(4, 5, 0, 0));
}

TEST_P(Gated, TheDeltaRuleStaysAccurateOnKeysThatAreNearlyAlike) {
  Problem problem(Spec::gated({.heads = 1, .key_dim = 64, .value_dim = 8}, Gate::none, true), 1024);
  for (float& entry : problem.k) entry = (0.125F + 0.1F * entry) / 1.02F;
  std::ranges::fill(problem.beta, 2.0F);
  EXPECT_TRUE(is_close(problem.run(context, form()), problem.truth()));
}

TEST_P(Gated, TheFutureCannotTouchThePast) {
  for (const Spec& spec : family_of(Shape{.heads = 1, .key_dim = 4, .value_dim = 4})) {
    const Problem original(spec, 90);
    const Floats before = original.run(context, form()).output;
    for (const Index token : {1, 5, 15, 16, 29, 63, 64, 70, 89}) {
      Problem changed = original;
      for (Floats* input : {&changed.q, &changed.k, &changed.v}) {
        fill_token(changed, *input, 1, token, NAN);
      }
      fill_token(changed, changed.g, 1, token, -INFINITY);
      fill_token(changed, changed.beta, 1, token, 2);
      const Floats after = changed.run(context, form()).output;
      ASSERT_TRUE(same_bits(std::span(after).first(4 * token), std::span(before).first(4 * token)))
          << label(spec) << ", token " << token;
      ASSERT_TRUE(std::isnan(after[4 * token]));
    }
  }
}

TEST_P(Gated, GoOnInAnyFormFromAnyTokenAndFromTheirExportedContent) {
  for (const Spec& spec : family_of(Spec::xpos({.heads = 2, .key_dim = 6, .value_dim = 5}, 16))) {
    const Problem problem(spec, 40);
    const reference::Result truth = problem.truth();
    const Outcome whole = problem.run(context, Form::chunkwise);
    for (Index split = 0; split <= 20; ++split) {
      State state = problem.start();
      Floats output = problem.blank_output();
      problem.feed(context, state, output, Form::chunkwise, 0, split);
      State moved(problem.op);
      detail::import_state(moved, detail::export_state(state));
      problem.feed(context, moved, output, form(), split, 40 - split);
      ASSERT_TRUE(is_close({output, moved.matrix()}, truth)) << label(spec) << ", " << split;
      if (form() == Form::chunkwise) {
        ASSERT_TRUE(same_bits(output, whole.output));
      }
    }
  }
}

TEST_P(Gated, ThreadsAndCutsChangeNoBit) {
  // Threads share the columns of the first, and the bundles of the second.
  for (const Shape& shape : {Shape{.heads = 1, .key_dim = 128, .value_dim = 330},
                             Shape{.heads = 6, .key_dim = 64, .value_dim = 64, .qk_heads = 1}}) {
    for (const Spec& spec : family_of(shape)) {
      const Problem problem(spec, 80);
      const std::vector<Index> pieces = {3, 4, 4, 16, 7, 1, 40, 2};
      const Outcome alone =
          problem.run(context, form(), form() == Form::parallel ? pieces : std::vector<Index>{});
      Context threaded = make_context(3);
      const Outcome shared = problem.run(threaded, form(), pieces);
      EXPECT_TRUE(same_bits(shared.output, alone.output)) << label(spec);
      EXPECT_TRUE(same_bits(shared.matrix, alone.matrix)) << label(spec);
    }
  }
}

TEST_P(Gated, UndoTakesBackGatesOfAnyTypeAndStrides) {
  for (const Spec& spec :
       family_of(Shape{.heads = 4, .key_dim = 6, .value_dim = 5, .qk_heads = 2})) {
    Problem problem(spec, 60);
    // The same numbers in 16 bits, from the last to the first.
    const std::vector<BFloat16> g(problem.g.rbegin(), problem.g.rend());
    const std::vector<Float16> beta(problem.beta.rbegin(), problem.beta.rend());
    problem.g = Floats(g.rbegin(), g.rend());
    problem.beta = Floats(beta.rbegin(), beta.rend());
    const Index width = spec.gate_dim();
    Gates reversed;
    if (width > 0) reversed.g = View(&g.back(), {4, 60, width}, {-60 * width, -width, -1});
    if (spec.delta_rule) reversed.beta = View(&beta.back(), {4, 60, 1}, {-60, -1, -1});

    for (const Index undone : {1, 3, 8}) {
      Floats output = problem.blank_output();
      Floats expected = output;
      State state(problem.op, {.undo = 8});
      State shorter = state;
      const RetentionItem item = problem.item(state, output, 0, 35);
      problem.op.run(context, state, item.q, item.k, item.v, reversed.slice(0, 35), item.out,
                     form());
      state.undo(undone);
      problem.feed(context, shorter, expected, form(), 0, 35 - undone);
      problem.feed(context, state, output, form(), 35 - undone, 25 + undone);
      problem.feed(context, shorter, expected, form(), 35 - undone, 25 + undone);
      EXPECT_TRUE(same_bits(output, expected)) << label(spec) << ", " << undone;
    }
  }
}

using GatedChunks = PathTest;
RETAIN_ON_EVERY_PATH(GatedChunks);

TEST_P(GatedChunks, WrongGuessesThatAreUndoneChangeNoBit) {
  Context threaded = make_context(3);
  // Threads share the columns of the first, the bundles of the second, and both in the third.
  for (const Shape& shape : {Shape{.heads = 1, .key_dim = 128, .value_dim = 330},
                             Shape{.heads = 6, .key_dim = 64, .value_dim = 96, .qk_heads = 1},
                             Shape{.heads = 2, .key_dim = 64, .value_dim = 330, .qk_heads = 1}}) {
    for (const Spec& spec : family_of(shape)) {
      const Problem problem(spec, 90);
      const Problem wrong(spec, 9, 2);
      Floats output = problem.blank_output();
      Floats unused = wrong.blank_output();
      State state(problem.op, {.undo = 8});
      for (Index first = 0, step = 0; first < 90; ++step) {
        const Index count = std::min(1 + step * 5 % 9, 90 - first);
        const Index kept = 1 + step % count;
        problem.feed(threaded, state, output, form(), first, count);
        state.undo(count - kept);
        wrong.feed(threaded, state, unused, form(), 0, step % 4);
        state.undo(step % 4);
        first += kept;
      }
      const Outcome plain = problem.run(context, form());
      EXPECT_TRUE(same_bits(output, plain.output)) << label(spec);
      EXPECT_TRUE(same_bits(state.matrix(), plain.matrix)) << label(spec);
    }
  }
}

TEST(Gates, HeadsOfOneGroupMayBeLoadedWithDifferentKeys) {
  const Shape shape = {.heads = 2, .key_dim = 2, .value_dim = 1, .qk_heads = 1};
  State state{Retention(Spec::gated(shape, Gate::head))};
  detail::import_state(state, {.pending = 1,
                               .matrix = Floats(4),
                               .keys = {1, 2, 3, 4},
                               .values = {1, 10},
                               .gates = {0, 0}});
  EXPECT_EQ(state.position(), 1U);
  EXPECT_EQ(state.matrix(), (Floats{1, 2, 30, 40}));
}

TEST(Gates, OutOfRangeAreRefusedByNameAndNoStateOfTheBatchChanges) {
  const Problem good(Spec::gated({.heads = 2, .key_dim = 4, .value_dim = 3}, Gate::channel, true),
                     5);
  const auto is_refused = [&](Floats Problem::*input, float value, const std::string& message) {
    Problem bad = good;
    (bad.*input).back() = value;
    State first = good.start();
    State second = first;
    Floats output = good.blank_output();
    Floats other_output = output;
    const std::array batch = {good.item(first, output, 0, 5), bad.item(second, other_output, 0, 5)};
    Context context;
    EXPECT_TRUE(refuses([&] { good.op.run(context, batch); }, message));
    EXPECT_EQ(first.position() + second.position(), 0);
  };
  is_refused(&Problem::g, 0.5,
             "g is 0.5 at stream 1, head 1, token 4, channel 3, but a gate is the logarithm");
  is_refused(&Problem::g, INFINITY, "g is inf");
  is_refused(&Problem::g, NAN, "g is nan");
  is_refused(&Problem::beta, 2.5,
             "beta is 2.5 at stream 1, head 1, token 4, but must be from 0 to 2");
  is_refused(&Problem::beta, 2.0000002F, "beta is 2.0000002");
  is_refused(&Problem::beta, -1, "beta is -1");
  is_refused(&Problem::beta, NAN, "beta is nan");
}

TEST(Gates, MustBeThoseThatTheSpecAsksFor) {
  const Shape shape = {.heads = 2, .key_dim = 4, .value_dim = 3};
  const Problem problem(Spec::gated(shape, Gate::head, true), 5);
  Floats output = problem.blank_output();
  State any = problem.start();
  const RetentionItem item = problem.item(any, output, 0, 5);
  const auto is_refused = [&](const Spec& spec, const Gates& gates, const std::string& message) {
    const Retention op(spec);
    State state(op);
    Context context;
    return refuses([&] { op.run(context, state, item.q, item.k, item.v, gates, item.out); },
                   message);
  };
  EXPECT_TRUE(is_refused(problem.op.spec(), {.beta = item.gates.beta}, "g is missing"));
  EXPECT_TRUE(is_refused(problem.op.spec(), {.g = item.gates.g}, "beta is missing"));
  EXPECT_TRUE(is_refused(Spec::retnet(shape), item.gates, "g is given, but the spec has no gate"));
  EXPECT_TRUE(is_refused(Spec::gated(shape, Gate::head), item.gates, "has no delta rule"));
  EXPECT_TRUE(is_refused(Spec::gated(shape, Gate::channel, true), item.gates, "must be [2, 5, 4]"));
  EXPECT_TRUE(is_refused(problem.op.spec(), item.gates.slice(0, 4), "g is [2, 4, 1]"));

  EXPECT_TRUE(refuses([&] { const Attention op(problem.op.spec()); }, "retention only"));
  EXPECT_TRUE(refuses([] { Spec::rope({.heads = 4, .key_dim = 2, .value_dim = 1, .qk_heads = 3}); },
                      "qk_heads (3) must divide"));
  EXPECT_TRUE(refuses([] { Spec::rope({4, 2, 1, 2, 2, 2}); }, "only one of qk_heads"));
}

}  // namespace
}  // namespace retain::test
