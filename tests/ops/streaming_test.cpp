// Cutting a stream into calls, changing its form, and running it beside others.
#include <algorithm>
#include <thread>

#include "support/problem.hpp"

namespace retain::test {
namespace {

using Streaming = PathTest;
RETAIN_IN_EVERY_FORM(Streaming);
using ChunkwiseBits = PathTest;
RETAIN_ON_EVERY_PATH(ChunkwiseBits);

TEST_P(Streaming, ResumesAtEverySplit) {
  Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 8, .value_dim = 5}, 16), 130);
  problem.position = 7;
  problem.randomize_initial_matrix();
  const reference::Result truth = problem.truth();
  const Outcome whole = problem.run(context, form());
  for (Index split = 0; split <= 130; ++split) {
    const Outcome outcome = problem.run(context, form(), {0, split, 0, 130});
    ASSERT_TRUE(is_close(outcome, truth)) << split;
    if (form() == Form::parallel) continue;
    ASSERT_TRUE(same_bits(outcome.output, whole.output)) << split;
    ASSERT_TRUE(same_bits(outcome.matrix, whole.matrix)) << split;
  }
}

TEST_P(Streaming, HandsOverToEveryFormAndCodePathAtAnyToken) {
  const Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 12, .value_dim = 20}), 50);
  const reference::Result truth = problem.truth();
  for (const CodePath& path : code_paths()) {
    if (!path.supported) continue;
    Context other({.code_path = std::string(path.name)});
    for (const Form next : {Form::parallel, Form::chunkwise, Form::recurrent}) {
      for (Index split = 0; split <= 35; ++split) {
        State state = problem.start();
        Floats output = problem.blank_output();
        problem.feed(context, state, output, form(), 0, split);
        problem.feed(other, state, output, next, split, 50 - split);
        ASSERT_TRUE(is_close({output, state.matrix()}, truth)) << split;
      }
    }
  }
}

TEST_P(Streaming, DecodesOneQueryAfterAThousandKeys) {
  const Problem problem(Spec::xpos({.heads = 1, .key_dim = 16, .value_dim = 16}), 1001);
  const Floats output = problem.run(context, form(), {1000, 1}).output;
  EXPECT_LE(relative_error(std::span(output).last(16),
                           std::span<const double>(problem.truth().output).last(16)),
            kTolerance);
}

TEST_P(Streaming, EachStreamOfABatchGetsTheBitsOfItsSoloRun) {
  const Spec spec = Spec::xpos_retention({.heads = 4, .key_dim = 32, .value_dim = 24});
  std::vector<Problem> problems;
  std::vector<State> states;
  std::vector<Floats> outputs;
  for (const Index tokens : {0, 7, 25, 253}) {
    Problem& problem = problems.emplace_back(spec, tokens, tokens);
    problem.position = 1000 * tokens + 3;
    problem.randomize_initial_matrix();
    states.push_back(problem.start());
    outputs.push_back(problem.blank_output());
  }
  std::vector<RetentionItem> batch(4);
  for (int i = 0; i < 4; ++i) {
    batch[i] = problems[i].item(states[i], outputs[i], 0, problems[i].tokens);
  }
  Context threaded = make_context(3);
  problems[0].op.run(threaded, batch, form());
  for (int i = 0; i < 4; ++i) {
    const Outcome solo = problems[i].run(context, form());
    EXPECT_TRUE(same_bits(outputs[i], solo.output));
    EXPECT_TRUE(same_bits(states[i].matrix(), solo.matrix));
    EXPECT_EQ(states[i].position(), problems[i].position + problems[i].tokens);
  }
}

TEST_P(Streaming, ThreadsShareTheColumnsOfOneHeadWithoutChangingABit) {
  // The second size fills no vector, and its decay is too steep for a chunk to add to the matrix.
  for (const Spec& spec : {Spec::xpos_retention({.heads = 1, .key_dim = 128, .value_dim = 320}),
                           Spec::xpos({.heads = 1, .key_dim = 202, .value_dim = 171}, 1)}) {
    Problem problem(spec, 120);
    problem.position = 5;
    problem.randomize_initial_matrix();
    // Calls that fold or not, and leave tokens pending or not, with and without earlier ones.
    const std::vector<Index> pieces = {3, 4, 4, 16, 7, 1, 40, 2};
    const Outcome alone = problem.run(context, form(), pieces);
    EXPECT_TRUE(is_close(alone, problem.truth()));
    for (const int threads : {2, 3, 7}) {
      Context threaded = make_context(threads);
      const Outcome shared = problem.run(threaded, form(), pieces);
      EXPECT_TRUE(same_bits(shared.output, alone.output)) << threads;
      EXPECT_TRUE(same_bits(shared.matrix, alone.matrix)) << threads;
    }
  }
}

