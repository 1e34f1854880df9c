// In the caller's memory, a step takes no lock, allocates nothing and makes no system call. What is
// watched here is always the first step, since nothing may be left for it to set up.
#include <unistd.h>

#include <mutex>
#include <shared_mutex>

#include "bindings/c/handles.hpp"
#include "bindings/c/realtime/watch.hpp"
#include "runtime/frame_model.hpp"

namespace retain::test {
namespace {

bool all_ok(std::initializer_list<retain_status> statuses) {
  return std::ranges::all_of(statuses, [](retain_status status) { return status == RETAIN_OK; });
}

TEST(Watch, SeesAFailureAnAllocationAndALock) {
  std::vector<int> numbers;
  std::mutex mutex;
  std::shared_mutex shared;
  EXPECT_EQ(watch([] { return true; }), "");
  EXPECT_EQ(watch([] { return false; }), "failed");
  EXPECT_EQ(watch([&] { return numbers.emplace_back(1) == 1; }), "allocated");
  EXPECT_EQ(watch([] { return detail::AlignedFloats(5).size() == 5; }), "allocated");
  EXPECT_EQ(watch([&] { return std::unique_lock(mutex).owns_lock(); }), "took a lock");
  EXPECT_EQ(watch([&] { return std::shared_lock(shared).owns_lock(); }), "took a lock");
  const auto uses_a_static = [&] {
    static const bool is_empty = numbers.empty();
    return is_empty;
  };
  EXPECT_EQ(watch(uses_a_static), "took a lock");
}

TEST(Watch, SeesASystemCall) {
  if (!can_watch_system_calls()) GTEST_SKIP() << "no seccomp here, so system calls go unwatched";
  EXPECT_EQ(watch([] { return getppid() > 0; }), "made a system call");
}

class RealTime : public PathTest {
 protected:
  /// With no threads, and with the host's executor.
  std::vector<retain_context_options> choices() {
    const char* path = std::get<0>(GetParam()).c_str();
    return {{.code_path = path, .batch_limit = 2},
            {.code_path = path,
             .executor = run_backwards,
             .executor_user = &handovers,
             .batch_limit = 2,
             .threads = 3}};
  }

