// generate with saved states, stop strings and turns, and score on a pipe.
#include <csignal>

#include "base/strings/utf8.hpp"
#include "cli/process.hpp"
#include "formats/state/envelope.hpp"
#include "retain/state_file.hpp"
#include "retain/tokenizer.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

const Words kGenerate = {"generate", "--threads", "1"};
const Words kSampled = {"It is a truth", "--seed", "5"};

std::string generate(const Words& arguments, std::string_view input = "") {
  const Exit exit = run_retain(kGenerate + arguments, input);
  EXPECT_EQ(exit.status, 0);
  EXPECT_EQ(exit.errors, "");
  return exit.out;
}

/// What a command that starts meanwhile does on SIGHUP, however the tests were started.
class Hangups {
 public:
  explicit Hangups(void (*action)(int)) : earlier_(std::signal(SIGHUP, action)) {}
  ~Hangups() { std::signal(SIGHUP, earlier_); }

 private:
  void (*earlier_)(int);
};

class SavedRun : public testing::Test {
 protected:
  std::uint64_t position() const {
    return detail::StateReader(state).number<std::uint64_t>("position");
  }
  /// How many tokens have been drawn.
  std::string draws() const {
    return std::to_string(detail::StateReader(state).number<std::uint64_t>("sampler.draws"));
  }

  ScratchFolder folder;
  fs::path state = folder / "state";
  Words save = {"--save-state", state};
  Words load = {"--load-state", state};
};

TEST_F(SavedRun, Of23TokensAnd37MorePrintsWhat60Would) {
  const Words controls = {"--temperature",        "1.2", "--top-k", "50",  "--top-p", "0.95",
                          "--repetition-penalty", "1.5", "--min-p", "0.02"};
  const std::string whole = generate(kSampled + controls + Words{"-n", "60"});
  const std::string first = generate(kSampled + controls + Words{"-n", "23"} + save);
  const std::string saved = read_file(state);
  EXPECT_EQ(first + generate(load + Words{"-n", "37"}), whole);
  EXPECT_EQ(first + generate(load + controls + Words{"-n", "37", "--seed", "5"}), whole);
  EXPECT_NE(first + generate(load + Words{"-n", "37", "--seed", "6"}), whole);
  EXPECT_NE(first + generate(load + Words{"-n", "37", "--repetition-penalty", "1"}), whole);
  EXPECT_EQ(read_file(state), saved);
}

TEST_F(SavedRun, MayBeCutAfterEveryTokenEvenWithinACharacter) {
  const Words noise = {"--temperature", "1000", "--seed", "3"};
  const std::string whole = generate(noise + Words{"-n", "40"});
  std::string pieces = generate(noise + Words{"-n", "0"} + save);
  int cuts_within_a_character = 0;
  for (int token = 1; token < 40; ++token) {
    const std::string piece = generate(load + save + Words{"-n", "1"});
    EXPECT_EQ(detail::valid_prefix(piece), piece.size());
    pieces += piece;
    cuts_within_a_character += TensorFile::load(state).tensors.count("notes.text.undecoded");
  }
  EXPECT_EQ(pieces + generate(load + Words{"-n", "1"}), whole);
  EXPECT_GT(cuts_within_a_character, 0);
}

TEST_F(SavedRun, TakesTheRestOfAPromptLaterEvenWithinACharacter) {
  const Words greedy = {"--temperature", "0", "-n", "20"};
  for (const auto& [start, rest] : {std::pair<std::string, std::string>("It is a", " truth"),
                                    {"It is a \xE6\xAD", "\xAA truth"}}) {
    EXPECT_EQ(generate(Words{"-", "-n", "0"} + save, start), "");
    EXPECT_EQ(generate(Words{rest} + load + greedy), generate(Words{start + rest} + greedy));
  }
}

