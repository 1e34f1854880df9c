// Caches in 16 bits, and heads and threads that share a long cache of either kind.
#include <cmath>
#include <complex>

#include "ops/attention/cache.hpp"
#include "ops/workers.hpp"
#include "support/attention_problem.hpp"

namespace retain::test {
namespace {

using Caches = PathTest;
RETAIN_ON_EVERY_PATH(Caches);

const Shape kGrouped = {.heads = 3, .key_dim = 8, .value_dim = 4, .kv_heads = 1};

AttentionProblem narrow_problem(const Spec& spec, const AttentionOptions& options, Index tokens) {
  AttentionProblem problem(spec, options, tokens);
  problem.is_narrow = true;
  problem.position = 37;
  return problem;
}

detail::CacheContent content_after(Context& context, const AttentionProblem& problem) {
  Cache cache = problem.empty_cache();
  Floats output = problem.blank_output();
  problem.attend(context, cache, output, 0, problem.tokens);
  return detail::export_cache(cache);
}

/// With the keys and values that its cache holds. Its pairs must be interleaved, and turn alike in
/// all heads.
AttentionProblem as_rounded(Context& context, const AttentionProblem& problem) {
  const Spec& spec = problem.attention.spec();
  AttentionProblem rounded = problem;
  rounded.attention = Attention(spec);
  const detail::CacheContent content = content_after(context, rounded);
  rounded.attention = problem.attention;
  rounded.v = content.values;
  const Index pairs = spec.shape.key_dim / 2;
  for (Index i = 0; i < std::ssize(content.keys) / 2; ++i) {
    const std::uint64_t position = problem.position + i / pairs % problem.tokens;
    const std::complex<double> key =
        std::complex<double>(content.keys[2 * i], content.keys[2 * i + 1]) *
        std::polar(1.0, -Angle{spec.theta[i % pairs].units * position}.radians());
    rounded.k[2 * i] = static_cast<float>(key.real());
    rounded.k[2 * i + 1] = static_cast<float>(key.imag());
  }
  return rounded;
}

void expect_reference(Context& context, const AttentionProblem& problem) {
  const Floats output = problem.attend(context);
  EXPECT_LE(relative_error(output, as_rounded(context, problem).true_attention()), kTolerance);
  EXPECT_TRUE(same_bits(problem.attend(context, {1, 2, 3, 9}), output));
}

TEST_P(Caches, InSixteenBitsMatchTheReferenceOnWhatTheyHold) {
  for (const AttentionOptions& options : std::vector<AttentionOptions>{
           {}, {Mask::window, 70}, {Mask::blockwise, 24}, {Mask::window, 20, {.1, .01, 0}, 4}}) {
    SCOPED_TRACE(options.block);
    expect_reference(context, narrow_problem(Spec::rope(kGrouped), options, 300));
    expect_reference(context, narrow_problem(Spec::xpos(kGrouped, 8), options, 300));
  }
  for (const Shape& shape :
       std::vector<Shape>{{1, 2, 1}, {4, 34, 17, 2, 12}, {2, 64, 240, 1}, {12, 6, 10, 1}}) {
    SCOPED_TRACE(shape.key_dim);
    expect_reference(context, narrow_problem(Spec::rope(shape), {}, 90));
  }
}

TEST_P(Caches, InSixteenBitsKeepFourteenOfThemAtAnySize) {
  AttentionProblem problem = narrow_problem(Spec::xpos({1, 8, 8}), {}, 240);
  for (Index i = 0; i < std::ssize(problem.k); ++i) {
    const auto exponent = static_cast<int>(i / 8 - 116);
    problem.k[i] = std::ldexp(problem.k[i], std::max(exponent, -100));
    problem.v[i] = std::ldexp(problem.v[i], std::max(exponent, -100));
  }
  problem.v[1000] = std::numeric_limits<float>::max();
  const detail::CacheContent narrow = content_after(context, problem);
  problem.is_narrow = false;
  const detail::CacheContent exact = content_after(context, problem);
  for (const auto part : {&detail::CacheContent::keys, &detail::CacheContent::values}) {
    EXPECT_FALSE(same_bits(narrow.*part, exact.*part));
    for (Index first = 0; first < std::ssize(exact.*part); first += 8) {
      const std::vector<double> row(&(exact.*part)[first], &(exact.*part)[first] + 8);
      ASSERT_LE(peak_error(std::span(narrow.*part).subspan(first, 8), row), 0x1p-14) << first;
    }
  }

  // Far outside float16's range, at both ends.
  for (const float factor : {1e-20F, 1e20F}) {
    AttentionProblem scaled = narrow_problem(Spec::xpos(kGrouped), {}, 100);
    for (float& x : scaled.q) x /= factor;
    for (float& x : scaled.k) x *= factor;
    for (float& x : scaled.v) x *= factor;
    expect_reference(context, scaled);
  }
}

TEST_P(Caches, InSixteenBitsLetANanReachJustTheQueriesThatSeeIt) {
  for (const auto input : {&Problem::k, &Problem::v}) {
    for (const float poison : {NAN, INFINITY}) {
      AttentionProblem problem = narrow_problem(Spec::rope({1, 4, 4}), {Mask::window, 30}, 200);
      Floats expected = problem.attend(context);
      (problem.*input)[70 * 4 + 1] = poison;
      const Floats output = problem.attend(context);
      for (Index i = Index{70} * 4; i < Index{100} * 4; ++i) {
        ASSERT_TRUE(std::isnan(output[i]));
        expected[i] = output[i];
      }
      EXPECT_TRUE(same_bits(output, expected));
    }
  }
}

/// A cache with the first `count` tokens, which cost no attention.
Cache cache_after(Context& context, const AttentionProblem& problem, Index count) {
  Cache cache = problem.empty_cache();
  Floats unused = problem.blank_output();
  const AttentionItem item = problem.part(cache, unused, 0, count);
  detail::append_keys(context, {&item, 1});
  return cache;
}

/// The tokens go round the strands more than once.
TEST_P(Caches, GiveTheSameBitsWhenThreadsShareTheirKeys) {
  constexpr Index kBefore = 1200;
  constexpr Index kTokens = kBefore + 96;
  const Shape wide = {.heads = 3, .key_dim = 32, .value_dim = 16, .kv_heads = 1};
  for (const auto& [spec, options] : {std::pair{Spec::rope(wide), AttentionOptions{}},
                                      {Spec::xpos(wide), {Mask::window, 1100, {.1, .01, 0}, 4}},
                                      {Spec::rope(wide), {Mask::blockwise, 600}}}) {
    for (const bool is_narrow : {false, true}) {
      AttentionProblem problem = narrow_problem(spec, options, kTokens);
      problem.is_narrow = is_narrow;
      const Cache before = cache_after(context, problem, kBefore);
      Cache cache = before;
      Floats whole = problem.blank_output();
      problem.attend(context, cache, whole, kBefore, kTokens - kBefore);
      for (const int threads : {2, 3}) {
        Context threaded = make_context(threads);
        problem.attention.reserve(threaded);
        std::ranges::fill(detail::Workers::of(threaded).scratch(0), NAN);
        cache = before;
        Floats output = problem.blank_output();
        Index first = kBefore;
        for (const Index count : {1, 31, 5, 9, 2, 47, 1}) {
          problem.attend(threaded, cache, output, first, count);
          first += count;
        }
        EXPECT_TRUE(same_bits(output, whole))
            << options.block << " " << is_narrow << " " << threads;
      }
    }
  }
  const AttentionProblem problem(Spec::rope({2, 4, 2, 1}), {}, 1100);
  EXPECT_LE(relative_error(problem.attend(context), problem.true_attention()), kTolerance);
}

TEST_P(Caches, OfUnlikeLengthsShareThreadsInOneBatch) {
  Context threaded = make_context(2);
  const AttentionProblem problem = narrow_problem(Spec::rope({3, 32, 16, 1}), {}, 1200);
  const std::vector<std::pair<Index, Index>> calls = {{1150, 9}, {3, 1}, {700, 0}};
  std::vector<Cache> caches;
  caches.reserve(calls.size());
  std::vector<Floats> outputs(calls.size(), problem.blank_output());
  std::vector<AttentionItem> batch;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    caches.push_back(cache_after(context, problem, calls[i].first));
    batch.push_back(problem.part(caches[i], outputs[i], calls[i].first, calls[i].second));
  }
  problem.attention.run(threaded, batch);
  for (std::size_t i = 0; i < calls.size(); ++i) {
    Cache alone = cache_after(context, problem, calls[i].first);
    Floats expected = problem.blank_output();
    problem.attend(context, alone, expected, calls[i].first, calls[i].second);
    EXPECT_TRUE(same_bits(outputs[i], expected)) << i;
  }
}

/// A window's cache is numbered afresh when it is read in, and its strands must not move with that.
TEST_P(Caches, InSixteenBitsGoOnAfterGrowthUndoACopyAndAnImport) {
  for (const AttentionOptions& options :
       std::vector<AttentionOptions>{{}, {Mask::window, 300}, {Mask::window, 300, {}, 4}}) {
    const AttentionProblem problem = narrow_problem(Spec::rope({4, 6, 19, 2}), options, 900);
    AttentionProblem detour = problem;
    for (Floats* input : {&detour.k, &detour.v}) std::ranges::fill(*input, NAN);
    Floats output = problem.blank_output();
    Cache cache = problem.empty_cache(8, 0);
    for (Index first = 0; first < problem.tokens; first += 100) {
      cache.reserve(first + 100);
      detour.attend(context, cache, output, first, 8);
      cache.undo(8);
      Cache fork = cache;
      if (first % 300 == 0) detail::import_cache(fork, detail::export_cache(cache));
      problem.attend(context, fork, output, first, 100);
      cache = fork;
    }
    EXPECT_TRUE(same_bits(output, problem.attend(context))) << options.block;
  }
}

}  // namespace
}  // namespace retain::test
