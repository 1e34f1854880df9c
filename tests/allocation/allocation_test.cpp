#include "allocation/allocator.hpp"
#include "retain/retain.hpp"
#include "runtime/streams.hpp"
#include "support/attention_problem.hpp"

namespace retain::test {
namespace {

using Allocation = PathTest;
RETAIN_IN_EVERY_FORM(Allocation);

TEST_P(Allocation, NoneInAMillionCalls) {
  const Problem problem(Spec::xpos_retention({.heads = 1, .key_dim = 2, .value_dim = 1}), 1);
  State state(problem.op);
  Floats output = problem.blank_output();
  const long before_set_up = allocations;
  problem.op.reserve(context);
  const long before = allocations;
  for (int call = 0; call < 1'000'000; ++call) problem.feed(context, state, output, form(), 0, 1);
  EXPECT_EQ(allocations, before);
  EXPECT_GT(before, before_set_up);
}

TEST_P(Allocation, NoneInALongThreadedBatchOrACopyOrAReset) {
  const Problem problem(Spec::xpos_retention({.heads = 4, .key_dim = 32, .value_dim = 32}), 500);
  Context threaded = make_context(3);
  std::vector<State> states(2, State(problem.op));
  std::vector<Floats> outputs(2, problem.blank_output());
  const std::vector<RetentionItem> batch = {problem.item(states[0], outputs[0], 0, 500),
                                            problem.item(states[1], outputs[1], 0, 77)};
  problem.op.reserve(threaded);
  const long before = allocations;
  problem.op.run(threaded, batch, form());
  states[1] = states[0];
  states[0].reset();
  EXPECT_EQ(allocations, before);
}

TEST(AttentionAllocation, NoneInACallAnUndoOrACopy) {
  for (const AttentionOptions& options : {AttentionOptions{}, {Mask::blockwise, 20}}) {
    const AttentionProblem problem(Spec::xpos({.heads = 4, .key_dim = 32, .value_dim = 32}),
                                   options, 300);
    Context context({.threads = 3});
    Cache cache = problem.empty_cache(10);
    Cache fork = cache;
    Floats output = problem.blank_output();
    problem.attention.reserve(context);
    const long before = allocations;
    problem.attend(context, cache, output, 0, 299);
    cache.undo(10);
    fork = cache;
    problem.attend(context, fork, output, 289, 1);
    cache.reset();
    EXPECT_EQ(allocations, before);
  }
}

TEST_P(Allocation, NoneWhileTokensAreUndone) {
  const Shape shape = {.heads = 2, .key_dim = 8, .value_dim = 8, .qk_heads = 1};
  for (const Spec& spec : {Spec::xpos_retention({2, 8, 8}), Spec::gated(shape, Gate::head),
                           Spec::gated(shape, Gate::channel, true)}) {
    const Problem problem(spec, 100);
    State state(problem.op, {.undo = 20});
    State fork = state;
    Floats output = problem.blank_output();
    problem.op.reserve(context);
    const long before = allocations;
    for (Index tokens = 1; tokens <= 100; ++tokens) {
      problem.feed(context, state, output, form(), 0, tokens);
      state.undo(tokens % 21);
      fork = state;
    }
    EXPECT_EQ(allocations, before);
  }
}

TEST_P(Allocation, NoneWhileAModelReadsAndWrites) {
  Stream stream(Model::load(bundled_model()), {.form = form()});
  const std::vector<Token> prompt(200, 5);
  Sampler sampler({.top_k = 40, .top_p = 0.9});
  sampler.sample(Floats(1024));
  stream.reserve(context);
  const long before = allocations;
  Token token = sampler.sample(stream.feed(context, prompt));
  for (int step = 0; step < 40; ++step) token = sampler.sample(stream.feed(context, {&token, 1}));
  EXPECT_EQ(allocations, before);
}

TEST_P(Allocation, NoneWhileStreamsOfAnyDialectAdvanceUndoAndFork) {
  for (const fs::path& folder : fs::directory_iterator(test_data() / "golden/models")) {
    const Model model = Model::load(folder);
    Stream first(model, {.form = form(), .undo = 20});
    first.reserve_tokens(400);
    Stream second = first;
    const std::vector<Token> tokens(200, 5);
    const Floats vectors = normal(30 * model.info().width, 1);
    const std::vector<StreamItem> batch = {{&first, tokens}, {&second, {}, vectors}};
    Floats logits(2 * model.info().vocabulary);
    first.reserve(context);
    const long before = allocations;
    for (int step = 0; step < 2; ++step) {
      Stream::feed_batch(context, batch, {.logits = logits});
      first.undo(20);
      second = first;
    }
    first.reset();
    EXPECT_EQ(allocations, before) << folder;
  }
}

TEST_P(Allocation, NoneWithKeptTokensNorPastTheTrainedLength) {
  const Model model = with_trained_length(Model::load(fla_hybrid()), 150);
  for (const Model& each : {model, model.with_mask(Mask::window, 20)}) {
    Stream first(each, {.form = form(), .undo = 20});
    Stream second(each, {.form = form(), .keep = 70});
    for (Stream* stream : {&first, &second}) stream->reserve_tokens(1'000'000'000);
    Stream fork = first;
    const std::vector<Token> tokens(200, 5);
    const std::vector<StreamItem> batch = {{&first, tokens}, {&second, tokens}};
    first.reserve(context);
    const long before = allocations;
    for (int step = 0; step < 4; ++step) {
      Stream::feed_batch(context, batch);
      first.undo(20);
      fork = first;
    }
    first.reset();
    EXPECT_EQ(allocations, before);
  }
}

TEST_P(Allocation, NoneWithQuantizedWeights) {
  for (const char* name : {"q8.safetensors", "q4.safetensors"}) {
    Context threaded = make_context(3);
    Stream stream(Model::load(test_data() / "converted/version_1" / name), {.form = form()});
    const std::vector<Token> prompt(200, 5);
    stream.reserve(threaded);
    const long before = allocations;
    stream.feed(threaded, std::span(prompt).first(1));
    stream.feed(threaded, prompt);
    EXPECT_EQ(allocations, before) << name;
  }
}

TEST(TextMemory, DoesNotGrowWithTheTextEvenIfItHasNoSpace) {
  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  for (const char filler : {'l', ' ', '7', '\xFF'}) {
    TextEncoder encoder(tokenizer);
    const std::string block(4096, filler);
    std::vector<Token> tokens;
    long settled = 0;
    for (int i = 0; i < 300; ++i) {
      encoder.push(block, tokens);
      tokens.clear();
      if (i == 60) settled = live_bytes;
    }
    EXPECT_LE(live_bytes, settled) << filler;
  }
}

}  // namespace
}  // namespace retain::test
