#include <sstream>

#include "cli/process.hpp"
#include "retain/session.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using testing::HasSubstr;

class Chat : public testing::Test {
 protected:
  std::vector<std::string> command(const std::vector<std::string>& more) const {
    std::vector<std::string> words = {"chat", "--model", chat_model(), "--threads", "1"};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  /// The JSON object of each turn.
  std::vector<nlohmann::json> turns(std::vector<std::string> flags, std::string_view input) const {
    flags.insert(flags.end(), {"--json", "-n", "10"});
    const Exit exit = run_retain(command(flags), input);
    EXPECT_EQ(exit.status, 0) << exit.errors;
    std::vector<nlohmann::json> all;
    std::istringstream lines(exit.out);
    for (std::string line; std::getline(lines, line);) all.push_back(nlohmann::json::parse(line));
    return all;
  }

  std::vector<Message> saved_messages() const {
    Session session(Model::load(chat_model()));
    session.load(state);
    return {session.messages().begin(), session.messages().end()};
  }

  ScratchFolder folder;
  fs::path state = folder / "state";
};

TEST_F(Chat, AnswersEachLineAsTheLibraryDoes) {
  Context context;
  Session session(Model::load(chat_model()), {.system = "Be brief."});
  const std::vector<std::string> flags = {"--system", "Be brief.", "--seed", "4"};
  const std::vector<nlohmann::json> all = turns(flags, "Who?\nWhy?\n");
  ASSERT_EQ(all.size(), 2U);
  EXPECT_EQ(all[0]["content"], session.reply(context, "Who?", {10, {.seed = 4}}).text());
  EXPECT_EQ(all[1]["content"], session.reply(context, "Why?", {10, {.seed = 4}}).text());
  EXPECT_EQ(all[1]["finish_reason"], name_of(session.generation().ending));
  EXPECT_EQ(turns(flags, "\uFEFFWho?\r\nWhy?"), all);

  const Exit plain =
      run_retain(command({"--system", "Be brief.", "--seed", "4", "-n", "10"}), "Who?");
  EXPECT_EQ(plain.out, all[0]["content"].get<std::string>() + "\n");
}

TEST_F(Chat, SavesAndResumes) {
  const std::vector<nlohmann::json> whole =
      turns({"--system", "Be", "--seed", "4"}, "Who?\nWhy?\n");
  turns({"--system", "Be", "--seed", "4", "--save-state", state}, "Who?\n");
  EXPECT_EQ(turns({"--load-state", state}, "Why?\n").at(0), whole.at(1));
  EXPECT_TRUE(
      run_retain(command({"--load-state", state, "--system", "No"})).refused("another system"));
  EXPECT_TRUE(run_retain({"generate", "--model", chat_model(), "--load-state", state})
                  .refused("retain chat"));
}

TEST_F(Chat, SaysOnceThatItIsPastTheTrainedLength) {
  const std::string line = std::string(150, '?') + "\n";
  const Exit exit = run_retain(command({"-n", "2"}), line + line + line + line);
  EXPECT_EQ(exit.status, 0);
  EXPECT_THAT(exit.errors, HasSubstr("past the trained length of 256 tokens"));
  EXPECT_EQ(std::ranges::count(exit.errors, '\n'), 1);
}

TEST_F(Chat, SavesTheTurnsBeforeALineThatItRefuses) {
  const Exit exit =
      run_retain(command({"-n", "2", "--save-state", state}), "Who?\ncaf\xE9\nWhy?\n");
  EXPECT_EQ(exit.status, 2);
  EXPECT_THAT(exit.errors, HasSubstr("offset 8"));
  EXPECT_EQ(saved_messages().size(), 2U);
}

TEST_F(Chat, NamesAModelWithoutATemplate) {
  EXPECT_TRUE(run_retain({"chat"}, "Who?\n").refused("with --model"));
  EXPECT_TRUE(run_retain({"chat", "--model", bundled_model()}, "Who?\n").refused("chat template"));
}

TEST_F(Chat, InATerminalCtrlCEndsOnlyTheReply) {
  const ScratchFolder endless;
  endless.copy_model(bundled_model());
  write_file(endless / "chat_template.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}");
  Process chat({"chat", "--model", endless.path(), "-n", "-1", "--save-state", state},
               Process::Link::terminal);
  for (int turn = 0; turn < 2; ++turn) {
    chat.read_until("> ");
    chat.type("It is a truth\n");
    chat.read_until(" the ");
    chat.type("\x03");
  }
  chat.read_until("> ");
  chat.type("\x04");
  chat.read_to_end();
  EXPECT_EQ(chat.wait(), 0);
  Session session(Model::load(endless.path()));
  session.load(state);
  EXPECT_EQ(session.messages().size(), 4U);
}

TEST_F(Chat, AModelsControlCharactersDoNotReachATerminal) {
  const std::vector<std::string> noise = {"generate", "--temperature", "1000", "--seed", "1",
                                          "-n",       "2000"};
  const std::string controls = "\a\b\x0E\x1B\x7F";
  EXPECT_NE(run_retain(noise).out.find('\x1B'), std::string::npos);
  Process run(noise, Process::Link::terminal);
  const std::string shown = run.read_until("\r\n[2,000 tokens");
  EXPECT_THAT(shown, HasSubstr("\\x1B"));
  EXPECT_EQ(shown.find_first_of(controls), std::string::npos);
}

TEST_F(Chat, InATerminalALineCanBeEditedAndRecalled) {
  if (RETAIN_HAS_LIBEDIT == 0) GTEST_SKIP() << "This build has no libedit.";
  Process chat(command({"-n", "0", "--save-state", state}), Process::Link::terminal);
  chat.read_until("> ");
  for (const char* keys : {"Wé?\x1B[D\x1B[Dh\n", "\x1B[A\x7F!\n"}) {
    chat.type(keys);
    chat.read_until("\n");  // Until then, a cue is only the same line drawn again.
    chat.read_until("> ");
  }
  chat.type("\x04");
  chat.read_to_end();
  EXPECT_EQ(chat.wait(), 0);
  EXPECT_EQ(saved_messages().at(0).content, "Whé?");
  EXPECT_EQ(saved_messages().at(2).content, "Whé!");
}

}  // namespace
}  // namespace retain::test