TEST_F(SavedRun, NeitherGainsNorLosesTheSpaceThatLlamaPutsBeforeAText) {
  const ScratchFolder llama;
  llama.copy_model(bundled_model());
  write_file(llama / "tokenizer.json", read_file(test_data() / "tokenizers/llama.json"));
  const Words model = {"--model", llama.path(), "--seed", "2", "--temperature", "3"};
  const std::string whole = generate(model + Words{"It is a truth", "-n", "20"});
  generate(model + Words{"It is", "-n", "0"} + save);
  std::string pieces = generate(model + Words{" a truth", "-n", "0"} + load + save);
  int leading_spaces = 0;
  for (int token = 0; token < 20; ++token) {
    const std::string piece =
        generate(model + Words{"-n", "1"} + load + (token < 19 ? save : Words()));
    leading_spaces += piece.starts_with(' ') ? 1 : 0;
    pieces += piece;
  }
  EXPECT_EQ(pieces, whole);
  EXPECT_GT(leading_spaces, 0);
}

TEST_F(SavedRun, KeepsItsStopStringsAndWhatTheyHeldBack) {
  const std::string whole = generate(kSampled + Words{"-n", "60"});
  const std::size_t cut = generate(kSampled + Words{"-n", "23"}).size();
  const std::string stop = whole.substr(cut - 6, 14);
  const Words first_half = kSampled + Words{"-n", "23"} + save;
  EXPECT_EQ(generate(first_half + Words{"--stop", stop}), whole.substr(0, cut - 6));
  EXPECT_EQ(generate(load + Words{"-n", "37"}), "");
  EXPECT_EQ(generate(load + Words{"-n", "37", "--stop", ""}), whole.substr(cut - 6));
}

TEST_F(SavedRun, IsOneStreamOfABatchInAnotherProcess) {
  const Model model = Model::load(bundled_model());
  const Tokenizer tokenizer = Tokenizer::load(bundled_model());
  const std::string text = "It is a truth universally acknowledged, that a single man";
  std::vector<Stream> streams(8, Stream(model));
  std::vector<std::vector<Token>> prompts(8);
  std::vector<StreamItem> batch(8);
  for (std::size_t i = 0; i < 8; ++i) {
    prompts[i] = tokenizer.encode("<|begin|>" + text.substr(0, 8 * i + 1));
    batch[i] = {.stream = &streams[i], .tokens = prompts[i]};
  }
  Context context;
  Stream::feed_batch(context, batch);
  save_state(streams[3], state);
  const Words sampled = {"--seed", "1", "-n", "40"};
  EXPECT_EQ(generate(load + sampled), generate(Words{text.substr(0, 25)} + sampled));
}

TEST_F(SavedRun, IsRefusedByNameIfItIsCutAlteredOrForeign) {
  generate(kSampled + Words{"-n", "3"} + save);
  std::string bytes = read_file(state);
  const auto loading = [&](const std::string& content) {
    write_file(folder / "other", content);
    return run_retain({"generate", "--load-state", folder / "other", "--save-state", state});
  };
  EXPECT_TRUE(loading(bytes.substr(0, bytes.size() - 1)).refused("cut short"));
  EXPECT_TRUE(loading("").refused("other is empty"));
  EXPECT_TRUE(loading("Emma Woodhouse, handsome").refused("not a whole state file"));
  EXPECT_TRUE(loading(read_file(bundled_model() / "model.safetensors")).refused("not a state"));
  const ScratchFolder tuned;
  EXPECT_TRUE(run_retain(kGenerate + load +
                         Words{"--model", tuned.copy_model(bundled_model(), {{"norm_eps", 1e-5}})})
                  .refused("another model"));
  EXPECT_EQ(read_file(state), bytes);
  bytes[bytes.size() / 2] ^= 1;
  EXPECT_TRUE(loading(bytes).refused("altered"));
  EXPECT_TRUE(run_retain({"inspect", folder / "other"}).refused("altered"));
}

TEST_F(SavedRun, IsRefusedBeforeItStartsIfItCouldNotBeSaved) {
  EXPECT_TRUE(run_retain({"generate", "--save-state", folder / "absent/state"}).refused("absent"));
  EXPECT_TRUE(run_retain({"generate", "--save-state", folder.path()}).refused("directory"));
  EXPECT_TRUE(run_retain({"generate", "--save-state", "-"}).refused("need a file"));
  EXPECT_TRUE(run_retain({"generate", "--save-state", ""}).refused("name is empty"));
}

