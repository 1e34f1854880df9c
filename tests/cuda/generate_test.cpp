// Sessions, scorers and schedulers on the GPU, against those on the CPU.
#include "cuda/device.hpp"
#include "generate/serving.hpp"
#include "retain/retain.h"
#include "retain/scorer.hpp"

namespace retain::test {
namespace {

class CudaGenerate : public DeviceTest {
 protected:
  std::string write(Session& session, std::string_view prompt, const GenerateOptions& options) {
    return session.generate(host_, prompt, options).text();
  }

  Context host_;
};

Model on_gpu(const Model& model) { return model.with_backend(Backend::cuda); }

TEST_F(CudaGenerate, WritesTheCpusTextAndGoesOnFromItsState) {
  const GenerateOptions first = {4, {.repetition_penalty = 1.5, .top_k = 30, .seed = 1}};
  const GenerateOptions second = {3, {.temperature = 2, .seed = 2}};
  for (const Model& model : models_to_serve()) {
    SCOPED_TRACE(model.info().dialect);
    Session cpu(model);
    Session gpu(on_gpu(model));
    EXPECT_EQ(write(gpu, "it is", first), write(cpu, "it is", first));
    // The GPU has drawn the next token already, under the first options.
    EXPECT_EQ(write(gpu, "", second), write(cpu, "", second));
    const std::vector<std::byte> from_cpu = cpu.save();
    cpu.load(gpu.save());
    gpu.load(from_cpu);
    EXPECT_EQ(write(gpu, "", {3}), write(cpu, "", {3}));
  }
}

TEST_F(CudaGenerate, DraftsChangeNoTextAndNoSavedByte) {
  const auto expect_no_change = [&](const Model& model, const auto& prompt,
                                    const GenerateOptions& options) {
    SCOPED_TRACE(model.info().dialect);
    Session plain(on_gpu(model), {.draft = 0});
    Session drafting(plain.stream().model());
    EXPECT_EQ(drafting.generate(host_, prompt, options).text(),
              plain.generate(host_, prompt, options).text());
    EXPECT_GT(drafting.generation().tokens_guessed, 0);
    EXPECT_EQ(drafting.save(), plain.save());
  };
  // A penalty below 1 makes even random weights repeat themselves.
  expect_no_change(
      Model::load(chat_model()), "abab",
      {14, {.repetition_penalty = 0.01, .repetition_window = 2, .temperature = 30, .seed = 3}});

  // So hot that the seed alone decides. Five tokens go on as the prompt did, and the rest do not.
  const Model hybrid = with_letters("granitemoehybrid_nope");
  Sampler sampler({.temperature = 1e9, .seed = 3});
  std::vector<Token> prompt(10);
  for (int i = 0; i < 5; ++i) {
    prompt[i] = prompt[i + 5] = sampler.sample(Floats(hybrid.info().vocabulary));
  }
  expect_no_change(hybrid, prompt, {8, {.temperature = 1e9, .seed = 3}});
}

TEST_F(CudaGenerate, HoldsTheCpusConversation) {
  const Model model = Model::load(chat_model());
  Session cpu(model);
  Session gpu(on_gpu(model));
  const GenerateOptions options = {3, {.top_p = 0.9, .seed = 4}};
  for (const char* message : {"Hi", "So?"}) {
    EXPECT_EQ(gpu.reply(host_, message, options).text(), cpu.reply(host_, message, options).text());
  }
}

TEST_F(CudaGenerate, ScoresAsTheCpuDoesAndToTheBitInAnyPieces) {
  const Model model = with_letters("fla_default");
  const std::vector<Token> tokens = some_tokens(model, 7);
  const auto score = [&](const Model& scored, Index feed, std::span<float> logits) {
    Scorer scorer(scored, {.length = 5, .feed = feed});
    scorer.add(host_, tokens, logits);
    EXPECT_EQ(scorer.total().scored_tokens, 5);
    return scorer.total().nats;
  };
  Floats wanted(tokens.size() * model.info().vocabulary);
  Floats found = wanted;
  const Model gpu = on_gpu(model);
  const double nats = score(gpu, 192, found);
  EXPECT_NEAR(nats, score(model, 192, wanted), 1e-4);
  EXPECT_THAT(found, testing::Pointwise(testing::FloatNear(1e-4F), wanted));
  EXPECT_EQ(score(gpu, 2, {}), nats);

  Scorer scorer(gpu);
  scorer.add(host_, std::span(tokens).first(1));
  EXPECT_THAT([&] { scorer.add(host_, std::vector<Token>{-1}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("outside the model's vocabulary")));
}

void expect_alike(const Answer& found, const Answer& wanted) {
  ASSERT_EQ(found.events.size(), wanted.events.size());
  for (std::size_t i = 0; i < wanted.events.size(); ++i) {
    const Event& event = found.events[i];
    EXPECT_EQ(event.token, wanted.events[i].token);
    EXPECT_NEAR(event.logprob.value_or(1), wanted.events[i].logprob.value_or(1), 1e-4);
    EXPECT_TRUE(std::ranges::equal(event.likeliest, wanted.events[i].likeliest, {},
                                   &LikelyToken::token, &LikelyToken::token));
  }
}

TEST_F(CudaGenerate, ServesARequestInACrowdAsAloneAndAsTheCpuDoes) {
  const Model model = with_letters("granitemoehybrid_nope");
  const Model gpu = on_gpu(model);
  const Request requests[] = {
      {.prompt = "ab", .max_tokens = 3, .sampling = {.seed = 1}, .choices = 2, .logprobs = 2},
      {.prompt = "cde",
       .max_tokens = 4,
       .sampling = {.temperature = 0},
       .presence_penalty = 2,
       .frequency_penalty = 2,
       .logit_bias = {{5, 50}, {6, 50}, {7, 50}},
       .logprobs = 0},
      {.prompt = "fgh", .max_tokens = 1, .sampling = {.seed = 2}, .logprobs = 1, .echo = true}};
  Scheduler scheduler(gpu);
  std::vector<Job> jobs;
  for (const Request& request : requests) jobs.push_back(scheduler.submit(request));
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const Answer answer = finish(scheduler, std::move(jobs[i]));
    EXPECT_EQ(answer.events, ask_cold(gpu, requests[i]).events);
    expect_alike(answer, ask_cold(model, requests[i]));
  }
}

Request request_for(const char* prompt) {
  return {.prompt = prompt, .max_tokens = 2, .sampling = {.seed = 1}, .logprobs = 1};
}

TEST_F(CudaGenerate, ACachedPrefixGivesAColdRunsBitsAndIsNotTheCpus) {
  for (const Model& model : models_to_serve()) {
    SCOPED_TRACE(model.info().dialect);
    const Model gpu = on_gpu(model);
    const PrefixCache cache;
    Scheduler on_cpu(model, {}, cache);
    Scheduler scheduler(gpu, {}, cache);
    ask(on_cpu, request_for("1234"));
    EXPECT_EQ(ask(scheduler, request_for("1234")).usage.cached_tokens, 0);
    const Answer warm = ask(scheduler, request_for("123456"));
    EXPECT_EQ(warm.usage.cached_tokens, 4);
    EXPECT_EQ(warm.events, ask_cold(gpu, request_for("123456")).events);
  }
}

TEST_F(CudaGenerate, APrefixComesBackFromDisk) {
  const Model gpu = on_gpu(Model::load(chat_model()));
  const ScratchFolder folder;
  const PrefixCache cache({.memory_bytes = 0, .directory = folder.path(), .write_through = true});
  Scheduler scheduler(gpu, {}, cache);
  ask(scheduler, request_for("1234"));
  EXPECT_EQ(ask(scheduler, request_for("123456")).events,
            ask_cold(gpu, request_for("123456")).events);
  EXPECT_EQ(cache.statistics().disk_hits, 1);
}

std::string text_in_c(const retain_model* model) {
  retain_context* context = nullptr;
  retain_session* session = nullptr;
  const std::int64_t tokens = 4;
  const std::uint64_t seed = 1;
  retain_generate_options options = {};
  options.struct_size = sizeof options;
  options.max_tokens = &tokens;
  options.seed = &seed;
  EXPECT_EQ(retain_context_create(nullptr, &context), RETAIN_OK);
  EXPECT_EQ(retain_session_create(model, nullptr, &session), RETAIN_OK);
  EXPECT_EQ(retain_session_generate(session, context, "So", 2, &options), RETAIN_OK);
  std::string text;
  for (const char* piece = ""; piece != nullptr;) {
    text += std::exchange(piece, nullptr);
    EXPECT_EQ(retain_session_next(session, context, &piece, nullptr), RETAIN_OK);
  }
  retain_session_destroy(session);
  retain_context_destroy(context);
  return text;
}

TEST_F(CudaGenerate, WorksFromC) {
  retain_model* model = nullptr;
  retain_model* placed = nullptr;
  ASSERT_EQ(retain_model_load(chat_model().c_str(), &model), RETAIN_OK);
  EXPECT_EQ(retain_model_with_backend(model, 2, &placed), RETAIN_ERROR_ARGUMENT);
  ASSERT_EQ(retain_model_with_backend(model, RETAIN_BACKEND_CUDA, &placed), RETAIN_OK);
  retain_model_info info = {};
  info.struct_size = sizeof info;
  EXPECT_EQ(retain_model_get_info(placed, &info), RETAIN_OK);
  EXPECT_EQ(info.backend, RETAIN_BACKEND_CUDA);
  EXPECT_THAT(text_in_c(placed), testing::AllOf(text_in_c(model), testing::Ne("")));
  std::size_t size = 0;
  EXPECT_EQ(retain_stream_memory_size(placed, nullptr, &size), RETAIN_ERROR_ARGUMENT);
  EXPECT_THAT(retain_last_error(), testing::HasSubstr("cannot lie in the caller's"));
  retain_model_destroy(placed);
  retain_model_destroy(model);
}

}  // namespace
}  // namespace retain::test
