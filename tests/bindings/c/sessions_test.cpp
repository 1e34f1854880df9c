#include "bindings/c/handles.hpp"
#include "retain/scorer.hpp"
#include "retain/session.hpp"

namespace retain::test {
namespace {

class CSession : public testing::Test {
 protected:
  static Owned<retain_session> make(const retain_model* of, retain_session_options options = {}) {
    options.struct_size = sizeof options;
    return {retain_session_destroy, retain_session_create, of, &options};
  }
  static std::string saved_session(const retain_session* session) {
    return saved_by(std::bind_front(retain_session_save_buffer, session));
  }
  static std::string text_of(const std::vector<std::byte>& bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  std::string rest(retain_session* session) const {
    std::string whole;
    const char* piece = nullptr;
    std::size_t length = 0;
    while (ok(retain_session_next(session, context, &piece, &length)) && piece != nullptr) {
      whole.append(piece, length);
    }
    return whole;
  }

  /// Saved with a stop string, and the start of it held back.
  std::string paused() {
    Session session(Model::load(bundled_model()));
    const std::string text = Session(session).generate(theirs, "Emma", {9, {.seed = seed}}).text();
    session.generate(theirs, "Emma", {9, {.seed = seed}, {{text.substr(3) + "\1"}}, true}).text();
    return text_of(session.save());
  }

  Context theirs;
  Owned<retain_context> context = c_context();
  Owned<retain_model> model = c_model(bundled_model());
  const std::uint64_t seed = 5;
  const std::int64_t count = 30;
  retain_generate_options seeded = {
      .struct_size = sizeof seeded, .max_tokens = &count, .seed = &seed};
};

TEST_F(CSession, WritesWhatCppWritesWithEachOption) {
  const double penalty = 1.3, temperature = 1.1, top_p = 0.9, min_p = 0.01;
  const std::int64_t window = 9, top_k = 40;
  const char* stop = "\1";
  const retain_generate_options all = {sizeof all,   &count, &penalty, &window,
                                       &temperature, &top_k, &top_p,   &min_p,
                                       &seed,        &stop,  1,        1};
  const GenerateOptions same = {
      count, {penalty, window, temperature, top_k, top_p, min_p, seed}, {{stop}}, true};
  for (const auto& [ours, cpp] : {std::pair(all, same), {seeded, {count, {.seed = seed}}}}) {
    Session expected(Model::load(bundled_model()));
    const auto session = make(model);
    ASSERT_TRUE(ok(retain_session_generate(session, context, "Emma", 4, &ours)));
    EXPECT_EQ(rest(session), expected.generate(theirs, "Emma", cpp).text());
    EXPECT_EQ(saved_session(session), text_of(expected.save()));

    retain_generation generation = {.struct_size = sizeof generation};
    ASSERT_TRUE(ok(retain_session_get_generation(session, &generation)));
    EXPECT_EQ(generation.ending, RETAIN_ENDING_LENGTH);
    EXPECT_EQ(generation.position, expected.stream().position());
  }
}

TEST_F(CSession, GoesOnFromAFileWithItsStopStringAndHeldBackText) {
  const std::string file = paused();
  Session expected(Model::load(bundled_model()));
  expected.load(std::as_bytes(std::span(file)));
  const auto session = make(model);
  ASSERT_TRUE(ok(retain_session_load_buffer(session, file.data(), file.size())));
  EXPECT_EQ(saved_session(session), file);
  ASSERT_TRUE(ok(retain_session_generate(session, context, nullptr, 0, nullptr)));
  EXPECT_EQ(rest(session), expected.generate(theirs, "").text());
}

TEST_F(CSession, APlainStreamSavesWhatItLoadedUntilItMoves) {
  const std::string file = paused();
  const auto stream = c_stream(model);
  const auto sampler = c_sampler(model);
  for (retain_sampler* companion : {static_cast<retain_sampler*>(sampler), {}}) {
    ASSERT_TRUE(ok(retain_stream_load_buffer(stream, companion, file.data(), file.size())));
    EXPECT_EQ(saved(stream, companion), file);
  }
  const retain_token token = 7;
  ASSERT_TRUE(ok(retain_stream_feed(stream, context, &token, 1, nullptr)));
  EXPECT_THAT(file, testing::HasSubstr("text.unprinted"));
  EXPECT_THAT(saved(stream), testing::Not(testing::HasSubstr("text.unprinted")));
  EXPECT_THAT(saved(stream), testing::HasSubstr("text.stop.0"));
}

TEST_F(CSession, HoldsAConversationUpToItsTokenLimit) {
  const retain_stream_options small = {.struct_size = sizeof small, .token_limit = 200, .keep = 9};
  const auto session = make(c_model(chat_model()), {.system = "Be brief.", .stream = &small});
  Session expected(Model::load(chat_model()), {"Be brief.", {.token_limit = 200, .keep = 9}});
  ASSERT_TRUE(ok(retain_session_reply(session, context, "Who?", 4, &seeded)));
  const Owned<retain_session> fork(retain_session_destroy, retain_session_fork, session);
  const std::string reply = expected.reply(theirs, "Who?", {count, {.seed = seed}}).text();
  EXPECT_EQ(rest(session), reply);
  EXPECT_EQ(rest(fork), reply);

  const std::string endless(300, '?');
  EXPECT_TRUE(fails(retain_session_reply(session, context, endless.data(), endless.size(), nullptr),
                    "token limit is 200", RETAIN_ERROR_TOKEN_LIMIT));
  EXPECT_EQ(saved_session(session), text_of(expected.save()));
}

TEST_F(CSession, AScorerAddsUpAsInCpp) {
  Scorer expected(Model::load(bundled_model()), {.length = 3});
  expected.add(theirs, "It is a truth universally");
  const retain_scorer_options options = {.struct_size = sizeof options, .length = 3};
  const Owned<retain_scorer> scorer(retain_scorer_destroy, retain_scorer_create, model, &options);
  ASSERT_TRUE(ok(retain_scorer_add_text(scorer, context, "It is a tr", 10, 0)));
  ASSERT_TRUE(ok(retain_scorer_add_text(scorer, context, "uth universally", 15, 1)));
  retain_score total = {.struct_size = sizeof total};
  ASSERT_TRUE(ok(retain_scorer_get_total(scorer, &total)));
  EXPECT_EQ(total.perplexity, expected.total().perplexity());
  EXPECT_EQ(total.bits_per_byte, expected.total().bits_per_byte());
}

TEST_F(CSession, AStreamKeepsFourTokensBesideANewWindowUnlessToldOtherwise) {
  const Owned<retain_model> windowed(retain_model_destroy, retain_model_with_mask,
                                     c_model(chat_model()), RETAIN_MASK_WINDOW, 8);
  const Model same = Model::load(chat_model()).with_mask(Mask::window, 8);
  const std::vector<Token> tokens = some_tokens(same, 40);
  for (const auto& [given, kept] : {std::pair<int, int>(0, 4), {RETAIN_KEEP_NONE, 0}, {7, 7}}) {
    const auto stream = c_stream(windowed, {.keep = given});
    const float* logits = nullptr;
    ASSERT_TRUE(ok(retain_stream_feed(stream, context, tokens.data(), tokens.size(), &logits)));
    Stream expected(same, {.keep = kept});
    const std::span<const float> row = expected.feed(theirs, tokens);
    EXPECT_TRUE(same_bits({logits, row.size()}, row));
  }
}

}  // namespace
}  // namespace retain::test
