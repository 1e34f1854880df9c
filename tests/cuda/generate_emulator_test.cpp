// What only the emulator can show of generating: launches, traffic, and a GPU that is full.
#include "cuda/device.hpp"
#include "cuda/emulator/emulator.hpp"
#include "generate/serving.hpp"
#include "retain/scorer.hpp"

namespace retain::test {
namespace {

using emulator::controls;

class CudaGenerateTraffic : public DeviceTest {
 protected:
  void TearDown() override {
    controls() = {};
    DeviceTest::TearDown();
  }

  /// A result has a whole 256 bytes. A row of this model's logits is five times that.
  static void expect_traffic(int launches, std::size_t answers) {
    EXPECT_EQ(controls().graph_launches, launches);
    EXPECT_EQ(controls().plain_launches, 0);
    EXPECT_LE(controls().bytes_to_host, 256 * answers);
  }

  Context host_;
  Model model_ = Model::load(chat_model()).with_backend(Backend::cuda);
};

TEST_F(CudaGenerateTraffic, ATokenWithItsDrawIsOneReplayedGraph) {
  Session session(model_, {.draft = 0});
  session.generate(host_, "It", {5, {.repetition_penalty = 1.2, .top_p = 0.9, .seed = 1}});
  const auto step = [&] { ASSERT_TRUE(session.step(host_, [](std::string_view) {})); };
  step();
  controls() = {};
  for (int i = 0; i < 3; ++i) step();
  expect_traffic(3, 3);
  EXPECT_EQ(controls().graphs_built, 0);
}

TEST_F(CudaGenerateTraffic, AScorerFetchesNoLogits) {
  Scorer scorer(model_);
  controls() = {};
  scorer.add(host_, some_tokens(model_, 4));
  expect_traffic(1, 3);
}

Request request_of(const char* prompt, Index tokens) {
  return {.prompt = prompt, .max_tokens = tokens, .sampling = {.seed = 1}, .logprobs = 2};
}

TEST_F(CudaGenerateTraffic, ASchedulersStepIsOneLaunch) {
  Scheduler scheduler(model_);
  Request request = request_of("12", 4);
  request.choices = 2;
  const Job writing = scheduler.submit(request);
  while (writing.usage().completion_tokens < 4) scheduler.step();
  const Job reading = scheduler.submit(request_of("3", 2));
  const Index before = scheduler.statistics().steps;
  controls() = {};
  while (scheduler.step()) {
  }
  expect_traffic(static_cast<int>(scheduler.statistics().steps - before), 6);
}

TEST_F(CudaGenerateTraffic, OnlyTheRequestThatFindsNoMemoryFails) {
  const Request request = request_of("12", 4);
  const Answer alone = ask_cold(model_, request);
  Scheduler scheduler(model_);
  Job running = scheduler.submit(request);
  while (running.usage().completion_tokens < 2) scheduler.step();
  controls().allocations_left = 0;
  Job late = scheduler.submit(request_of("34", 2));
  EXPECT_EQ(finish(scheduler, std::move(running)).events, alone.events);
  EXPECT_THAT([&] { late.take(); },
              testing::ThrowsMessage<Error>(testing::ContainsRegex("cuda: .*memory")));
}

TEST_F(CudaGenerateTraffic, CachedStatesMakeWayForARequestAndStayOnDisk) {
  const Answer alone = ask_cold(model_, request_of("56", 2));
  const ScratchFolder folder;
  const PrefixCache cache({.directory = folder.path()});
  Scheduler scheduler(model_, {}, cache);
  for (const char* prompt : {"12", "23", "34", "45"}) ask(scheduler, request_of(prompt, 1));
  controls().allocations_left = 0;
  controls().frees_make_room = true;
  EXPECT_EQ(ask(scheduler, request_of("56", 2)).events, alone.events);
  EXPECT_GT(cache.statistics().files, 0);
}

}  // namespace
}  // namespace retain::test