  int handovers = 0;
};
RETAIN_IN_EVERY_FORM(RealTime);

TEST_P(RealTime, OperatorsRunUndoForkAndReset) {
  constexpr retain_spec kSpec = {.heads = 8, .key_dim = 32, .value_dim = 32};
  const Problem problem(Spec::xpos({8, 32, 32}), 70);
  std::vector<Floats> outputs(2, problem.blank_output());
  std::vector ops = {c_retention(kSpec)};
  if (form() == Form::chunkwise) {
    ops.push_back(c_attention(kSpec));
    ops.push_back(c_attention(kSpec, {.mask = RETAIN_MASK_BLOCKWISE, .block = 20}));
  }
  for (const auto& op : ops) {
    for (const retain_context_options& options : choices()) {
      Supply supply;
      const auto resources = supply.context(op, options);
      const auto state = supply.state(op, {.undo = 20, .token_limit = 200});
      const auto fork = supply.state(op, {.undo = 20, .token_limit = 200});
      const retain_op_item items[] = {c_item(problem, state, outputs[0], 0, 70),
                                      c_item(problem, fork, outputs[1], 0, 1)};
      const auto way = static_cast<std::int64_t>(form());
      const auto steps = [&] {
        return all_ok({run(op, resources, items[0], way), retain_state_undo(state, 20),
                       retain_state_copy(fork, state),
                       retain_op_run_batch(op, resources, items, 2, way),
                       retain_state_reset(state, 0)}) &&
               (handovers > 0) == (options.executor != nullptr);
      };
      EXPECT_EQ(watch(steps), "");
    }
  }
}

TEST_P(RealTime, ModelsReadSampleUndoForkAndReset) {
  const std::string q4 = read_file(test_data() / "converted/version_1/q4.safetensors");
  const Owned<retain_model> from_buffer(retain_model_destroy, retain_model_load_buffer, q4.data(),
                                        q4.size());
  std::vector models = {from_buffer, c_model(small_model()), c_model(hybrid_model())};
  // Only this one is large enough for its products to reach the executor.
  if (form() == Form::chunkwise) models.push_back(c_model(bundled_model()));
  for (const auto& model : models) {
    for (const retain_context_options& options : choices()) {
      Supply supply;
      const auto resources = supply.context(model, 0, options);
      const retain_stream_options chosen = {
          .form = static_cast<int>(form()), .undo = 4, .token_limit = 99};
      const auto stream = supply.stream(model, chosen), fork = supply.stream(model, chosen);
      const auto sampler =
          c_sampler(model, {.repetition_penalty = 2, .temperature = 1, .top_k = 9, .top_p = 0.9});
      // Loading and copying must leave both as ready as they were.
      const std::string bytes = saved(fork, sampler);
      ASSERT_TRUE(ok(retain_stream_load_buffer(fork, sampler, bytes.data(), bytes.size())));
      ASSERT_TRUE(ok(retain_sampler_copy(sampler, sampler)));
      retain_model_info info = {.struct_size = sizeof info};
      ASSERT_TRUE(ok(retain_model_get_info(model, &info)));
      const Floats vector = normal(info.width, 1);
      std::vector<Token> tokens(18, 5);
      const retain_stream_item items[] = {{stream, tokens.data(), 1, nullptr, 0},
                                          {fork, nullptr, 0, vector.data(), vector.size()}};
      const float* logits = nullptr;
      const auto steps = [&] {
        return all_ok({retain_stream_feed(stream, resources, tokens.data(), 18, &logits),
                       retain_sampler_remember(sampler, tokens.data(), 18),
                       retain_sampler_sample(sampler, logits, info.vocabulary, tokens.data()),
                       retain_stream_undo(stream, 4), retain_stream_copy(fork, stream),
                       retain_stream_feed_batch(resources, items, 2, nullptr),
                       retain_stream_feed(fork, resources, tokens.data(), 1, &logits),
                       retain_stream_reset(stream)});
      };
      EXPECT_EQ(watch(steps), "");
    }
  }
}

TEST_P(RealTime, FramesAreCutToTheContextAndABadOneIsRefused) {
  const auto model = c_model(frame_model());
  const Floats frames = recorded("frames");
  const Floats expected = recorded("outputs");
  Floats bad = frames;
  bad[7] = std::nanf("");
  Floats outputs(expected.size());
  for (retain_context_options options : choices()) {
    for (const int limit : {0, 1, 5}) {
      options.block_limit = limit;
      Supply supply;
      const auto resources = supply.context(model, 0, options);
      const auto stream = supply.stream(model, {.form = static_cast<int>(form())});
      const auto predict = [&](const Floats& given) {
        return retain_stream_predict(stream, resources, given.data(), given.size(), outputs.data(),
                                     outputs.size());
      };
      const auto steps = [&] {
        return predict(bad) == RETAIN_ERROR_ARGUMENT &&
               std::string_view(retain_last_error()).ends_with("feature 2 of frame 1 is NaN") &&
               predict(frames) == RETAIN_OK && peak_error(outputs, expected) < kTolerance;
      };
      EXPECT_EQ(watch(steps), "") << limit;
    }
  }
}

/// What is in the caller's memory holds nothing on the heap, even after it has loaded a state.
TEST(CallersMemory, IsAllThatAContextAStateOrAStreamHolds) {
  const auto op = c_attention({.heads = 2, .key_dim = 8, .value_dim = 8});
  const auto model = c_model(hybrid_model());
  const std::string of_stream = saved(c_stream(model)),
                    of_state = saved(c_state(op, {.token_limit = 1}));
  Supply supply;
  const auto for_context =
      supply.to(retain_context_options{}, std::bind_front(retain_op_context_memory_size, op));
  const auto for_state = supply.to(retain_state_options{.token_limit = 99},
                                   std::bind_front(retain_state_memory_size, op));
  const auto for_stream = supply.to(retain_stream_options{.undo = 3, .token_limit = 99},
                                    std::bind_front(retain_stream_memory_size, model));
  retain_context* context = nullptr;
  retain_state* state = nullptr;
  retain_stream* stream = nullptr;

  const long before = heap_blocks();
  ASSERT_TRUE(all_ok(
      {retain_context_create(&for_context, &context), retain_state_create(op, &for_state, &state),
       retain_stream_create(model, &for_stream, &stream),
       retain_state_load_buffer(state, of_state.data(), of_state.size()),
       retain_stream_load_buffer(stream, nullptr, of_stream.data(), of_stream.size())}));
  EXPECT_EQ(heap_blocks(), before);
  retain_stream_destroy(stream);
  retain_state_destroy(state);
  retain_context_destroy(context);
}

}  // namespace
}  // namespace retain::test
