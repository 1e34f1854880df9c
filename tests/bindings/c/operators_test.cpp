#include <cmath>
#include <thread>

#include "bindings/c/handles.hpp"
#include "retain/state_file.hpp"

namespace retain::test {
namespace {

constexpr retain_spec kSpec = {.heads = 4, .key_dim = 8, .value_dim = 6};
const Shape kShape = {4, 8, 6};

Floats run_all(const Problem& problem, const retain_op* op, retain_context* context,
               std::int64_t form = RETAIN_FORM_CHUNKWISE) {
  Floats output = problem.blank_output();
  const auto state = c_state(op, {.position = problem.position, .token_limit = problem.tokens});
  EXPECT_TRUE(ok(run(op, context, c_item(problem, state, output, 0, problem.tokens), form)));
  return output;
}

TEST(CRetention, GivesTheBitsOfCppForEveryFieldOfASpecInEveryForm) {
  const std::vector<double> theta(16, 0.25), log_decay(16, -0.5);
  Spec own = Spec::xpos_retention(kShape);
  own.theta.assign(16, Angle::from_radians(0.25));
  own.log_decay = log_decay;
  own.layout = PairLayout::half;
  own.scale = 3;
  const std::vector<std::pair<retain_spec, Spec>> specs = {
      {{}, Spec::xpos_retention(kShape)},
      {{.preset = RETAIN_PRESET_XPOS_RETENTION, .scale_base = 9}, Spec::xpos_retention(kShape, 9)},
      {{.kv_heads = 2, .rotary_dim = 4, .preset = RETAIN_PRESET_XPOS}, Spec::xpos({4, 8, 6, 2, 4})},
      {{.preset = RETAIN_PRESET_RETNET}, Spec::retnet(kShape)},
      {{.rotary_dim = RETAIN_NO_ROTATION, .preset = RETAIN_PRESET_ROPE},
       Spec::rope({4, 8, 6, 4, 0})},
      {{.theta = theta.data(),
        .theta_count = 16,
        .log_decay = log_decay.data(),
        .log_decay_count = 16,
        .layout = RETAIN_LAYOUT_HALF,
        .scale = 3},
       own}};
  Context context;
  for (auto [spec, expected] : specs) {
    std::tie(spec.heads, spec.key_dim, spec.value_dim) = std::tuple(4, 8, 6);
    Problem problem(expected, 40);
    problem.position = 1000;
    for (const Form form : {Form::chunkwise, Form::parallel, Form::recurrent}) {
      EXPECT_TRUE(
          same_bits(run_all(problem, c_retention(spec), c_context(), static_cast<int>(form)),
                    problem.run(context, form).output));
    }
  }
}

TEST(CRetention, TakesGatesThroughAStateThatIsUndoneAndSaved) {
  const Problem problem(
      Spec::gated({.heads = 4, .key_dim = 8, .value_dim = 6, .qk_heads = 2}, Gate::channel, true),
      40);
  retain_spec spec = kSpec;
  std::tie(spec.qk_heads, spec.gate, spec.delta_rule) = std::tuple(2, RETAIN_GATE_CHANNEL, 1);
  const auto op = c_retention(spec);
  Supply supply;
  const auto context = supply.context(op);
  const auto state = supply.state(op, {.undo = 8});
  const auto loaded = c_state(op);
  Floats output = problem.blank_output();
  const auto feed = [&](retain_state* into, Index first, Index count) {
    const retain_op_item item = c_item(problem, into, output, first, count);
    State unused(problem.op);
    const Gates own = problem.item(unused, output, first, count).gates;
    const retain_gates gates = {c_view(own.g), c_view(own.beta)};
    return retain_op_run_gated(op, context, &item, &gates, 1, RETAIN_FORM_CHUNKWISE);
  };
  ASSERT_TRUE(ok(feed(state, 0, 20)));
  ASSERT_TRUE(ok(retain_state_undo(state, 7)));
  const std::string bytes = saved(state);
  ASSERT_TRUE(ok(retain_state_load_buffer(loaded, bytes.data(), bytes.size())));
  ASSERT_TRUE(ok(feed(loaded, 13, 27)));
  Context own;
  EXPECT_TRUE(same_bits(output, problem.run(own, Form::chunkwise).output));

  EXPECT_EQ(run(op, context, c_item(problem, state, output, 0, 1)), RETAIN_ERROR_ARGUMENT);
  EXPECT_THAT(retain_last_error(), testing::HasSubstr("g is missing"));
  spec.delta_rule = 0;
  EXPECT_EQ(retain_state_load_buffer(c_state(c_retention(spec)), bytes.data(), bytes.size()),
            RETAIN_ERROR_DATA);
}

TEST(CAttention, GivesTheBitsOfCppWithEveryMask) {
  const Problem problem(Spec::xpos(kShape), 40);
  const std::vector<double> slopes = alibi_slopes(4);
  Context context;
  for (const auto& [mask, block, keep] : {std::tuple(0, 0, 0), {1, 7, 0}, {1, 7, 3}, {2, 7, 0}}) {
    const Attention op(problem.op.spec(), {static_cast<Mask>(mask), block, slopes, keep});
    Cache cache(op, {.capacity = 40});
    State unused(problem.op);
    Floats expected = problem.blank_output();
    const RetentionItem item = problem.item(unused, expected, 0, 40);
    op.run(context, cache, item.q, item.k, item.v, item.out);
    EXPECT_TRUE(same_bits(
        run_all(problem, c_attention(kSpec, {0, slopes.data(), 4, mask, block, keep}), c_context()),
        expected));
  }
}

TEST(CState, IsForkedUndoneSavedAndBatchedInTheCallersMemory) {
  const Problem problem(Spec::xpos(kShape), 40);
  const ScratchFolder folder;
  for (const auto& op : {c_retention(kSpec), c_attention(kSpec),
                         c_attention(kSpec, {.mask = RETAIN_MASK_WINDOW, .block = 5}),
                         c_attention(kSpec, {.mask = RETAIN_MASK_WINDOW, .block = 5, .keep = 2})}) {
    Supply supply;
    const auto context = supply.context(op, {.batch_limit = 3});
    const auto make = [&] { return supply.state(op, {.undo = 8, .token_limit = 40}); };
    const auto first = make(), fork = make(), from_bytes = make(), from_file = make();
    std::vector<Floats> outputs(3, problem.blank_output());
    ASSERT_TRUE(ok(run(op, context, c_item(problem, first, outputs[0], 0, 20))));
    ASSERT_TRUE(ok(retain_state_undo(first, 7)));
    outputs[1] = outputs[2] = outputs[0];

    const std::string bytes = saved(first);
    ASSERT_TRUE(ok(retain_state_copy(fork, first)));
    ASSERT_TRUE(ok(retain_state_load_buffer(from_bytes, bytes.data(), bytes.size())));
    ASSERT_TRUE(ok(retain_state_save(first, (folder / "state").c_str())));
    ASSERT_TRUE(ok(retain_state_load(from_file, (folder / "state").c_str())));
    const retain_op_item items[] = {c_item(problem, fork, outputs[0], 13, 27),
                                    c_item(problem, from_bytes, outputs[1], 13, 27),
                                    c_item(problem, from_file, outputs[2], 13, 27)};
    ASSERT_TRUE(ok(retain_op_run_batch(op, context, items, 3, RETAIN_FORM_CHUNKWISE)));
    for (const Floats& output : outputs)
      EXPECT_TRUE(same_bits(output, run_all(problem, op, context)));

    retain_progress progress = {.struct_size = sizeof progress};
    ASSERT_TRUE(ok(retain_state_get_progress(fork, &progress)));
    EXPECT_EQ(progress.position, 40U);
    EXPECT_GE(progress.undoable, 8);
    ASSERT_TRUE(ok(retain_state_reset(fork, 5)));
    ASSERT_TRUE(ok(retain_state_get_progress(fork, &progress)));
    EXPECT_EQ(progress.position, 5U);
  }
}

TEST(CState, StartsFromAMatrixAndReturnsOne) {
  Problem problem(Spec::xpos_retention(kShape), 20);
  problem.randomize_initial_matrix();
  const auto op = c_retention(kSpec);
  const auto state = c_state(op);
  Outcome outcome = {problem.blank_output(), problem.initial_matrix};
  ASSERT_TRUE(ok(retain_state_set_matrix(state, outcome.matrix.data(), outcome.matrix.size(), 0)));
  ASSERT_TRUE(ok(run(op, c_context(), c_item(problem, state, outcome.output, 0, 20))));
  ASSERT_TRUE(ok(retain_state_get_matrix(state, outcome.matrix.data(), outcome.matrix.size())));
  EXPECT_TRUE(is_close(outcome, problem.truth()));
}

TEST(CContext, GivesTheSameBitsOnItsOwnThreadsOrTheHosts) {
  const Problem problem(Spec::xpos_retention({8, 32, 32}), 100);
  const auto op = c_retention({.heads = 8, .key_dim = 32, .value_dim = 32});
  const Floats alone = run_all(problem, op, c_context());
  const retain_executor on_new_threads = [](void* user, int count, void (*task)(void*, int),
                                            void* job) {
    *static_cast<int*>(user) = count;
    std::vector<std::jthread> threads(count);
    for (int i = 0; i < count; ++i) threads[i] = std::jthread(task, job, i);
  };
  Supply supply;
  int tasks = 0, calls = 0;
  for (const retain_context_options& options :
       {retain_context_options{.threads = RETAIN_ALL_CORES},
        {.executor = on_new_threads, .executor_user = &tasks, .threads = 3},
        {.executor = run_backwards, .executor_user = &calls, .threads = 5}}) {
    EXPECT_TRUE(same_bits(run_all(problem, op, supply.context(op, options)), alone));
  }
  EXPECT_EQ(tasks, 3);
  EXPECT_GT(calls, 0);
}

TEST(CContext, TakesTheCodePathThatIsNamed) {
  const std::string slowest(code_paths().back().name);
  const char* name = nullptr;
  ASSERT_TRUE(ok(retain_context_get_code_path(c_context({.code_path = slowest.c_str()}), &name)));
  EXPECT_EQ(name, slowest);
  EXPECT_TRUE(refuses([] { c_context({.code_path = "mmx"}); }, "code_path is 'mmx'"));
  EXPECT_TRUE(refuses([] { c_context({.threads = std::int64_t{1} << 32}); }, "options.threads"));
}

TEST(CMemory, ThatIsTooSmallIsRefusedAtEverySize) {
  const auto op = c_retention(kSpec);
  Supply supply;
  auto options = supply.to(retain_state_options{}, std::bind_front(retain_state_memory_size, op));
  while (options.memory_size-- > 0) {
    auto* state = static_cast<retain_state*>(options.memory);
    ASSERT_TRUE(fails(retain_state_create(op, &options, &state), "options.memory_size",
                      RETAIN_ERROR_TOO_SMALL));
    ASSERT_EQ(state, nullptr);
    options.memory_size -= options.memory_size % 61;
  }

  const Problem problem(Spec::xpos_retention(kShape), 3);
  Floats output = problem.blank_output();
  const auto state = c_state(op);
  const retain_op_item items[] = {c_item(problem, state, output, 0, 3), {}};
  auto small =
      supply.to(retain_context_options{}, std::bind_front(retain_op_context_memory_size, op));
  --small.memory_size;
  const auto context = c_context(small);
  EXPECT_TRUE(fails(run(op, context, items[0]), "memory of context", RETAIN_ERROR_TOO_SMALL));
  EXPECT_TRUE(
      fails(retain_op_run_batch(op, context, items, 2, 0), "batch_limit", RETAIN_ERROR_TOO_SMALL));
  EXPECT_EQ(saved(state), saved(c_state(op)));
}

TEST(CWrongUse, OfAnOperatorNamesTheArgumentAndLeavesTheState) {
  const Problem problem(Spec::xpos_retention(kShape), 20);
  const auto op = c_retention(kSpec), attention = c_attention(kSpec);
  const auto other = c_retention({.heads = 4, .key_dim = 8, .value_dim = 6, .scale = 1});
  const auto context = c_context();
  const auto state = c_state(op, {.undo = 2}), cache = c_state(attention, {.token_limit = 19});
  Floats output = problem.blank_output();
  const retain_op_item good = c_item(problem, state, output, 0, 20);
  ASSERT_TRUE(ok(run(op, context, good)));
  const std::string before = saved(state);

  EXPECT_TRUE(fails(run(nullptr, context, good), "retain_op_run: op is null"));
  EXPECT_TRUE(fails(run(op, nullptr, good), "context is null"));
  EXPECT_TRUE(fails(run(op, reinterpret_cast<retain_context*>(good.state), good),
                    "context is a handle of another type"));
  EXPECT_TRUE(fails(run(op, context, good, 3), "form"));
  EXPECT_TRUE(fails(run(other, context, good), "state belongs to an operator with another spec"));
  EXPECT_TRUE(fails(run(attention, context, good), "state belongs to another kind"));
  EXPECT_TRUE(fails(run(attention, context, c_item(problem, cache, output, 0, 20)),
                    "state holds 0 tokens and has no room for 20", RETAIN_ERROR_TOKEN_LIMIT));
  EXPECT_TRUE(fails(retain_op_run(op, context, state, &good.q, nullptr, &good.v, &good.out, 0),
                    "k is null"));
  EXPECT_TRUE(fails(retain_op_run_batch(op, context, nullptr, 1, 0), "items is null"));
  EXPECT_TRUE(fails(retain_op_run_batch(op, context, &good, -1, 0), "items has a count"));

  const auto second = c_state(op);
  const auto spoiled = [&](void (*spoil)(retain_op_item&)) {
    retain_op_item items[] = {good, c_item(problem, second, output, 0, 20)};
    spoil(items[1]);
    return retain_op_run_batch(op, context, items, 2, 0);
  };
  EXPECT_TRUE(fails(spoiled([](auto& item) { item.state = nullptr; }), "items[1]: state is null"));
  EXPECT_TRUE(fails(spoiled([](auto& item) { item.q.data = nullptr; }), "q is null"));
  EXPECT_TRUE(fails(spoiled([](auto& item) { item.k.tokens = 19; }),
                    "items[1]: retention: k is [4, 19, 8]"));
  EXPECT_TRUE(fails(spoiled([](auto& item) { item.v.dtype = Index{1} << 32; }), "v.dtype"));
  EXPECT_TRUE(fails(spoiled([](auto& item) { item.out.token_stride = 0; }), "strides of out"));

  EXPECT_TRUE(fails(retain_state_undo(state, 3), "count is 3"));
  EXPECT_TRUE(fails(retain_state_copy(state, c_state(other, {.undo = 2})), "to and from belong"));
  EXPECT_TRUE(fails(retain_state_copy(state, second), "differ in undo"));
  EXPECT_TRUE(
      fails(retain_state_set_matrix(state, output.data(), 5, 0), "matrix has a count of 5"));
  EXPECT_TRUE(
      fails(retain_state_get_matrix(cache, output.data(), 192), "state is one of attention"));
  const std::string foreign = saved(c_state(other));
  EXPECT_TRUE(fails(retain_state_load_buffer(state, foreign.data(), foreign.size()),
                    "bytes: the buffer was saved from another operator", RETAIN_ERROR_DATA));
  EXPECT_EQ(saved(state), before);

  const auto roomy = c_state(attention, {.token_limit = 20});
  ASSERT_TRUE(ok(run(attention, context, c_item(problem, roomy, output, 0, 20))));
  const std::string full = saved(roomy);
  EXPECT_TRUE(fails(retain_state_load_buffer(cache, full.data(), full.size()), "token_limit",
                    RETAIN_ERROR_DATA));
}

TEST(CWrongUse, OfASpecNamesTheField) {
  const double table[16] = {NAN};
  const auto refused = [&](const char* part, const auto& spoil) {
    retain_spec spec = kSpec;
    spoil(spec);
    return refuses([&] { c_retention(spec); }, part);
  };
  EXPECT_TRUE(refused("key_dim", [](auto& spec) { spec.key_dim = 7; }));
  EXPECT_TRUE(refused("spec.preset", [](auto& spec) { spec.preset = 6; }));
  EXPECT_TRUE(refused("spec.layout", [](auto& spec) { spec.layout = -1; }));
  EXPECT_TRUE(refused("spec.theta is null", [](auto& spec) { spec.theta_count = 16; }));
  EXPECT_TRUE(refused("theta has 0 entries", [&](auto& spec) { spec.theta = table; }));
  EXPECT_TRUE(refused("log_decay[0, 0]", [&](auto& spec) {
    spec.log_decay = table;
    spec.log_decay_count = 16;
  }));
  EXPECT_TRUE(refuses([] { c_attention(kSpec, {.mask = 3}); }, "options.mask"));
  EXPECT_TRUE(refuses([] { c_state(c_attention(kSpec)); }, "options.token_limit"));
}

}  // namespace
}  // namespace retain::test
