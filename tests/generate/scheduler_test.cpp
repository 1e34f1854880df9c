#include <cmath>
#include <set>

#include "base/strings/utf8.hpp"
#include "generate/serving.hpp"

namespace retain::test {
namespace {

TEST(Scheduler, WritesWhatASessionWrites) {
  Context context;
  for (const Model& model : models_to_serve()) {
    Scheduler scheduler(model);
    for (std::uint64_t seed = 0; seed < 4; ++seed) {
      // Long enough to grow, and to pass the trained length.
      const GenerateOptions options = {
          .max_tokens = seed == 0 ? 600 : 30,
          .sampling = {.repetition_penalty = seed == 1 ? 1.5 : 1, .seed = seed},
          .stop = std::vector<std::string>(seed == 2 ? 1 : 0, "e")};
      Request request = {"It is a truth", options.max_tokens, options.sampling, *options.stop};
      Session text(model);
      const Answer answer = ask(scheduler, request);
      EXPECT_EQ(answer.text(), text.generate(context, "It is a truth", options).text());
      EXPECT_EQ(answer.usage.completion_tokens, text.generation().tokens_written);
      EXPECT_EQ(answer.events.back().ending, text.generation().ending);
      for (const Event& event : answer.events) {
        EXPECT_EQ(detail::valid_prefix(event.text), event.text.size());
      }

      const std::vector<Message> messages = opening("What is <|end|>?");
      request.prompt = messages;
      Session chat(model, {.system = messages[0].content});
      EXPECT_EQ(ask(scheduler, request).text(),
                chat.reply(context, messages[1].content, options).text());
    }
  }
}

TEST(Scheduler, GivesTheSameBitsAloneAndInACrowd) {
  for (const Model& model : models_to_serve()) {
    Scheduler scheduler(model, {.context = {.threads = 2}, .most_live = 20});
    std::vector<std::pair<Request, Job>> crowd;
    for (Index i = 0; i < 33; ++i) {
      Request request = chat_request(opening(std::string(i * 9, 'a') + question_of(i % 5)), i);
      request.choices = 1 + i % 3;
      request.echo = i % 8 == 0;
      if (i % 7 == 3) request.prompt = some_tokens(model, i * 10, i % 2);
      crowd.emplace_back(request, scheduler.submit(request));
      if (i % 4 == 0) scheduler.step();
    }
    for (auto& [request, job] : crowd) {
      EXPECT_TRUE(finish(scheduler, std::move(job)).events == ask_cold(model, request).events);
    }
    EXPECT_EQ(scheduler.statistics().completed, 33);
    EXPECT_EQ(scheduler.statistics().live_bytes, 0U);
  }
}

TEST(Scheduler, ReadsOnlyTheLastExchangeOfALongConversation) {
  for (const Model& model : models_to_serve()) {
    SCOPED_TRACE(model.info().dialect);
    Scheduler scheduler(model);
    std::vector<Message> messages = opening(question_of(0));
    const auto expect_cached = [&](const std::vector<Message>& asked, Index known, bool checks) {
      const Answer answer = ask(scheduler, chat_request(asked));
      if (known > 0) {
        EXPECT_GE(answer.usage.cached_tokens,
                  length_of(model, {asked.begin(), asked.begin() + known}));
      }
      EXPECT_TRUE(!checks || answer.events == ask_cold(model, chat_request(asked)).events);
      return answer.text();
    };
    for (Index turn = 0; turn < 50; ++turn) {
      const bool checks = turn < 8 || turn == 49;
      const std::string reply = expect_cached(messages, std::ssize(messages) - 2, checks);
      if (checks) {
        std::vector<Message> edited = messages;
        edited.back().content = "\nOr not?";
        expect_cached(edited, std::ssize(edited) - 1, true);
      }
      messages.insert(messages.end(), {{"assistant", reply}, {"user", question_of(turn + 1)}});
    }
    expect_cached(opening("And now something else."), 1, true);
  }
}

TEST(Scheduler, GoesOnWhenTheTemplateRewritesTheLastReply) {
  const ScratchFolder folder;
  folder.copy_model(bundled_model());
  write_file(folder / "chat_template.jinja",
             "{% for m in messages %}{{ m.role }}: "
             "{{ m.content[3:] if m.role == 'assistant' else m.content }}\n{% endfor %}"
             "{% if add_generation_prompt %}assistant: I think that{% endif %}");
  const Model model = Model::load(folder.path());
  Scheduler scheduler(model);
  std::vector<Message> messages = opening(question_of(0));
  const Index known = length_of(model, messages);
  const std::string reply = ask(scheduler, chat_request(messages)).text();
  messages.insert(messages.end(), {{"assistant", reply}, {"user", question_of(1)}});
  const Answer answer = ask(scheduler, chat_request(messages));
  EXPECT_GE(answer.usage.cached_tokens, known);
  EXPECT_TRUE(answer.events == ask_cold(model, chat_request(messages)).events);
}

TEST(Scheduler, KeepsAStateWhereTwoPromptsParted) {
  const Model model = with_letters("granitemoehybrid_nope");
  Scheduler scheduler(model);
  std::vector<Token> prompt = some_tokens(model, 100);
  for (const Token turn : {1, 2, 3}) {
    prompt[70] = turn;
    const Request request = {prompt, 4, {.seed = 1}};
    const Answer answer = ask(scheduler, request);
    EXPECT_EQ(answer.usage.cached_tokens, turn == 3 ? 70 : 0);
    EXPECT_TRUE(answer.events == ask_cold(model, request).events);
  }
}

TEST(Scheduler, HoldsOneCopyOfAConversationThatCanBeCut) {
  const Model model = with_trained_length(Model::load(chat_model()), 4096);
  const ScratchFolder folder;
  const PrefixCache cache({.directory = folder.path(), .write_through = true});
  Scheduler scheduler(model, {}, cache);
  std::vector<Message> messages = opening(question_of(0));
  for (Index turn = 1; turn < 9; ++turn) {
    const std::string reply = ask(scheduler, chat_request(messages)).text();
    messages.insert(messages.end(), {{"assistant", reply}, {"user", question_of(turn)}});
  }
  EXPECT_EQ(cache.statistics().states, 2);  // With that of the system prompt.
  EXPECT_EQ(cache.statistics().files, 2);
}

TEST(Scheduler, KeepsTheSystemPromptPastTheTrainedLength) {
  const Model model = Model::load(chat_model());
  const std::vector<Message> messages = opening(std::string(400, '?'));
  Request request = chat_request(messages);
  request.max_tokens = 1;
  const Answer answer = ask_cold(model, request);
  EXPECT_GT(answer.usage.tokens_out_of_sight, 100);
  EXPECT_EQ(answer.usage.tokens_out_of_sight, answer.usage.prompt_tokens - 256);

  // The same tokens with no system prompt to keep give other bits, and do not find its states.
  Scheduler scheduler(model);
  ask(scheduler, request);
  request.prompt = ChatTemplate(model.tokenizer()).encode(messages);
  const Answer unkept = ask(scheduler, request);
  EXPECT_EQ(unkept.usage.cached_tokens, 0);
  EXPECT_NE(unkept.events[0].likeliest, answer.events[0].likeliest);
}

TEST(Scheduler, GivesEachChoiceItsOwnSeedAndReadsThePromptOnce) {
  for (const Model& model : models_to_serve()) {
    Scheduler scheduler(model);
    Request request = chat_request(opening("Why?"), 5);
    request.choices = 3;
    const Answer all = ask(scheduler, request);
    EXPECT_EQ(scheduler.statistics().tokens_read, all.usage.prompt_tokens);
    EXPECT_EQ(all.usage.completion_tokens, std::ssize(all.events));
    for (Index i = 0; i < 3; ++i) {
      EXPECT_EQ(all.text(i), ask_cold(model, chat_request(opening("Why?"), 5 + i)).text());
    }
  }
}

TEST(Scheduler, ScoresAPromptAsTheLogitsDo) {
  Context context;
  const Model model = Model::load(chat_model());
  const std::vector<Token> prompt = some_tokens(model, 210);
  const Floats logits = logits_of(context, model, prompt);
  Scheduler scheduler(model);
  ask(scheduler, {prompt, 0});
  const Answer answer =
      ask(scheduler, {.prompt = prompt, .max_tokens = 0, .logprobs = 2, .echo = true});
  ASSERT_EQ(answer.events.size(), prompt.size() + 1);
  EXPECT_FALSE(answer.events.front().logprob);
  EXPECT_EQ(answer.events.back(), Event{.ending = Ending::length});
  for (std::size_t t = 1; t < prompt.size(); ++t) {
    const auto row = std::span(logits).subspan((t - 1) * 317, 317);
    double total = 0;
    for (const double logit : row) total += std::exp(logit);
    const Event& event = answer.events[t];
    EXPECT_TRUE(event.is_prompt && event.token == prompt[t]);
    EXPECT_NEAR(*event.logprob, row[prompt[t]] - std::log(total), 1e-6);
    ASSERT_EQ(event.likeliest.size(), 2U);
    EXPECT_EQ(event.likeliest[0].token, std::ranges::max_element(row) - row.begin());
    EXPECT_EQ(
        std::ranges::count_if(row, [&](float x) { return x > row[event.likeliest[1].token]; }), 1);
  }
}

TEST(Scheduler, PenalisesAndBiasesAsOpenAiDefines) {
  Context context;
  const Model model = Model::load(bundled_model());
  const std::vector<Token> prompt = model.tokenizer().encode("It is a truth");
  const Answer answer = ask_cold(model, {.prompt = prompt,
                                         .max_tokens = 40,
                                         .sampling = {.temperature = 0},
                                         .presence_penalty = -1,
                                         .frequency_penalty = 0.75,
                                         .logit_bias = {{prompt[1], 6}}});
  Stream stream(model);
  std::span<const float> logits = stream.feed(context, prompt);
  std::multiset<Token> written;
  for (const Event& event : answer.events) {
    Floats row(logits.begin(), logits.end());
    row[prompt[1]] += 6;
    for (const Token token : std::set(written.begin(), written.end())) {
      row[token] -= 0.75F * static_cast<float>(written.count(token)) - 1;
    }
    ASSERT_EQ(event.token, std::ranges::max_element(row) - row.begin());
    logits = stream.feed(context, {&*written.insert(*event.token), 1});
  }
  EXPECT_GT(written.count(prompt[1]), 1U);
}

/// It cannot end by itself.
Request endless() {
  return {"It is", GenerateOptions::kNoLimit, {.seed = 1}, {}, 0, 0, {{1, -100}}};
}

TEST(Scheduler, ServesAShortPromptWhileALongOneIsRead) {
  const Model model = Model::load(chat_model());
  Scheduler scheduler(model);
  Job writing = scheduler.submit(endless());
  while (writing.take().empty()) scheduler.step();
  const Job long_one = scheduler.submit({some_tokens(model, 200'000), 1});
  while (scheduler.statistics().tokens_read < 300) scheduler.step();
  Job short_one = scheduler.submit({"It", 1});
  while (short_one.take().empty()) scheduler.step();
  EXPECT_FALSE(writing.take().empty());
  EXPECT_EQ(long_one.usage().completion_tokens, 0);
}

TEST(Scheduler, PausesForASlowReaderAndStopsForOneThatHasLeft) {
  Scheduler scheduler(Model::load(chat_model()));
  Request request = endless();
  request.most_unread = 5;
  std::optional<Job> job = scheduler.submit(request);
  Job cancelled = scheduler.submit(request);
  for (int round = 0; round < 2; ++round) {
    while (scheduler.step()) {
    }
    EXPECT_EQ(job->take().size(), 5U);
  }
  job.reset();
  cancelled.cancel();
  EXPECT_EQ(finish(scheduler, std::move(cancelled)).events.back().ending, Ending::cancelled);
  EXPECT_EQ(scheduler.statistics().tokens_written, 15);
  EXPECT_EQ(scheduler.statistics().cancelled, 2);
  EXPECT_EQ(scheduler.statistics().live, 0);
}

TEST(Scheduler, QueuesAndRefusesAtItsLimits) {
  const Model model = Model::load(chat_model());
  std::optional<Scheduler> scheduler(std::in_place, model,
                                     SchedulerOptions{.most_live = 1, .most_queued = 1});
  Job live = scheduler->submit(endless());
  Job queued = scheduler->submit(endless());
  EXPECT_THROW(scheduler->submit(endless()), Busy);
  scheduler->step();
  EXPECT_EQ(scheduler->statistics().queued, 1);
  const std::size_t each = scheduler->statistics().live_bytes;
  while (live.usage().completion_tokens < 600) scheduler->step();
  EXPECT_LE(live.usage().state_bytes, each);
  scheduler.reset();
  EXPECT_EQ(queued.take().back().ending, Ending::cancelled);

  Scheduler narrow(model, {.live_bytes = each * 5 / 2});
  const std::array jobs = {narrow.submit(endless()), narrow.submit(endless()),
                           narrow.submit(endless())};
  narrow.step();
  EXPECT_EQ(narrow.statistics().live, 2);
  Request three = endless();
  three.choices = 3;
  EXPECT_TRUE(refuses([&] { narrow.submit(three); }, "fewer choices"));
  narrow.stop();
  EXPECT_THROW(narrow.submit(endless()), Busy);
}

TEST(Scheduler, RefusesAWrongRequestAlone) {
  const Model model = Model::load(chat_model());
  Scheduler scheduler(model, {.token_limit = 100});
  const Request good = chat_request(opening("Why?"));
  Job job = scheduler.submit(good);
  const std::vector<std::pair<Request, const char*>> wrong = {
      {{std::vector<Token>{317}}, "vocabulary"},
      {{std::vector<Token>()}, "no token"},
      {{std::vector<Message>()}, "empty"},
      {{opening("\xFF")}, "UTF-8"},
      {{some_tokens(model, 100)}, "token limit"},
      {{"a", -2}, "max_tokens"},
      {{"a", 1, {.top_p = 0}}, "top_p"},
      {{.prompt = "a", .presence_penalty = NAN}, "presence_penalty"},
      {{.prompt = "a", .logit_bias = {{-1, 0}}}, "logit_bias"},
      {{.prompt = "a", .choices = 0}, "choices"},
      {{.prompt = "a", .logprobs = 21}, "logprobs"},
      {{.prompt = "a", .tenant = "b"}, "tenant"}};
  for (const auto& one : wrong)
    EXPECT_TRUE(refuses([&] { scheduler.submit(one.first); }, one.second));
  EXPECT_TRUE(finish(scheduler, std::move(job)).events == ask_cold(model, good).events);
  const Usage full = ask(scheduler, endless()).usage;
  EXPECT_EQ(full.prompt_tokens + full.completion_tokens, 100);
}

TEST(Scheduler, FailsOnlyTheRequestWhoseLogitsAreNaN) {
  const ScratchFolder folder;
  folder.copy_model(chat_model());
  TensorFile weights = TensorFile::load(folder / "model.safetensors");
  Tensor& embedding = weights.tensors.at("model.embed_tokens.weight");
  std::vector<std::uint16_t> rows(embedding.size());
  embedding.bytes.copy(reinterpret_cast<char*>(rows.data()), embedding.bytes.size());
  rows[embedding.dims[1] * 5] = 0x7FC0;
  embedding = tensor_of("BF16", embedding.dims, rows);
  write_tensors(weights, folder / "model.safetensors");
  const Model model = Model::load(folder.path());

  Scheduler scheduler(model);
  const Request good = {std::vector<Token>{7, 8}, 6, {.seed = 1}};
  Job bad = scheduler.submit({std::vector<Token>{7, 5, 9}});
  EXPECT_TRUE(ask(scheduler, good).events == ask_cold(model, good).events);
  EXPECT_FALSE(bad.is_done());
  EXPECT_TRUE(refuses([&] { bad.take(); }, "NaN"));
  EXPECT_TRUE(bad.is_done());
  EXPECT_EQ(scheduler.statistics().failed, 1);
}

}  // namespace
}  // namespace retain::test