TEST_F(SavedRun, TakesThePlaceOfNothingButAStateOrAnEmptyFile) {
  const Words run = kGenerate + Words{"-n", "1"} + save;
  for (const std::string& other : {read_file(test_data() / "austen_logits.safetensors"),
                                   std::string(R"(It has {"format":"retain.state"} in it)")}) {
    write_file(state, other);
    EXPECT_TRUE(run_retain(run).refused("is not a state file"));
    EXPECT_TRUE(read_file(state) == other);
  }
  write_file(state, "");
  EXPECT_TRUE(run_retain(run, "", state).refused("where this run prints"));
  for (const char* printed_to : {"/dev/stdout", "/dev/stderr"}) {
    EXPECT_TRUE(
        run_retain({"generate", "--save-state", printed_to}).refused("where this run prints"));
  }
  EXPECT_EQ(run_retain(run).status, 0);
  write_file(state, read_file(state).substr(0, 200));
  EXPECT_EQ(run_retain(run).status, 0);
  EXPECT_EQ(position(), 2U);
}

TEST_F(SavedRun, KeepsThePermissionsOfTheEarlierFile) {
  write_file(state, "");
  for (const fs::perms mode : {fs::perms{0666}, fs::perms{0600}}) {
    fs::permissions(state, mode);
    generate(Words{"-n", "1"} + save);
    EXPECT_EQ(fs::status(state).permissions(), mode);
  }
}

TEST_F(SavedRun, IsDescribedByInspect) {
  generate(Words{"-n", "7", "--seed", "41", "--stop", "a\nb"} + save);
  const std::string table = run_retain({"inspect", state}).out;
  EXPECT_THAT(table, testing::ContainsRegex("position +8\n"));
  EXPECT_THAT(table, HasSubstr("seed 41"));
  EXPECT_THAT(table, HasSubstr("a\\x0Ab"));
}

TEST_F(SavedRun, GoesOnInAConvertedModelOnlyIfThatHasTheSameWeights) {
  const auto converted = [&](const std::string& weights) {
    const fs::path path = folder / weights;
    EXPECT_EQ(run_retain({"convert", "--model", bundled_model(), "-o", path, "--weights", weights,
                          "--no-calibration"})
                  .status,
              0);
    return Words{"--model", path};
  };
  const std::string first = generate(kSampled + Words{"-n", "23"} + save);
  EXPECT_EQ(first + generate(converted("bf16") + load + Words{"-n", "37"}),
            generate(kSampled + Words{"-n", "60"}));

  const Words q8 = converted("q8");
  EXPECT_TRUE(run_retain(kGenerate + q8 + load).refused("another type counts as another model"));
  const std::string first_q8 = generate(q8 + kSampled + Words{"-n", "23"} + save);
  EXPECT_EQ(first_q8 + generate(q8 + load + Words{"-n", "37"}),
            generate(q8 + kSampled + Words{"-n", "60"}));
  EXPECT_THAT(run_retain({"inspect", q8.back()}).out,
              testing::AllOf(HasSubstr("converted, version 1"), HasSubstr("in q8"),
                             HasSubstr(detail::StateReader(state).owner().fingerprint)));
}

TEST_F(SavedRun, StoppedByASignalGoesOnFromWhatItPrinted) {
  const Hangups usual(SIG_DFL);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    Process process(kGenerate + kSampled + Words{"-n", "-1"} + save, Process::Link::pipes);
    std::string printed = process.read_until(" ");
    process.signal(signal);
    process.signal(signal);
    printed += process.read_to_end();
    EXPECT_EQ(process.wait(), 0);
    const std::string whole = std::to_string(std::stoi(draws()) + 10);
    EXPECT_EQ(printed + generate(load + Words{"-n", "10"}),
              generate(kSampled + Words{"-n", whole}));
  }
}

TEST_F(SavedRun, StoppedWhileNobodyReadsItsOutputLeavesTheRestToTheNextRun) {
  Process process(kGenerate + kSampled + Words{"-n", "-1"} + save, Process::Link::pipes);
  process.narrow_output();
  std::string printed = process.read_until(" ");
  process.wait_until_idle();
  process.signal(SIGINT);
  wait_until([&] { return fs::exists(state); });
  printed += process.read_to_end();
  EXPECT_EQ(process.wait(), 0);
  EXPECT_EQ(TensorFile::load(state).tensors.count("notes.text.unwritten"), 1U);
  const std::string whole = std::to_string(std::stoi(draws()) + 10);
  printed += generate(load + save + Words{"-n", "0"});
  EXPECT_EQ(printed + generate(load + Words{"-n", "10"}), generate(kSampled + Words{"-n", whole}));
}

