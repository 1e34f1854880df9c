#include <numeric>

#include "generate/guesser.hpp"
#include "retain/session.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

using detail::Guesser;

std::vector<Token> counting(Token first, Index count) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

std::vector<Token> guess_of(const Guesser& guesser) {
  std::vector<Token> room(8);
  room.resize(guesser.guess(room, 0.5F));
  return room;
}

TEST(Guesser, GoesOnFromTheLongestMatch) {
  Guesser guesser;
  guesser.read(counting(0, 100));
  EXPECT_THAT(guess_of(guesser), testing::IsEmpty());
  guesser.read(std::vector<Token>{28, 29, 500, 501});
  guesser.read(counting(10, 20));
  EXPECT_EQ(guess_of(guesser), counting(30, 6));
  for (const Token token : counting(30, 10)) guesser.follow(token);
  EXPECT_EQ(guess_of(guesser), counting(40, 8));
  guesser.follow(700);
  EXPECT_THAT(guess_of(guesser), testing::IsEmpty());
}

TEST(Guesser, ForgetsWhatIsOutOfReach) {
  Guesser guesser;
  guesser.read(counting(0, 3 * Guesser::kReach + 5));
  guesser.read(counting(Guesser::kReach, 20));
  EXPECT_THAT(guess_of(guesser), testing::IsEmpty());
  guesser.read(counting(2 * Guesser::kReach + 100, 20));
  EXPECT_EQ(guess_of(guesser), counting(2 * Guesser::kReach + 120, 6));
}

TEST(Guesser, StopsGuessingWhereMatchesDoNotGoOn) {
  Guesser guesser;
  std::vector<Index> sizes;
  for (Token round = 0; round < 200; ++round) {
    guesser.read(std::vector<Token>{1, 2, 3, 4});
    sizes.push_back(std::ssize(guess_of(guesser)));
    guesser.follow(100 + round);
  }
  EXPECT_EQ(sizes[1], 1);
  EXPECT_EQ(sizes.back(), 0);
}

/// Each piece, and the saved session after every seventh.
std::vector<std::string> trace_of(Session& session, Pieces pieces) {
  std::vector<std::string> trace;
  for (const std::string_view piece : pieces) {
    trace.emplace_back(piece);
    if (trace.size() % 8 != 7) continue;
    const std::vector<std::byte> saved = session.save();
    trace.emplace_back(reinterpret_cast<const char*>(saved.data()), saved.size());
  }
  return trace;
}

TEST(Drafts, ChangeNoPieceAndNoSavedByteOfAText) {
  Context context;
  const Model model = Model::load(bundled_model());
  for (const double temperature : {0.0, 0.2}) {
    const GenerateOptions options = {200, {.temperature = temperature, .seed = 3}};
    Session plain(model, {.draft = 0});
    Session drafting(model);
    EXPECT_TRUE(trace_of(drafting, drafting.generate(context, "I am sure I", options)) ==
                trace_of(plain, plain.generate(context, "I am sure I", options)));
    EXPECT_EQ(plain.generation().tokens_guessed, 0);
    EXPECT_GT(drafting.generation().tokens_guessed, 0);
  }
}

TEST(Drafts, ChangeNoReplyOfAConversationThatIsSavedAndForked) {
  Context context;
  const Model model = Model::load(chat_model());
  const GenerateOptions options = {90, {.temperature = 0, .seed = 1}};
  Session plain(model, {.draft = 0});
  Session drafting(model, {.draft = 32});
  Index guessed = 0;
  for (int turn = 0; turn < 6; ++turn) {
    EXPECT_TRUE(trace_of(drafting, drafting.reply(context, "Again, again.", options)) ==
                trace_of(plain, plain.reply(context, "Again, again.", options)));
    guessed += drafting.generation().tokens_guessed;
    if (turn == 1) drafting.load(drafting.save());
    if (turn == 3) drafting = Session(drafting);
  }
  EXPECT_GT(guessed, 0);
}

TEST(Drafts, GoOnInAForkMadeBetweenTwoGuessedTokens) {
  Context context;
  Session session(Model::load(bundled_model()));
  Pieces pieces = session.generate(context, "I am sure I", {200, {.temperature = 0}});
  while (session.generation().tokens_guessed < 10) ASSERT_NE(pieces.begin(), pieces.end());
  Session fork = session;
  EXPECT_EQ(Pieces(fork, context).text(), pieces.text());
}

TEST(Drafts, HaveALimit) {
  EXPECT_THAT([] { Session(Model::load(bundled_model()), {.draft = 33}); },
              testing::ThrowsMessage<Error>("draft must be from 0 to 32, not 33"));
}

}  // namespace
}  // namespace retain::test
