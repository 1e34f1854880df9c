// What only the emulator can observe of a whole model.
#include "backend/cuda/step/moves.hpp"
#include "base/shortages.hpp"
#include "cuda/emulator/emulator.hpp"
#include "cuda/models.hpp"
#include "runtime/frame_model.hpp"
#include "runtime/stream_data.hpp"

namespace retain::test {
namespace {

class EmulatedModel : public ModelTest {
 protected:
  void TearDown() override {
    counts = {};
    ModelTest::TearDown();
  }

  /// Calls `attempt` with none, one, two and more allocations left, until it gets through, and
  /// `check` after each failure. Returns how many there were.
  int fail_in_turn(const std::function<void()>& attempt, const std::function<void()>& check) {
    for (int allowed = 0;; ++allowed) {
      counts.allocations_left = allowed;
      try {
        attempt();
        counts.allocations_left = -1;
        return allowed;
      } catch (const detail::NoDeviceMemory& error) {
        counts.allocations_left = -1;
        EXPECT_THAT(error.what(), testing::HasSubstr("out of memory"));
        check();
      }
    }
  }

  emulator::Controls& counts = emulator::controls();
};

TEST_F(EmulatedModel, AStepOfDecodingReplaysOneGraphAndReturnsOnlyAnswers) {
  const Model model = every_memory();
  Stream first(model), second(model);
  std::vector<Token> tokens = some_tokens(model, 12);
  fed(first, tokens);
  for (Stream* stream : {&first, &second}) stream->reserve_tokens(64);
  const detail::Question asked[] = {{.row = 0, .draw = detail::Draw{}},
                                    {.row = 1, .draw = detail::Draw{}}};
  detail::Answer answers[2];
  const auto step = [&] {
    const StreamItem batch[] = {{&first, {tokens.data(), 1}}, {&second, {&tokens[1], 1}}};
    detail::feed_and_ask(host, batch, {}, {asked, answers});
    tokens = {answers[0].token, answers[1].token};
  };
  step();
  counts = {.allocations_left = 0};
  constexpr int kSteps = 6;  // The first stream passes the end of a chunk.
  for (int i = 0; i < kSteps; ++i) step();
  EXPECT_EQ(counts.graph_launches, kSteps);
  EXPECT_EQ(counts.waits, kSteps);
  EXPECT_EQ(counts.graphs_built + counts.plain_launches, 0);
  EXPECT_EQ(counts.bytes_to_host, kSteps * sizeof answers);
}

TEST_F(EmulatedModel, TheGraphThatWasUsedLongestAgoMakesWay) {
  using cuda::detail::Recording;
  Recording step;
  const auto run = [&](Index width) {
    const gpu::RowMove move = {step.temporary<float>(width), step.table(Floats(width))};
    move_rows(step, {&move, 1}, width);
    step.run();
  };
  const Index most = Recording::kMostGraphs;
  for (Index width = 1; width <= most; ++width) run(width);
  counts.graphs_built = 0;
  for (const Index width : {Index{1}, most + 1, Index{1}, Index{3}}) run(width);
  EXPECT_EQ(counts.graphs_built, 1);
  run(2);
  EXPECT_EQ(counts.graphs_built, 2);
}

TEST_F(EmulatedModel, RunningOutOfMemoryAnywhereChangesNoStream) {
  const Model cpu = PlainModel(kEveryMemory).model();
  EXPECT_GT(fail_in_turn([&] { on_gpu(cpu); }, [] {}), 10);

  const std::vector<Token> tokens = some_tokens(cpu, 3);
  Stream start(cpu);
  fed(start, some_tokens(cpu, 15));
  const std::vector<std::byte> saved = save_state(start);
  // Each attempt has a new model, with no workspace yet, and a stream that must grow.
  std::optional<Stream> stream;
  std::vector<std::byte> before;
  const auto start_again = [&] {
    if (stream) {
      EXPECT_EQ(save_state(*stream), before);
    }
    stream.emplace(on_gpu(cpu), StreamOptions{.undo = 2});
    load_state(*stream, saved);
    before = save_state(*stream);
  };
  start_again();
  EXPECT_GT(fail_in_turn([&] { load_state(*stream, saved); }, start_again), 4);
  EXPECT_GT(fail_in_turn([&] { *stream = Stream(*stream); }, start_again), 4);

  // Only the last of its passes needs memory for results. It ends without any for graphs.
  Context short_passes({.block_limit = 2});
  Floats logits;
  counts.plain_launches = 0;
  const auto feed = [&] {
    const std::span<const float> last = stream->feed(short_passes, tokens);
    logits.assign(last.begin(), last.end());
  };
  EXPECT_GT(fail_in_turn(feed, start_again), 5);
  EXPECT_GT(counts.plain_launches, 0);
  EXPECT_LE(peak_error(logits, fed(start, tokens)), kTolerance);
}

// Its files are not in a pack for a GPU.
TEST_F(EmulatedModel, FramesGiveTheirOutputs) {
  const Floats frames = recorded("frames");
  const Floats outputs = recorded("outputs");
  Stream stream(on_gpu(Model::load(frame_model())));
  EXPECT_LE(peak_error(predicted(host, stream, std::span(frames).first(5 * kInputDim)),
                       Floats(outputs.begin(), outputs.begin() + 5 * kOutputDim)),
            kLogitTolerance);
}

TEST_F(EmulatedModel, ACopyWithAnotherMaskSharesTheMatrices) {
  const Model cpu = Model::load(fla_hybrid());
  counts.bytes_to_device = 0;
  const Model model = on_gpu(cpu);
  const std::size_t whole = std::exchange(counts.bytes_to_device, 0);
  EXPECT_EQ(model.with_mask(Mask::window, 5).fingerprint(), cpu.fingerprint());
  EXPECT_LT(counts.bytes_to_device, whole / 10);
}

TEST_F(EmulatedModel, LimitsFollowTheGpusMemory) {
  counts.memory_bytes = 4 << 20;
  const Model model = every_memory();
  EXPECT_EQ(Stream(model).token_limit(),
            (1 << 20) / detail::growth_per_token(detail::data_of(model)));
  EXPECT_TRUE(refuses([&] { Stream(model, {.token_limit = 1 << 20}); }, "30% of this GPU's 4"));
}

}  // namespace
}  // namespace retain::test