TEST_F(SavedRun, StoppedWithinAPromptKeepsAllThatItHasRead) {
  for (const std::string text : {"It is a truth", "It is a caf\xC3"}) {
    const Words run = Words{"-", "-n", "0", "--seed", "1"} + save;
    generate(run, text);
    const std::string expected = read_file(state);
    fs::remove(state);
    Process process(kGenerate + run, Process::Link::pipes);
    process.type(text);
    process.wait_until_idle();
    process.signal(SIGINT);
    EXPECT_THAT(process.read_to_end(), HasSubstr(std::to_string(text.size()) + " bytes"));
    EXPECT_EQ(process.wait(), 0);
    EXPECT_TRUE(read_file(state) == expected) << text;
  }
}

TEST_F(SavedRun, OfALongPromptIsTheSameFromAnArgumentOrAPipe) {
  std::string text;
  while (text.size() < 8300) text += " acknowledged";
  const Words run = Words{"-n", "0", "--seed", "1"} + save;
  generate(Words{"-"} + run, text);
  const std::string expected = read_file(state);
  generate(Words{text} + run);
  EXPECT_TRUE(read_file(state) == expected);
}

TEST_F(SavedRun, IsSavedIfItsTerminalIsClosedAtTheCueOrWithinAReply) {
  for (const auto action : {SIG_DFL, SIG_IGN}) {
    for (const bool is_replying : {false, true}) {
      fs::remove(state);
      const Hangups chosen(action);
      Process process(kGenerate + Words{"-i", "-n", is_replying ? "-1" : "4", "--seed", "5"} + save,
                      Process::Link::terminal);
      process.read_until("> ");
      process.type("It is a truth\n");
      process.read_until("It is a truth\r\n");
      process.read_until(is_replying ? " " : "\n> ");
      process.close_input();
      process.close_output();
      EXPECT_EQ(process.wait(), 0);
      EXPECT_GE(std::stoi(draws()), 1);
    }
  }
}

TEST_F(SavedRun, UnderNohupGoesOnAfterAHangup) {
  const Hangups ignored(SIG_IGN);
  Process process(kGenerate + Words{"-", "-n", "3", "--seed", "5"} + save, Process::Link::pipes);
  process.type("It is a truth");
  process.wait_until_idle();
  process.signal(SIGHUP);
  process.close_input();
  EXPECT_EQ(process.wait(), 0);
  EXPECT_EQ(draws(), "3");
}

TEST_F(SavedRun, IsLeftWholeIfTheOutputIsClosedOrFull) {
  generate(kSampled + Words{"-n", "1"} + save);
  Process process(kGenerate + load + Words{"-n", "-1"} + save, Process::Link::pipes);
  process.close_output();
  EXPECT_EQ(process.wait(), 2);
  EXPECT_TRUE(run_retain(kGenerate + load + save, "", "/dev/full").refused("is not saved"));
  EXPECT_EQ(draws(), "1");
}

TEST_F(SavedRun, InATerminalCtrlCEndsAReplyAndThenTheProgram) {
  Process process(kGenerate + Words{"-i", "-n", "-1", "--seed", "5"} + save,
                  Process::Link::terminal);
  process.read_until("> ");
  process.type("It is a truth\n");
  process.read_until("It is a truth\r\n");
  process.read_until(generate(kSampled + Words{"-n", "2"}));
  process.type("\x03");
  process.read_until("\n> ");
  EXPECT_FALSE(fs::exists(state));
  process.type("\x03");
  EXPECT_THAT(process.read_to_end(), HasSubstr("seed 5"));
  EXPECT_EQ(process.wait(), 0);
  EXPECT_GE(std::stoi(draws()), 2);
}

TEST_F(SavedRun, InATerminalCtrlDEnds) {
  Process process(kGenerate + Words{"-i", "-n", "4"} + save, Process::Link::terminal);
  process.read_until("> ");
  process.type("\n");
  process.read_until("\n> ");
  process.type("\x04");
  EXPECT_EQ(process.wait(), 0);
  EXPECT_EQ(position(), 5U);
}

