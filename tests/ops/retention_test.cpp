// Each shape, table, type and layout that the operator takes, against the reference.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "ops/workers.hpp"
#include "support/problem.hpp"

namespace retain::test {
namespace {

using Operator = PathTest;
RETAIN_IN_EVERY_FORM(Operator);

/// The numbers of a dense [heads, tokens, channels] array, in another type and other strides.
template <class T>
struct Rearranged {
  Rearranged(const Floats& dense, Extents size, Strides steps) : extents(size), strides(steps) {
    const auto reach = [](Index stride, Index extent) { return std::abs(stride) * (extent - 1); };
    storage.assign(reach(steps.head, size.heads) + reach(steps.token, size.tokens) +
                       reach(steps.channel, size.channels) + 1,
                   T(NAN));
    for (Index i = 0; i < std::ssize(dense); ++i) at(i) = T(dense[i]);
  }

  T& at(Index i) {
    const auto offset = [](Index index, Index extent, Index stride) {
      return stride * (stride < 0 ? index - extent + 1 : index);
    };
    return storage[offset(i / extents.channels / extents.tokens, extents.heads, strides.head) +
                   offset(i / extents.channels % extents.tokens, extents.tokens, strides.token) +
                   offset(i % extents.channels, extents.channels, strides.channel)];
  }
  MutableView view() { return {&at(0), extents, strides}; }
  Floats dense() {
    Floats values(extents.heads * extents.tokens * extents.channels);
    for (Index i = 0; i < std::ssize(values); ++i) values[i] = static_cast<float>(at(i));
    return values;
  }

