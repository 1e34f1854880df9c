// Apart from the other tests of streams, so that ThreadSanitizer's build can be small.
#include <latch>
#include <thread>

#include "base/thread_pool.hpp"
#include "retain/retain.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

/// Does all that a stream can, and returns where that leaves it.
std::vector<std::byte> write_story(const Model& model, const Tokenizer& tokenizer, int seed,
                                   int threads) {
  Context context({.threads = threads});
  Stream stream(model, {.undo = 4});
  Sampler sampler({.seed = static_cast<std::uint64_t>(seed)});
  TextDecoder decoder(tokenizer);
  std::vector<Token> prompt = tokenizer.encode("It is a truth universally acknowledged, that a");
  for (Token& token : prompt) token %= model.info().vocabulary;
  Token token = sampler.sample(stream.feed(context, prompt));
  std::string text;
  for (int step = 0; step < 8; ++step) {
    token = sampler.sample(stream.feed(context, {&token, 1}));
    text += decoder.push(token);
  }
  stream.undo(3);
  Stream fork = stream;
  load_state(fork, save_state(stream));
  fork.feed(context, prompt);
  return save_state(fork, {.sampler = sampler, .notes = {{"story", text}}});
}

TEST(SharedModel, GivesEachOfManyThreadsWhatItWouldGetAlone) {
  constexpr int kThreads = 8;
  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  for (const fs::path& path : {bundled_model(), test_data() / "golden/models/fla_hybrid_attention",
                               test_data() / "converted/version_1/q4.safetensors"}) {
    const Model model = Model::load(path);  // Its fingerprint is yet to be taken.
    std::array<std::vector<std::byte>, kThreads> together;
    {
      std::latch start(kThreads);
      std::vector<std::jthread> threads;
      for (int i = 0; i < kThreads; ++i) {
        threads.emplace_back([&, i] {
          start.arrive_and_wait();
          together[i] = write_story(model, tokenizer, i, 1 + i % 3);
        });
      }
    }
    for (int i = 0; i < kThreads; ++i) {
      EXPECT_TRUE(together[i] == write_story(model, tokenizer, i, 1)) << path << ", thread " << i;
    }
  }
}

TEST(SharedModel, RunsOnFarMoreThreadsThanCores) {
  const Model model = Model::load(bundled_model());
  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  const int threads = std::min(16 * detail::available_cores(), 256);
  EXPECT_TRUE(write_story(model, tokenizer, 0, threads) == write_story(model, tokenizer, 0, 1));
}

}  // namespace
}  // namespace retain::test