TEST_F(SavedRun, TurnsAreWhatSeparateRunsWouldWrite) {
  const Words turn = Words{"-n", "9"} + save;
  std::string expected = generate(kSampled + turn) + "\n";
  for (const char* prompt : {" Emma said", "", " Then\nshe"}) {
    expected += generate(Words{prompt} + load + turn) + "\n";
  }
  const std::string lines = "Emma said\r\n\n Then\\\nshe";
  EXPECT_EQ(generate(kSampled + Words{"-i", "-n", "9"}, lines), expected);
  EXPECT_EQ(generate({"-i", "-n", "9", "--seed", "5"}, "It is a truth\n" + lines), expected);
  EXPECT_TRUE(run_retain({"generate", "-", "-i"}).refused("--interactive"));
}

TEST_F(SavedRun, ATurnGetsItsSpaceWithNoRecentTokensEvenInALaterRun) {
  const Words flags = Words{"-n", "0", "--repetition-window", "0", "--seed", "1"} + save;
  generate(Words{"It is a truth"} + flags);
  const std::string expected = read_file(state);
  generate(Words{"-i"} + flags, "It is\na\n");
  generate(Words{"-i"} + flags + load, "truth\n");
  EXPECT_TRUE(read_file(state) == expected);
}

TEST(StopStrings, EndTheTextAndAreLeftOutEvenAcrossTokens) {
  const Words run = kSampled + Words{"-n", "40"};
  const std::string whole = generate(run);
  const std::string stop = whole.substr(31, 17);
  EXPECT_EQ(generate(Words{"--stop", "[never,ever]", "--stop", stop} + run), whole.substr(0, 31));
  EXPECT_EQ(generate(run + Words{"--stop", whole.substr(31) + "never"}), whole);
  EXPECT_TRUE(run_retain({"generate", "--stop", "\xE6"}).refused("not valid UTF-8"));
}

TEST(ScoreLines, AnswersEachLineOfAPipeBeforeTheNextComes) {
  Process process({"score", "--lines", "--threads", "1"}, Process::Link::pipes);
  const auto next = [&] { return nlohmann::json::parse(process.read_until("\n")); };
  process.type("She was a very pretty girl.\nxq7 \"zz\\");
  const nlohmann::json usual = next();
  process.type("\xE6\xAD");
  process.type("\xAA\r\nno line break");
  const nlohmann::json odd = next();
  process.close_input();
  EXPECT_EQ(next()["line"], 3);
  EXPECT_EQ(process.read_to_end(), "");
  EXPECT_EQ(process.wait(), 0);

  EXPECT_EQ(usual["text"], "She was a very pretty girl.");
  EXPECT_EQ(odd["text"], "xq7 \"zz\\歪");
  EXPECT_EQ(odd["bytes"], 12);
  EXPECT_GT(odd["bits_per_byte"].get<double>(), 2 * usual["bits_per_byte"].get<double>());
}

TEST(ScoreLines, CutALongTextBetweenCharacters) {
  std::string shown;
  while (shown.size() < 4094) shown += " acknowledged";
  shown.resize(4094);
  EXPECT_EQ(run_retain({"score", "--lines"}, shown + "歪\n").json()["text"], shown);
}

TEST(ScoreLines, AddUpToTheWholeText) {
  const std::string long_line(9000, 'x');
  const std::string text = "It is a truth\nuniversally acknowledged\n" + long_line + "\nthat a";
  const nlohmann::json whole = run_retain({"score", "--json"}, text).json();
  std::istringstream lines(run_retain({"score", "--lines"}, text).out);
  double bits = 0;
  for (std::string line; std::getline(lines, line);) {
    EXPECT_THAT(line, StartsWith("{\"line\":"));
    EXPECT_LT(line.size(), long_line.size());
    bits += nlohmann::json::parse(line)["surprise"].get<double>();
  }
  EXPECT_NEAR(bits / static_cast<double>(text.size()), whole["bits_per_byte"].get<double>(), 1e-9);
  EXPECT_EQ(run_retain({"score", "--lines"}).out, "");
}

}  // namespace
}  // namespace retain::test