  Extents extents;
  Strides strides;
  std::vector<T> storage;
};

/// Any type and strides must give the bits of the dense float32 run, rounded once.
template <class T>
void expect_same_as_dense(Context& context, Form form, Strides (*strides)(Extents)) {
  Problem problem(Spec::xpos_retention({.heads = 3, .key_dim = 38, .value_dim = 21}), 70);
  problem.v[5] = 0x1p-20F;  // A subnormal in float16.
  const Extents keys = {3, 70, 38};
  const Extents values = {3, 70, 21};
  Rearranged<T> q(problem.q, keys, strides(keys));
  Rearranged<T> k(problem.k, keys, strides(keys));
  Rearranged<T> v(problem.v, values, strides(values));
  Rearranged<T> out(problem.blank_output(), values, strides(values));
  State state(problem.op);
  problem.op.run(context, state, q.view(), k.view(), v.view(), out.view(), form);

  problem.q = q.dense();
  problem.k = k.dense();
  problem.v = v.dense();
  const Outcome dense = problem.run(context, form);
  EXPECT_TRUE(is_close(dense, problem.truth()));
  EXPECT_TRUE(same_bits(out.dense(), Rearranged<T>(dense.output, values, strides(values)).dense()));
  EXPECT_TRUE(same_bits(state.matrix(), dense.matrix));
  const auto written =
      std::ranges::count_if(out.storage, [](T x) { return !std::isnan(static_cast<float>(x)); });
  EXPECT_EQ(written, std::ssize(dense.output));
}

TEST_P(Operator, TakesEveryPreset) {
  const Shape shape = {.heads = 3, .key_dim = 32, .value_dim = 48};
  for (const Spec& spec :
       {Spec::xpos_retention(shape), Spec::xpos(shape), Spec::retnet(shape), Spec::rope(shape)}) {
    Problem problem(spec, 150);
    problem.randomize_initial_matrix();
    EXPECT_TRUE(is_close(problem.run(context, form()), problem.truth()));
  }
}

TEST_P(Operator, TakesSizesThatFillNoVector) {
  for (const auto& [key_dim, value_dim] :
       {std::pair(2, 1), {6, 7}, {14, 17}, {34, 428}, {128, 128}, {256, 80}}) {
    const Problem problem(Spec::xpos_retention({2, key_dim, value_dim}), 83);
    const reference::Result truth = problem.truth();
    EXPECT_TRUE(is_close(problem.run(context, form()), truth)) << key_dim << "×" << value_dim;
    EXPECT_TRUE(is_close(problem.run(context, form(), {1}), truth)) << key_dim << "×" << value_dim;
  }
}

TEST_P(Operator, TakesBothLayoutsPartialRotationAndGroupedHeads) {
  for (const PairLayout layout : {PairLayout::interleaved, PairLayout::half}) {
    for (const Index rotary_dim : {0, 2, 36, 64, 80}) {
      Spec spec = Spec::xpos_retention(
          {.heads = 4, .key_dim = 80, .value_dim = 8, .kv_heads = 2, .rotary_dim = rotary_dim}, 8);
      spec.layout = layout;
      Problem problem(spec, 70);
      problem.randomize_initial_matrix();
      EXPECT_TRUE(is_close(problem.run(context, form()), problem.truth())) << rotary_dim;
    }
  }
}

TEST_P(Operator, TakesEveryTypeInAnyStrides) {
  const auto padded = [](Extents e) {
    return Strides{e.tokens * (e.channels + 3) + 5, e.channels + 3, 1};
  };
  const auto channels_first = [](Extents e) { return Strides{1, e.heads, e.heads * e.tokens}; };
  const auto reversed = [](Extents e) {
    return Strides{-2 * e.tokens * e.channels, -2 * e.channels, -2};
  };
  for (Strides (*strides)(Extents) :
       {+Strides::heads_first, +Strides::tokens_first, +padded, +channels_first, +reversed}) {
    expect_same_as_dense<float>(context, form(), strides);
    expect_same_as_dense<BFloat16>(context, form(), strides);
    expect_same_as_dense<Float16>(context, form(), strides);
  }
}

TEST_P(Operator, KeepsFloat16InfinityInfinite) {
  const Retention op(Spec::rope({.heads = 1, .key_dim = 2, .value_dim = 32}));
  const Floats ones = {1, 1};
  const std::vector<Float16> v(32, Float16(-INFINITY));
  Floats out(32);
  State state(op);
  op.run(context, state, {ones.data(), {1, 1, 2}}, {ones.data(), {1, 1, 2}}, {v.data(), {1, 1, 32}},
         {out.data(), {1, 1, 32}}, form());
  EXPECT_THAT(out, testing::Each(-INFINITY));
}

TEST_P(Operator, RoundsBFloat16OutputsToNearestEvenAndKeepsNaN) {
  Spec spec = Spec::rope({.heads = 1, .key_dim = 2, .value_dim = 32});
  spec.scale = 1;
  const Retention op(spec);
  const Floats q = {1, 1};
  const Floats k = {0.5F, 0.5F};
  Floats v = {0x1.01p0F, 0x1.03p0F, -0x1.010002p0F, 0x1.FFp127F, -INFINITY, NAN};
  for (const float value : normal(26, 1)) v.push_back(value);
  std::vector<BFloat16> out(32);
  State state(op);
  op.run(context, state, {q.data(), {1, 1, 2}}, {k.data(), {1, 1, 2}}, {v.data(), {1, 1, 32}},
         {out.data(), {1, 1, 32}}, form());
  for (Index c = 0; c < 32; ++c) {
    EXPECT_THAT(static_cast<float>(out[c]),
                testing::NanSensitiveFloatEq(static_cast<float>(BFloat16(v[c]))));
  }
}

TEST_P(Operator, ReadsNoScratchThatItDidNotWriteAndNothingPastABuffer) {
  Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 22, .value_dim = 13}), 100);
  const Outcome clean = problem.run(context, form());
  for (Floats* input : {&problem.q, &problem.k, &problem.v}) input->resize(input->size() + 64, NAN);
  State state(problem.op);
  Floats output = problem.blank_output();
  std::ranges::fill(detail::Workers::of(context).scratch(0), NAN);
  problem.feed(context, state, output, form(), 0, 100);
  EXPECT_THAT(output, testing::Each(testing::Not(testing::IsNan())));
  EXPECT_TRUE(same_bits(output, clean.output));
  EXPECT_TRUE(same_bits(state.matrix(), clean.matrix));
}

