#include "retain/session.hpp"

#include "retain/state_file.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

using testing::ElementsAre;

class Writing : public testing::Test {
 protected:
  static GenerateOptions seeded(Index tokens) { return {tokens, {.seed = 5}}; }
  std::string write(const GenerateOptions& options) {
    return Session(model).generate(context, kPrompt, options).text();
  }

  static constexpr std::string_view kPrompt = "It is a truth";
  Context context;
  Model model = Model::load(bundled_model());
};

TEST_F(Writing, IsWhatAStreamASamplerAndADecoderWrite) {
  Stream stream(model);
  Sampler sampler({.temperature = 0.8, .seed = 5});
  TextDecoder decoder(model.tokenizer(), {.is_at_start = false});
  std::vector<Token> tokens = model.tokenizer().encode(std::string("<|begin|>").append(kPrompt));
  const Index read = std::ssize(tokens);
  std::string expected;
  for (int step = 0; step < 40; ++step) {
    tokens = {sampler.sample(stream.feed(context, tokens))};
    expected += decoder.push(tokens[0]);
  }

  Session session(model);
  std::string text;
  for (const std::string_view piece : session.generate(context, kPrompt, seeded(40))) text += piece;
  EXPECT_EQ(text, expected);
  EXPECT_EQ(session.generation().tokens_read, read);
  EXPECT_EQ(session.generation().tokens_written, 40);
  EXPECT_EQ(session.generation().ending, Ending::length);
}

TEST_F(Writing, FeedsTheBeginTokenOnce) {
  const std::vector<Token> expected = model.tokenizer().encode("<|begin|>It");
  EXPECT_EQ(Session(model).encode("It"), expected);
  EXPECT_EQ(Session(model).encode("<|begin|>It"), expected);
  Session session(model);
  session.feed(context, session.encode(""));
  EXPECT_EQ(session.encode("<|begin|>It"), model.tokenizer().encode("It"));
}

TEST_F(Writing, TakesItsDefaultsFromTheSavedStateAndThenTheModel) {
  Session session(Model::load(chat_model()));
  session.generate(context, kPrompt, {.sampling = {.top_p = 0.5, .seed = 9}, .stop = {{"zz"}}});
  const SamplerOptions chosen = {.temperature = 0.6, .top_k = 30, .top_p = 0.5, .seed = 9};
  EXPECT_EQ(session.generation().sampling, chosen);

  Session resumed(session.stream().model());
  resumed.load(session.save());
  resumed.generate(context, "");
  EXPECT_EQ(resumed.generation().sampling, chosen);
  session.generate(context, "");
  EXPECT_EQ(session.generation().sampling.top_p, 1);
}

TEST_F(Writing, GoesOnFromAFileOrAForkAsItWouldHaveWithAStopAcrossTheCut) {
  const std::string whole = write(seeded(60));
  const std::size_t cut = write(seeded(23)).size();
  GenerateOptions first = seeded(23);
  first.stop = {whole.substr(cut - 6, 14)};
  EXPECT_EQ(write(first), whole.substr(0, cut));

  first.pause = true;
  Session session(model), resumed(model);
  EXPECT_EQ(session.generate(context, kPrompt, first).text(), whole.substr(0, cut - 6));
  resumed.load(session.save());
  EXPECT_EQ(resumed.generate(context, "").text(), "");
  EXPECT_EQ(resumed.generation().ending, Ending::stop);
  EXPECT_EQ(Session(session).generate(context, "", seeded(37)).text(), whole.substr(cut - 6));
}

TEST_F(Writing, StopsAtAnEndTokenThatIsNotSpecial) {
  const std::vector<Token> written = model.tokenizer().encode(write({1, {.temperature = 0}}));
  ASSERT_EQ(written.size(), 1U);
  const ScratchFolder folder;
  Session session(Model::load(folder.copy_model(bundled_model(), {{"eos_token_id", written}})));
  EXPECT_EQ(session.generate(context, kPrompt, {.sampling = {.temperature = 0}}).text(), "");
  EXPECT_EQ(session.generation().ending, Ending::stop);
}

TEST_F(Writing, StopsAtASpecialTokenThatAStopStringSpellsEvenAcrossAFile) {
  const Model chatty = Model::load(chat_model());
  GenerateOptions options = {.max_tokens = 1, .sampling = {.temperature = 9, .top_k = 0}};
  std::string next;
  for (options.sampling.seed = 0; next.size() != 1; ++*options.sampling.seed) {
    // Until the model writes <|turn|>, which shows as nothing, and then one letter.
    Session session(chatty);
    const bool shows = !session.generate(context, "It", options).text().empty();
    Stream stream(chatty);
    if (shows || load_state(stream, session.save()).sampler->state().recent.back() != 0) continue;
    next = session.generate(context, "", options).text();
  }
  --*options.sampling.seed;
  options.pause = true;
  for (const std::string& stop :
       {std::string("<|turn|>"), "<|turn|>" + next, std::string("turn")}) {
    options.stop = {stop};
    Session session(chatty), resumed(chatty);
    EXPECT_EQ(session.generate(context, "It", options).text(), "");
    EXPECT_EQ(session.generation().ending == Ending::stop, stop == "<|turn|>");
    resumed.load(session.save());
    EXPECT_EQ(resumed.generate(context, "", {1}).text(), stop == "<|turn|>" + next ? "" : next);
  }
}

TEST_F(Writing, WritesNoTokenOnceCancelled) {
  Session session(model);
  Pieces pieces = session.generate(context, kPrompt, seeded(GenerateOptions::kNoLimit));
  pieces.begin();
  const std::uint64_t position = session.stream().position();
  session.cancel();
  EXPECT_EQ(pieces.text(), "");
  EXPECT_EQ(session.stream().position(), position);
  EXPECT_EQ(session.generation().ending, Ending::cancelled);
}

TEST_F(Writing, LosesNoTextToAReaderThatThrows) {
  Session session(model);
  Pieces pieces = session.generate(context, kPrompt, seeded(20));
  const auto full = [](std::string_view /*text*/) { throw Error("the disk is full"); };
  EXPECT_TRUE(refuses([&] { session.step(context, full); }, "the disk is full"));
  EXPECT_EQ(pieces.text(), write(seeded(20)));
}

TEST_F(Writing, KeepsTheNotesOfOthers) {
  Stream stream(model);
  Session session(model);
  session.load(save_state(stream, {.notes = {{"my.note", "kept"}}}));
  session.generate(context, kPrompt, seeded(3)).text();
  EXPECT_EQ(load_state(stream, session.save()).notes["my.note"], "kept");
}

TEST_F(Writing, RefusesBadOptionsAndChangesNothing) {
  Session session(model);
  session.generate(context, kPrompt, seeded(3)).text();
  const std::vector<std::byte> before = session.save();
  const auto with = [&](const GenerateOptions& options) {
    return [&, options] { session.generate(context, "more", options); };
  };
  EXPECT_TRUE(refuses(with({.max_tokens = -2}), "max_tokens"));
  EXPECT_TRUE(refuses(with({.sampling = {.top_p = 0}}), "top_p"));
  EXPECT_TRUE(refuses(with({.stop = {{"\xFF"}}}), "not valid UTF-8"));
  EXPECT_TRUE(refuses([&] { session.reply(context, "Hello"); }, "not a conversation"));
  EXPECT_EQ(session.save(), before);
  EXPECT_THAT(session.messages(), ElementsAre());
}

}  // namespace
}  // namespace retain::test
