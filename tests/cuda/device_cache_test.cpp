// Attention as a model runs it.
#include "backend/cuda/attention/device_cache.hpp"

#include <cmath>

#include "cuda/device.hpp"

namespace retain::test {
namespace {

using cuda::detail::DeviceCache;
using cuda::detail::ResidentAttention;
using detail::Reach;

/// A problem on its way through a cache on the device.
struct Walker {
  explicit Walker(const AttentionProblem& given, Index undo = 0)
      : Walker(given, std::make_shared<const ResidentAttention>(given.attention), undo) {}
  /// `resident` may have another mask than the problem.
  Walker(const AttentionProblem& given, std::shared_ptr<const ResidentAttention> resident,
         Index undo)
      : problem(&given),
        op(std::move(resident)),
        cache(op, Reach::of(given.attention.options()), undo, given.is_narrow),
        output(given.blank_output()) {
    cache.import_content({.position = given.position});
  }

  Index taken() const { return static_cast<Index>(cache.position() - problem->position); }
  /// Leaves the tokens before `first` to the CPU.
  void start_at(Index first) {
    Context cpu;
    Cache other = problem->empty_cache();
    problem->attend(cpu, other, output, 0, first);
    cache.import_content(detail::export_cache(other));
  }

  const AttentionProblem* problem;
  std::shared_ptr<const ResidentAttention> op;
  DeviceCache cache;
  Floats output;
};

struct Stride {
  Walker* walker;
  Index tokens;
};

class CudaDeviceCache : public DeviceTest {
 protected:
  /// In one pass.
  void advance(const std::vector<Stride>& strides) {
    std::vector<cuda::detail::Share<DeviceCache>> shares;
    Index count = 0;
    for (const auto& [walker, tokens] : strides) {
      walker->cache.reserve(walker->taken() + tokens);
      shares.push_back({&walker->cache, std::exchange(count, count + tokens), tokens});
    }
    const Shape& shape = strides[0].walker->problem->shape();
    const auto input = [&](Floats Problem::*array, Index heads, Index channels) {
      Floats rows;
      for_each_row(strides, heads, [&](const Walker& walker, Index row) {
        const float* numbers = &(walker.problem->*array)[row * channels];
        rows.insert(rows.end(), numbers, numbers + channels);
      });
      return detail::Activations{const_cast<float*>(step_->table(rows)), count, heads * channels};
    };
    if (!step_) step_.emplace();
    Floats out(count * shape.heads * shape.value_dim);
    record(*step_, *strides[0].walker->op, shares,
           {input(&Problem::q, shape.heads, shape.key_dim),
            input(&Problem::k, *shape.kv_heads, shape.key_dim),
            input(&Problem::v, *shape.kv_heads, shape.value_dim),
            {step_->result(std::span(out)), count, shape.heads * shape.value_dim}});
    step_->run();
    const float* next = out.data();
    for_each_row(strides, shape.heads, [&](Walker& walker, Index row) {
      std::copy_n(next, shape.value_dim, &walker.output[row * shape.value_dim]);
      next += shape.value_dim;
    });
    for (const auto& [walker, tokens] : strides) walker->cache.advance(tokens);
  }

  /// The rest of its tokens, in passes whose lengths go round `pieces`.
  Floats finish(Walker walker, const std::vector<Index>& pieces = {cuda::detail::kSpareRows}) {
    for (std::size_t i = 0; walker.taken() < walker.problem->tokens; ++i) {
      const Index left = walker.problem->tokens - walker.taken();
      advance({{&walker, std::min(left, pieces[i % pieces.size()])}});
    }
    return walker.output;
  }

  /// Holds it to the reference, and to its own bits when it is cut otherwise.
  void expect_right(const AttentionProblem& problem, const std::vector<Index>& pieces) {
    const Floats whole = finish(Walker(problem));
    EXPECT_LE(relative_error(whole, problem.true_attention()), kTolerance);
    EXPECT_TRUE(same_bits(finish(Walker(problem), pieces), whole));
  }

  const Shape small = {.heads = 1, .key_dim = 8, .value_dim = 8};