TEST_P(Operator, ReachesElementsPastTwoToThe31) {
  // Address space only: just the touched pages take memory.
  constexpr Index kFar = (Index{1} << 31) + 4096;
  constexpr std::size_t kBytes = (kFar + 4096) * sizeof(float);
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "cannot reserve 8 GiB of address space";

  const Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 4, .value_dim = 4}), 2);
  for (const Strides strides : {Strides{kFar, 4, 1}, Strides{4, kFar, 1}}) {
    const auto element = [&](Index array, Index i) {
      return static_cast<float*>(memory) + array * 64 + i / 8 * strides.head +
             i / 4 % 2 * strides.token + i % 4;
    };
    const auto view = [&](Index array) {
      return MutableView(element(array, 0), {2, 2, 4}, strides);
    };
    for (Index i = 0; i < 16; ++i) {
      *element(0, i) = problem.q[i];
      *element(1, i) = problem.k[i];
      *element(2, i) = problem.v[i];
    }
    State state(problem.op);
    problem.op.run(context, state, view(0), view(1), view(2), view(3), form());
    Floats output(16);
    for (Index i = 0; i < 16; ++i) output[i] = *element(3, i);
    EXPECT_TRUE(is_close({output, state.matrix()}, problem.truth()));
  }
  munmap(memory, kBytes);
}

TEST(OperatorArguments, AreRefusedByNameAndNoStateChanges) {
  const Problem problem(Spec::xpos_retention({.heads = 2, .key_dim = 4, .value_dim = 6}), 3);
  Context context;
  State first(problem.op);
  State second(problem.op);
  State foreign(Retention(Spec::rope(problem.shape())));
  Floats output = problem.blank_output();
  const auto refuses_change = [&](const std::function<void(RetentionItem&)>& change,
                                  const std::string& part) {
    std::vector<RetentionItem> batch = {problem.item(first, output, 0, 3),
                                        problem.item(second, output, 0, 3)};
    change(batch[1]);
    return refuses([&] { problem.op.run(context, batch); }, part);
  };
  EXPECT_TRUE(refuses_change([](RetentionItem& i) { i.k.extents.tokens = 2; }, "k is [2, 2, 4]"));
  EXPECT_TRUE(
      refuses_change([](RetentionItem& i) { i.out.extents.channels = 4; }, "must be [2, 3, 6]"));
  EXPECT_TRUE(refuses_change([](RetentionItem& i) { i.q.extents.tokens = -1; }, "-1 tokens"));
  EXPECT_TRUE(refuses_change([](RetentionItem& i) { i.v.data = nullptr; }, "v is null"));
  EXPECT_TRUE(
      refuses_change([](RetentionItem& i) { i.q.data = static_cast<const char*>(i.q.data) + 1; },
                     "q is not aligned"));
  EXPECT_TRUE(refuses_change([](RetentionItem& i) { i.out.strides.token = 5; }, "overlap itself"));
  EXPECT_TRUE(refuses_change([](RetentionItem& i) { i.v = i.out; }, "overlaps an input"));
  EXPECT_TRUE(refuses_change([](RetentionItem& i) { i.state = nullptr; }, "state is null"));
  EXPECT_TRUE(refuses_change([&](RetentionItem& i) { i.state = &first; }, "same state twice"));
  EXPECT_TRUE(refuses_change([&](RetentionItem& i) { i.state = &foreign; }, "another spec"));
  EXPECT_EQ(first.position(), 0U);
  EXPECT_THAT(output, testing::Each(testing::IsNan()));
  problem.feed(context, first, output, Form::chunkwise, 0, 3);
  EXPECT_EQ(first.position(), 3U);
}

}  // namespace
}  // namespace retain::test
