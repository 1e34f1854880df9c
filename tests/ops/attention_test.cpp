#include <cmath>

#include "ops/workers.hpp"
#include "support/attention_problem.hpp"

namespace retain::test {
namespace {

using Attending = PathTest;
RETAIN_ON_EVERY_PATH(Attending);

const Shape kSmall = {.heads = 2, .key_dim = 8, .value_dim = 4};
const std::vector<AttentionOptions> kMasks = {{},
                                              {Mask::window, 1},
                                              {Mask::window, 64},
                                              {Mask::window, 150},
                                              {Mask::blockwise, 1},
                                              {Mask::blockwise, 24},
                                              {Mask::blockwise, 128},
                                              {Mask::window, 1, {}, 1},
                                              {Mask::window, 20, {}, 4},
                                              {Mask::window, 65, {}, 64},
                                              {Mask::window, 150, {}, 4},
                                              {Mask::window, 9, {}, 140}};

double error_of(Context& context, const AttentionProblem& problem) {
  return relative_error(problem.attend(context), problem.true_attention());
}

std::span<const float> rows(const Floats& output, Index first, Index last) {
  return std::span(output).subspan(first * kSmall.value_dim, (last - first) * kSmall.value_dim);
}

TEST_P(Attending, MatchesTheReferenceWithEveryMaskAndEncoding) {
  const Shape unturned = {.heads = 3, .key_dim = 8, .value_dim = 4, .rotary_dim = 0};
  for (AttentionOptions options : kMasks) {
    for (const Spec& spec : {Spec::xpos(kSmall), Spec::rope(kSmall), Spec::rope(unturned)}) {
      if (spec.shape == unturned) options.alibi_slopes = alibi_slopes(3);
      AttentionProblem problem(spec, options, 400);
      problem.position = 37;
      EXPECT_LE(error_of(context, problem), kTolerance) << options.block;
    }
  }
}

TEST_P(Attending, TakesAnyShapeLayoutAndGrouping) {
  for (const Shape& shape : std::vector<Shape>{
           {1, 2, 1}, {2, 6, 10}, {4, 34, 17, 2, 12}, {3, 64, 428, 1}, {1, 128, 128}}) {
    for (const PairLayout layout : {PairLayout::interleaved, PairLayout::half}) {
      Spec spec = Spec::xpos_retention(shape, 64);
      spec.layout = layout;
      EXPECT_LE(error_of(context, AttentionProblem(spec, {}, 150)), kTolerance) << shape.key_dim;
    }
  }
}

TEST_P(Attending, HeadsShareCachedKeysOnlyIfTheyShareAngles) {
  const Shape shape = {.heads = 4, .key_dim = 8, .value_dim = 8, .kv_heads = 2};
  Spec spec = Spec::xpos(shape);
  const AttentionProblem shared(spec, {}, 100);
  spec.theta.back() = Angle::from_radians(2);
  const AttentionProblem apart(spec, {}, 100);
  EXPECT_EQ(apart.empty_cache().bytes(), 2 * shared.empty_cache().bytes());
  EXPECT_LE(error_of(context, apart), kTolerance);
}

TEST_P(Attending, NoDecayIsTooSteepAndNoScoreTooLarge) {
  Spec mixed = Spec::rope(kSmall);
  mixed.log_decay = {0, -INFINITY, -1e-300, -1e300, -50, -0.9, -3, -1e-3};
  for (const Spec& spec : {Spec::xpos(kSmall, 1), mixed}) {
    EXPECT_LE(error_of(context, AttentionProblem(spec, {}, 1000)), kTolerance);
    EXPECT_LE(error_of(context, AttentionProblem(spec, kMasks[10], 400)), kTolerance);
  }
  // e^score overflows many times over, and each query takes the value of its best key.
  Spec sharp = Spec::xpos(kSmall);
  sharp.scale = 1e12;
  EXPECT_LE(error_of(context, AttentionProblem(sharp, {}, 200)), kTolerance);
}

TEST_P(Attending, OnlyOffsetsMatter) {
  for (const AttentionOptions& options : {kMasks[0], kMasks[3], kMasks[5], kMasks[8]}) {
    AttentionProblem problem(Spec::xpos(kSmall), options, 200);
    const std::vector<double> truth = problem.true_attention();
    for (const std::uint64_t start : {4533ULL, 36261ULL, 1ULL << 24, 1ULL << 31, 1ULL << 62}) {
      problem.position = start - start % 24;
      EXPECT_LE(relative_error(problem.attend(context), truth), kTolerance) << start;
    }
  }
}

TEST_P(Attending, GivesTheSameBitsHoweverItIsCutOrScheduled) {
  Context threaded = make_context(5);
  for (AttentionOptions options : kMasks) {
    options.alibi_slopes = {0.1, 0.01};
    AttentionProblem problem(Spec::xpos({2, 24, 20, 1}, 32), options, 330);
    problem.position = 1000;
    const Floats whole = problem.attend(context);
    for (const std::vector<Index>& pieces : {std::vector<Index>{1}, {100}, {0, 7, 64, 2, 129}}) {
      EXPECT_TRUE(same_bits(problem.attend(context, pieces), whole)) << options.block;
    }
    EXPECT_TRUE(same_bits(problem.attend(threaded), whole)) << options.block;
  }
}

TEST_P(Attending, EachStreamOfABatchGetsItsOwnBits) {
  Context threaded = make_context(3);
  for (const AttentionOptions& options : {kMasks[0], kMasks[5], kMasks[8]}) {
    std::vector<AttentionProblem> problems;
    std::vector<Cache> caches;
    std::vector<Floats> outputs;
    for (const Index tokens : {0, 7, 25, 253}) {
      AttentionProblem& problem =
          problems.emplace_back(Spec::xpos(kSmall), options, tokens, tokens);
      problem.position = 9 * tokens;
      caches.push_back(problem.empty_cache());
      outputs.push_back(problem.blank_output());
    }
    std::vector<AttentionItem> batch;
    for (std::size_t i = 0; i < problems.size(); ++i) {
      batch.push_back(problems[i].part(caches[i], outputs[i], 0, problems[i].tokens));
    }
    problems[0].attention.run(threaded, batch);
    for (std::size_t i = 0; i < problems.size(); ++i) {
      EXPECT_TRUE(same_bits(outputs[i], problems[i].attend(context)));
      EXPECT_EQ(caches[i].position(), 10 * problems[i].tokens);
    }
  }
}

TEST_P(Attending, ANanReachesJustTheQueriesThatSeeIt) {
  constexpr Index kToken = 70;
  for (const auto& [options, end] : {std::pair<AttentionOptions, Index>{{}, 200},
                                     {{Mask::window, 30}, 100},
                                     {{Mask::window, 30, {}, kToken}, 100},
                                     {{Mask::window, 30, {}, kToken + 1}, 200},
                                     {{Mask::blockwise, 24}, 96}}) {
    for (const bool in_key : {false, true}) {
      AttentionProblem problem(Spec::xpos({1, 8, 4}), options, 200);
      const Floats clean = problem.attend(context);
      std::fill_n(in_key ? &problem.k[kToken * 8] : &problem.v[kToken * 4], 4, NAN);
      const Floats output = problem.attend(context);
      EXPECT_TRUE(same_bits(rows(output, 0, kToken), rows(clean, 0, kToken)));
      EXPECT_TRUE(same_bits(rows(output, end, 200), rows(clean, end, 200)));
      for (const float value : rows(output, kToken, end)) ASSERT_TRUE(std::isnan(value));
    }
  }
}

TEST_P(Attending, NothingIsReadFromScratch) {
  const AttentionProblem problem(Spec::xpos({2, 6, 10}), {Mask::window, 70, {}, 3}, 150);
  const Floats clean = problem.attend(context, {3});
  std::ranges::fill(detail::Workers::of(context).scratch(0), NAN);
  EXPECT_TRUE(same_bits(problem.attend(context, {3}), clean));
}

TEST_P(Attending, AWindowRunsOnInAFixedSize) {
  const AttentionProblem problem(Spec::xpos(kSmall), {Mask::window, 20}, 5000);
  Cache cache(problem.attention);
  const std::size_t bytes = cache.bytes();
  Floats output = problem.blank_output();
  problem.attend(context, cache, output, 0, problem.tokens);
  EXPECT_LE(relative_error(output, problem.true_attention()), kTolerance);
  EXPECT_EQ(cache.bytes(), bytes);
  EXPECT_LT(bytes, 30'000);
}

TEST_P(Attending, KeptTokensChangeNoBitUntilATokenDrops) {
  for (const auto& [keep, window] : {std::pair{4, 60}, {4, 61}, {70, 3}, {1, 130}}) {
    const Spec spec = Spec::xpos({1, 8, 4}, 32);
    const Floats causal = AttentionProblem(spec, {.alibi_slopes = {0.01}}, 200).attend(context);
    const Floats kept =
        AttentionProblem(spec, {Mask::window, window, {0.01}, keep}, 200).attend(context);
    const Index end = keep + window;
    EXPECT_TRUE(same_bits(rows(kept, 0, end), rows(causal, 0, end))) << window;
    EXPECT_FALSE(same_bits(rows(kept, end, end + 1), rows(causal, end, end + 1))) << window;
  }
}

/// This owes nothing to how the reference places kept tokens.
TEST_P(Attending, KeptTokensStandRightBeforeTheWindowHoweverLongTheStream) {
  constexpr Index kTokens = 3000;
  const Spec spec = Spec::xpos_retention({1, 8, 4}, 32);
  for (const auto& [keep, window] : {std::pair{4, 20}, {70, 66}}) {
    const AttentionProblem whole(spec, {Mask::window, window, {0.02}, keep}, kTokens);
    const Index seen = keep + window;
    AttentionProblem closed_up(spec, {.alibi_slopes = {0.02}}, seen);
    for (const auto input : {&Problem::q, &Problem::k, &Problem::v}) {
      Floats& values = closed_up.*input = whole.*input;
      const Index width = std::ssize(values) / kTokens;
      values.erase(values.begin() + keep * width, values.end() - window * width);
    }
    const std::vector<double> truth = closed_up.true_attention();
    const Floats output = whole.attend(context);
    EXPECT_LE(relative_error(rows(output, kTokens - 1, kTokens), std::span(truth).last(4)),
              kTolerance);
  }
}

TEST_P(Attending, UndoIsExactUpToItsBound) {
  for (const AttentionOptions& options : kMasks) {
    const AttentionProblem problem(Spec::xpos(kSmall), options, 700);
    AttentionProblem detour = problem;
    for (Floats* input : {&detour.k, &detour.v}) std::ranges::fill(*input, NAN);
    const Floats whole = problem.attend(context);
    for (const Index count : {0, 1, 8, 65, 200}) {
      Cache cache = problem.empty_cache(count);
      Floats output = problem.blank_output();
      problem.attend(context, cache, output, 0, 450);
      detour.attend(context, cache, output, 450, count);
      cache.undo(count / 2);
      cache.undo(count - count / 2);
      EXPECT_EQ(cache.undoable(), options.mask == Mask::causal ? 450 : 0);
      EXPECT_TRUE(refuses([&] { cache.undo(cache.undoable() + 1); }, "cannot undo"));
      problem.attend(context, cache, output, 450, 250);
      EXPECT_TRUE(same_bits(output, whole)) << options.block << " " << count;
    }
  }
}

TEST_P(Attending, ACacheForksGrowsAndResets) {
  const AttentionProblem problem(Spec::xpos(kSmall), {}, 300);
  const Floats whole = problem.attend(context);
  Floats output = problem.blank_output();
  Cache cache(problem.attention, {.capacity = 100});
  problem.attend(context, cache, output, 0, 100);
  EXPECT_TRUE(refuses([&] { problem.attend(context, cache, output, 100, 1); }, "no room"));
  Cache fork = cache;
  fork.reserve(300);
  problem.attend(context, fork, output, 100, 200);
  EXPECT_TRUE(same_bits(output, whole));
  EXPECT_EQ(cache.position(), 100);

  fork.reset();
  output = problem.blank_output();
  problem.attend(context, fork, output, 0, 300);
  EXPECT_TRUE(same_bits(output, whole));
}

TEST_P(Attending, TakesSixteenBitStridedViews) {
  AttentionProblem problem(Spec::xpos({2, 8, 8}), {}, 90);
  const Extents extents = {2, 90, 8};
  std::vector<std::vector<BFloat16>> inputs;
  for (Floats* input : {&problem.q, &problem.k, &problem.v}) {
    std::vector<BFloat16>& narrow = inputs.emplace_back(input->size());
    for (Index i = 0; i < std::ssize(*input); ++i) {
      const BFloat16 value((*input)[i]);
      narrow[(i / 8 % 90 * 2 + i / 720) * 8 + i % 8] = value;
      (*input)[i] = static_cast<float>(value);
    }
  }
  const auto view = [&](int i) {
    return View(inputs[i].data(), extents, Strides::tokens_first(extents));
  };
  Cache cache = problem.empty_cache();
  Floats output = problem.blank_output();
  problem.attention.run(context, cache, view(0), view(1), view(2), {output.data(), extents});
  EXPECT_TRUE(same_bits(output, problem.attend(context)));
}

TEST(Attention, HasBloomsSlopes) {
  EXPECT_THAT(alibi_slopes(6),
              testing::ElementsAre(0x1p-2, 0x1p-4, 0x1p-6, 0x1p-8, 0x1p-1, 0x1p-3));
  EXPECT_THAT(alibi_slopes(1), testing::ElementsAre(0x1p-8));
}

TEST(Attention, RefusesBadArgumentsByName) {
  const auto make = [](const AttentionOptions& options) {
    return [=] { Attention(Spec::xpos(kSmall), options); };
  };
  EXPECT_TRUE(refuses(make({Mask::window, 0}), "size of the window"));
  EXPECT_TRUE(refuses(make({Mask::blockwise, -1}), "size of the blocks"));
  EXPECT_TRUE(refuses(make({Mask::causal, 8}), "causal mask has no block"));
  EXPECT_TRUE(refuses(make({.keep = 4}), "only a window has kept tokens"));
  EXPECT_TRUE(refuses(make({Mask::blockwise, 8, {}, 4}), "only a window has kept tokens"));
  EXPECT_TRUE(refuses(make({Mask::window, 8, {}, -1}), "keep must be from 0"));
  EXPECT_TRUE(refuses(make({.alibi_slopes = {1}}), "alibi_slopes has 1"));
  EXPECT_TRUE(refuses(make({.alibi_slopes = {1, NAN}}), "finite"));

  const AttentionProblem problem(Spec::xpos(kSmall), {}, 4);
  const AttentionProblem other(Spec::xpos(kSmall), {Mask::window, 2}, 4);
  Context context;
  Floats output = problem.blank_output();
  Cache cache = problem.empty_cache();
  EXPECT_TRUE(refuses([&] { Cache(problem.attention, {.undo = -1}); }, "undo"));
  EXPECT_TRUE(refuses([&] { other.attend(context, cache, output, 0, 4); }, "another spec"));
  std::vector<AttentionItem> batch(2, problem.part(cache, output, 0, 2));
  EXPECT_TRUE(refuses([&] { problem.attention.run(context, batch); }, "same cache twice"));
  batch[1].cache = nullptr;
  EXPECT_TRUE(refuses([&] { problem.attention.run(context, batch); }, "null"));
  EXPECT_EQ(cache.position(), 0);
}

}  // namespace
}  // namespace retain::test