TEST_P(Streaming, ThreadsThatShareAHeadTakeUpItsPendingTokens) {
  const Problem problem(Spec::xpos_retention({.heads = 1, .key_dim = 128, .value_dim = 200}), 50);
  Context threaded = make_context(3);
  State state = problem.start();
  Floats output = problem.blank_output();
  problem.feed(threaded, state, output, Form::chunkwise, 0, 27);
  problem.feed(threaded, state, output, form(), 27, 23);
  EXPECT_TRUE(is_close({output, state.matrix()}, problem.truth()));
}

TEST_P(Streaming, TakesMoreThan65535HeadsInOneCall) {
  constexpr Index kStreams = 257;
  const Problem problem(Spec::xpos_retention({.heads = 256, .key_dim = 2, .value_dim = 1}), 2);
  std::vector<State> states(kStreams, problem.start());
  std::vector<Floats> outputs(kStreams, problem.blank_output());
  std::vector<RetentionItem> batch(kStreams);
  for (Index i = 0; i < kStreams; ++i) batch[i] = problem.item(states[i], outputs[i], 0, 2);
  Context threaded = make_context(2);
  problem.op.run(threaded, batch, form());
  const reference::Result truth = problem.truth();
  for (Index i = 0; i < kStreams; ++i) {
    ASSERT_TRUE(is_close({outputs[i], states[i].matrix()}, truth)) << i;
  }
}

TEST_P(ChunkwiseBits, DoNotDependOnScheduling) {
  const Problem problem(Spec::xpos_retention({.heads = 4, .key_dim = 96, .value_dim = 144}), 900);
  const Outcome whole = problem.run(context, form());
  for (const int threads : {1, 8}) {
    Context threaded = make_context(threads);
    for (const std::vector<Index>& pieces : {std::vector<Index>{}, {100}, {1}, {3, 16, 0, 41, 2}}) {
      const Outcome outcome = problem.run(threaded, form(), pieces);
      EXPECT_TRUE(same_bits(outcome.output, whole.output));
      EXPECT_TRUE(same_bits(outcome.matrix, whole.matrix));
    }
  }
}

TEST_P(ChunkwiseBits, AreTheSameInABatchThatOutgrowsTheCache) {
  constexpr Index kStreams = 12;
  const Problem problem(Spec::xpos_retention({.heads = 3, .key_dim = 128, .value_dim = 144}), 40);
  const Outcome solo = problem.run(context, form());
  std::vector<State> states(kStreams, problem.start());
  std::vector<Floats> outputs(kStreams, problem.blank_output());
  std::vector<RetentionItem> batch(kStreams);
  for (Index round = 0; round < 2 * problem.tokens; ++round) {
    for (Index i = 0; i < kStreams; ++i) {
      const auto done = static_cast<Index>(states[i].position());
      const Index count = (round + i) % 2 == 0 ? std::min(1 + i * i / 4, problem.tokens - done) : 0;
      batch[i] = problem.item(states[i], outputs[i], done, count);
    }
    problem.op.run(context, batch);
  }
  for (Index i = 0; i < kStreams; ++i) {
    EXPECT_TRUE(same_bits(outputs[i], solo.output)) << i;
    EXPECT_TRUE(same_bits(states[i].matrix(), solo.matrix)) << i;
  }
}

TEST_P(ChunkwiseBits, AreTheSameWhenThreadsShareTheOperator) {
  const Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 16, .value_dim = 16}), 200);
  std::vector<Outcome> outcomes(4);
  std::vector<std::thread> threads;
  threads.reserve(outcomes.size());
  for (Outcome& outcome : outcomes) {
    threads.emplace_back([&] {
      Context own = make_context();
      outcome = problem.run(own, form(), {9});
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Outcome& outcome : outcomes) {
    EXPECT_TRUE(same_bits(outcome.output, problem.run(context, form()).output));
  }
}

TEST_P(ChunkwiseBits, TheGridsOffsetIsNoPartOfTheState) {
  Problem problem(Spec::xpos_retention({.heads = 1, .key_dim = 8, .value_dim = 8}), 60);
  const reference::Result truth = problem.truth();
  for (Index offset = -20; offset < 20; ++offset) {
    State state = problem.start();
    Floats output = problem.blank_output();
    problem.op = Retention(problem.op.spec(), {.chunk_offset = offset});
    problem.feed(context, state, output, form(), 0, 29);
    problem.op = Retention(problem.op.spec(), {.chunk_offset = 3 * offset + 1});
    problem.feed(context, state, output, form(), 29, 31);
    ASSERT_TRUE(is_close({output, state.matrix()}, truth)) << offset;
  }
}

}  // namespace
}  // namespace retain::test