 private:
  /// Calls visit(walker, its row among [heads, tokens]), in the order of the pass.
  template <class Visit>
  static void for_each_row(const std::vector<Stride>& strides, Index heads, const Visit& visit) {
    for (const auto& [walker, tokens] : strides) {
      for (Index i = 0; i < tokens * heads; ++i) {
        visit(*walker, i % heads * walker->problem->tokens + walker->taken() + i / heads);
      }
    }
  }

  std::optional<cuda::detail::Recording> step_;
};

TEST_F(CudaDeviceCache, TakesEveryMaskWithTheSameBitsHoweverItIsCut) {
  for (const AttentionOptions& options : {AttentionOptions{},
                                          {Mask::window, 1},
                                          {Mask::window, 20, {0.1}, 3},
                                          {Mask::window, 5, {}, 140},
                                          {Mask::blockwise, 7}}) {
    SCOPED_TRACE(options.block);
    AttentionProblem problem(Spec::xpos(small, 16), options, options.block > 0 ? 345 : 70);
    problem.position = ~0UL - 45;
    expect_right(problem, {1, 21, 1, 2, 150});
  }
}

TEST_F(CudaDeviceCache, TakesBothLayoutsPartialRotationAndHeadsThatShareKeysOrCannot) {
  for (const PairLayout layout : {PairLayout::interleaved, PairLayout::half}) {
    Spec spec = Spec::xpos_retention(
        {.heads = 6, .key_dim = 10, .value_dim = 3, .kv_heads = 2, .rotary_dim = 6}, 8);
    spec.layout = layout;
    if (layout == PairLayout::half) spec.theta[5].units *= 3;
    expect_right({spec, {Mask::window, 4, alibi_slopes(6), 2}, 13}, {1, 11});
  }
}

TEST_F(CudaDeviceCache, TakesHeadsOfMoreThanOneBandAndSlice) {
  expect_right({Spec::rope({1, 264, 136}), {}, 35}, {33, 1});
  expect_right({Spec::xpos({1, 134, 8}, 4), {}, 10}, {9, 1});
}

TEST_F(CudaDeviceCache, AStreamHasItsOwnMaskAndItsOwnBitsInAnyBatch) {
  const Spec spec = Spec::rope({.heads = 2, .key_dim = 8, .value_dim = 8, .kv_heads = 1});
  const auto op = std::make_shared<const ResidentAttention>(Attention(spec));
  // The first has two tiles in some strands.
  const std::vector<AttentionProblem> problems = {{spec, {}, 1101, 1},
                                                  {spec, {Mask::window, 40, {}, 4}, 301, 2},
                                                  {spec, {Mask::blockwise, 9}, 39, 3}};
  std::vector<Walker> alone;
  for (const Index first : {1100, 300, 30}) {
    alone.emplace_back(problems[alone.size()], op, 0).start_at(first);
  }
  // Under the emulator, so many are no longer spread.
  std::vector<Walker> crowd = alone;
  crowd.resize(17, alone[1]);
  std::vector<Stride> strides;
  for (Walker& walker : crowd)
    strides.push_back({&walker, walker.problem->tokens - walker.taken()});
  advance(strides);
  for (std::size_t i = 0; i < alone.size(); ++i) {
    EXPECT_TRUE(same_bits(crowd[i].output, finish(alone[i]))) << i;
    const std::vector<double> truth = problems[i].true_attention();
    EXPECT_LE(relative_error(std::span(crowd[i].output).last(8), std::span(truth).last(8)),
              kTolerance);
  }
}

TEST_F(CudaDeviceCache, AHiddenKeyCannotReachAnOutputEvenAsNaN) {
  for (const bool is_narrow : {false, true}) {
    AttentionProblem problem(Spec::xpos(small), {Mask::window, 5, {}, 2}, 24);
    problem.is_narrow = is_narrow;
    const Floats before = finish(Walker(problem));
    problem.k[80] = problem.v[80] = NAN;  // Of token 10.
    const Floats after = finish(Walker(problem));
    for (std::size_t i = 0; i < after.size(); ++i) {
      EXPECT_TRUE(i / 8 >= 10 && i / 8 < 15 ? std::isnan(after[i]) : after[i] == before[i]) << i;
    }
  }
}

TEST_F(CudaDeviceCache, HoldsTheCpusCodes) {
  AttentionProblem problem(
      Spec::rope({.heads = 2, .key_dim = 12, .value_dim = 70, .rotary_dim = 0}),
      {Mask::window, 9, {}, 2}, 20);
  problem.is_narrow = true;
  problem.v[0] = 0x1.FFFFFEp3F;  // Which would round past the largest code.
  std::fill_n(&problem.v[70], 70, 0.0F);
  Walker walker(problem);
  advance({{&walker, 20}});
  EXPECT_TRUE(same_bits(walker.output, finish(Walker(problem), {1, 9})));

  Context cpu;
  Cache cache = problem.empty_cache();
  Floats output = problem.blank_output();
  problem.attend(cpu, cache, output, 0, 20);
  EXPECT_LE(relative_error(walker.output, std::vector<double>(output.begin(), output.end())),
            kTolerance);
  const detail::CacheContent theirs = detail::export_cache(cache);
  const detail::CacheContent ours = walker.cache.export_content();
  EXPECT_EQ(std::tie(ours.position, ours.tokens, ours.dropped, ours.keys, ours.values),
            std::tie(theirs.position, theirs.tokens, theirs.dropped, theirs.keys, theirs.values));
}

TEST_F(CudaDeviceCache, GoesOnWithTheSameBitsFromItsContentAForkOrAnUndo) {
  Spec spec = Spec::rope(small);
  spec.layout = PairLayout::half;
  const auto causal = std::make_shared<const ResidentAttention>(Attention(spec));
  for (const Index keep : {0, 3}) {
    AttentionProblem problem(spec, {Mask::window, 11, {}, keep}, 230);
    problem.is_narrow = keep > 0;
    const Floats whole = finish(Walker(problem));
    Walker walker(problem, causal, 0);  // Which grows until its window fits, and then comes round.
    for (const Index tokens : {12, 190, 15}) {
      advance({{&walker, tokens}});
      Walker moved = walker;
      moved.cache.reset();
      moved.cache.import_content(walker.cache.export_content());
      EXPECT_TRUE(same_bits(finish(moved), whole)) << tokens;
    }
    EXPECT_TRUE(refuses([&] { walker.cache.undo(1); }, "can take back 0"));
    Walker fork(problem);
    fork = walker;
    walker.cache.lend_undo(8);
    advance({{&walker, 8}});
    walker.cache.undo(7);
    EXPECT_TRUE(same_bits(finish(walker), whole));
    EXPECT_TRUE(same_bits(finish(fork), whole));
  }
}

TEST_F(CudaDeviceCache, TakesTheStartOfAnotherAndOutlivesAShortage) {
  const AttentionProblem problem(Spec::rope(small), {}, 20);
  Walker whole(problem);
  advance({{&whole, 20}});
  Walker part(problem);
  part.cache.reserve(9);
  part.cache.copy_first_tokens(whole.cache, 9);
  std::copy_n(whole.output.begin(), 9 * 8, part.output.begin());
  EXPECT_TRUE(refuses([&] { part.cache.reserve(Index{1} << 40); }, "holds at most"));
  if (cuda::is_emulated()) {
    EXPECT_TRUE(refuses([&] { part.cache.reserve(1'000'000'000); }, "out of memory"));
  }
  EXPECT_TRUE(same_bits(finish(part), whole.output));
}

TEST_F(CudaDeviceCache, AFullOneTakesTheSizeOfALargerOne) {
  const AttentionProblem problem(Spec::rope(small), {Mask::window, 3}, 9);
  Walker walker(problem);
  const Walker larger(problem, 500);
  EXPECT_LT(walker.cache.bytes(), larger.cache.bytes());
  walker.cache.match_size(larger.cache);
  EXPECT_EQ(walker.cache.bytes(), larger.cache.bytes());
  EXPECT_TRUE(same_bits(finish(walker), finish(larger)));
}

}  // namespace
}  // namespace retain::test
