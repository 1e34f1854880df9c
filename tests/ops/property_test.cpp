// Random shapes, tables, gates and splits. The seed is fixed unless RC_PARAMS says otherwise.
#include <rapidcheck.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "support/problem.hpp"

namespace retain::test {
namespace {

using Properties = PathTest;
RETAIN_ON_EVERY_PATH(Properties);

template <class Property>
bool holds(const Property& property) {
  setenv("RC_PARAMS", "seed=20231 max_success=200", 0);
  return rc::check(property);
}

/// From `least` to `most`, both included.
Index any(Index least, Index most) { return *rc::gen::inRange(least, most + 1); }
std::uint64_t any_bits() {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint64_t>());
}

Problem any_problem() {
  const Index kv_heads = any(1, 3);
  const Index pairs = any(1, 40);
  Spec spec = {.shape = {kv_heads * any(1, 3), 2 * pairs, any(1, 150), kv_heads,
                         2 * (pairs - any(0, pairs))},
               .layout = *rc::gen::element(PairLayout::interleaved, PairLayout::half),
               .scale = *rc::gen::element(1.0, 0.1, -3.0)};
  spec.gate = *rc::gen::element(Gate::none, Gate::head, Gate::channel);
  spec.delta_rule = *rc::gen::arbitrary<bool>();
  if (*rc::gen::arbitrary<bool>()) std::swap(spec.shape.kv_heads, spec.shape.qk_heads);
  // Each entry has its own angle, and its own decay from none to total.
  std::mt19937_64 tables(any_bits());
  for (Index i = 0; i < spec.shape.heads * pairs; ++i) {
    const auto steepness = static_cast<int>(tables() % 34);
    spec.theta.push_back({tables()});
    spec.log_decay.push_back(steepness == 0   ? 0
                             : steepness == 1 ? -INFINITY
                                              : -std::ldexp(1.0, steepness - 27));
  }
  if (*rc::gen::arbitrary<bool>()) {  // Heads then share their scores, if they share q and k.
    for (Index i = pairs; i < spec.shape.heads * pairs; ++i) {
      spec.theta[i] = spec.theta[i % pairs];
      spec.log_decay[i] = spec.log_decay[i % pairs];
    }
  }
  Problem problem(spec, any(8, 200), any_bits());
  problem.position = any_bits();
  if (*rc::gen::arbitrary<bool>()) problem.randomize_initial_matrix();
  return problem;
}

TEST_P(Properties, AnyMixOfFormsMatchesTheReference) {
  EXPECT_TRUE(holds([this] {
    const Problem problem = any_problem();
    State state = problem.start();
    Floats output = problem.blank_output();
    for (Index first = 0; first < problem.tokens;) {
      const Index count = *rc::gen::resize(rc::kNominalSize,
                                           rc::gen::inRange<Index>(1, problem.tokens - first + 1));
      problem.feed(context, state, output,
                   *rc::gen::element(Form::chunkwise, Form::parallel, Form::recurrent), first,
                   count);
      first += count;
    }
    const testing::AssertionResult result = is_close({output, state.matrix()}, problem.truth());
    if (!result) RC_FAIL(result.message());
  }));
}

TEST_P(Properties, ChunkwiseGivesTheSameBitsForAnySplitAndThreads) {
  Context threaded = make_context(3);
  EXPECT_TRUE(holds([&] {
    const Problem problem = any_problem();
    const Outcome whole = problem.run(context, Form::chunkwise);
    const Outcome cut = problem.run(threaded, Form::chunkwise, {any(1, 40), any(0, 3), any(0, 20)});
    RC_ASSERT(static_cast<bool>(same_bits(cut.output, whole.output)));
    RC_ASSERT(static_cast<bool>(same_bits(cut.matrix, whole.matrix)));
  }));
}

}  // namespace
}  // namespace retain::test
