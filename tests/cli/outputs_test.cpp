// No command destroys an input, or another run's work.
#include <fcntl.h>
#include <sys/file.h>

#include <csignal>
#include <fstream>

#include "cli/process.hpp"
#include "retain/session.hpp"
#include "retain/state_file.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using Words = std::vector<std::string>;

class EveryOutput : public testing::Test {
 protected:
  void SetUp() override {
    TensorFile inputs;
    for (const char* name : {"q", "k", "v"}) {
      inputs.tensors[name] = make_tensor("", {1, 1, 8, 4}, normal(32, *name));
    }
    write_tensors(inputs, a_case);
    write_tensors({"", {{"input_ids", tensor_of<Index>("I64", {3}, {1, 2, 3})}}, {}}, ids);
    write_file(text, "It is a truth universally acknowledged.\n");
  }

  /// Each lacks only the name of the file to write.
  std::vector<Words> with_model() const {
    return {{"score", "--model", model, "--ids", ids, "--logits"},
            {"convert", "--model", model, "--weights", "bf16", "-o"},
            {"generate", "--model", model, "-n", "1", "--save-state"},
            {"chat", "--model", model, "--save-state"},
            {"check", "--model", model, "--tokens", "4", "--report"},
            {"resolution", "--model", model, text, "--plot"}};
  }
  std::vector<Words> with_case() const {
    return {{"apply", a_case, "-o"},
            {"check", a_case, "--report"},
            {"check", a_case, "--plot"},
            {"resolution", a_case, "--plot"}};
  }
  std::vector<Words> all() const {
    std::vector<Words> commands = with_model();
    std::ranges::move(with_case(), std::back_inserter(commands));
    return commands;
  }

  static Exit write_to(Words command, const fs::path& path) {
    command.push_back(path);
    return run_retain(command);
  }

  static void expect_kept(const std::vector<Words>& commands, const fs::path& path,
                          const std::string& complaint) {
    const std::string before = read_file(path);
    for (const Words& command : commands) {
      EXPECT_TRUE(write_to(command, path).refused(complaint)) << command[0] << ' ' << path;
      ASSERT_TRUE(read_file(path) == before) << command[0] << ' ' << path;
    }
  }

  const ScratchFolder folder;
  const ScratchFolder model_folder;
  const fs::path model = model_folder.copy_model(bundled_model());
  const fs::path a_case = folder / "case.safetensors";
  const fs::path ids = folder / "ids.safetensors";
  const fs::path text = folder / "text";
};

TEST_F(EveryOutput, SparesTheModelsFilesUnderAnyName) {
  write_file(model / "notes.svg", "Not ours");
  for (const char* name : {"model.safetensors", "config.json", "tokenizer.json", "notes.svg"}) {
    expect_kept(with_model(), model / name, "is the input");
  }
  fs::create_symlink(model / "tokenizer.json", folder / "soft.html");
  fs::create_hard_link(model / "tokenizer.json", folder / "hard.svg");
  fs::create_symlink(model / "generation_config.json", folder / "dangling");
  expect_kept(with_model(), folder / "soft.html", "is the input");
  expect_kept(with_model(), folder / "hard.svg", "is the input");
  expect_kept(with_model(), model / "generation_config.json", "a part of the input");
  expect_kept(with_model(), folder / "dangling", "a part of the input");
}

TEST_F(EveryOutput, SparesItsOtherInputs) {
  fs::create_hard_link(a_case, folder / "link");
  expect_kept(with_case(), folder / "link", "is the input");
  ASSERT_EQ(run_retain({"apply", a_case, "-o", folder / "out"}).status, 0);
  expect_kept({{"apply", a_case, "--initial-state", folder / "out", "-o"}}, folder / "out",
              "is the input");
  for (const Words& command : all()) {
    EXPECT_TRUE(write_to(command, "/dev/stdin").refused("is standard input")) << command[0];
  }
  EXPECT_TRUE(run_retain({"apply", a_case, "-o", "-"}, "", a_case).refused("is the input"));
  EXPECT_TRUE(write_to({"check", "--report"}, "/dev/stdout").refused("where this run prints"));
  EXPECT_TRUE(write_to({"check", "--report", folder / "x", "--plot"}, folder / "./x")
                  .refused("is named twice"));
}

TEST_F(EveryOutput, SparesAFileOfAnotherKindThatItDoesNotRead) {
  fs::copy(a_case, folder / "other.safetensors");
  fs::copy(text, folder / "novel.txt");
  fs::copy(test_data() / "tensors/plain.pt", folder / "plain.pt");
  for (const char* name : {"other.safetensors", "novel.txt", "plain.pt"}) {
    expect_kept(all(), folder / name, "would lose it");
  }
  expect_kept({{"check", "--report"}, {"resolution", "--plot"}}, a_case, "would lose it");

  const fs::path blobs = folder / "models--a--b/blobs";
  fs::create_directories(blobs);
  fs::copy(test_data() / "converted/version_1/q4.safetensors", blobs / "0123");
  fs::create_symlink(blobs / "0123", folder / "cached");
  expect_kept(with_model(), folder / "cached", "Hugging Face cache");
}

TEST_F(EveryOutput, ReplacesItsOwnKindUnlessThatIsReadOnlyOrHeld) {
  for (const Words& command : all()) {
    if (command[0] == "chat") continue;  // This model has no template.
    const fs::path path = model / "earlier";
    fs::remove(path);
    for (int time = 0; time < 2; ++time) {
      const Exit exit = write_to(command, path);
      ASSERT_EQ(exit.errors, "") << command[0];
    }
    {
      const detail::PathClaim claim(path);
      expect_kept({command}, path, "in use by another run");
    }
    fs::permissions(path, fs::perms::owner_read);
    expect_kept({command}, path, "read-only");
  }
}

TEST(AStateThatARunHolds, IsRefusedToOtherRunsAndToTheLibraryUntilThatEnds) {
  const ScratchFolder folder;
  const fs::path state = folder / "state";
  fs::create_symlink(state, folder / "link");
  const Stream stream(Model::load(bundled_model()));
  const auto run = [](const fs::path& path) {
    return run_retain({"generate", "-n", "1", "--save-state", path});
  };
  for (const bool exists : {false, true}) {
    {
      Words arguments = {"generate", "-i", "It", "-n", "1", "--save-state", state};
      if (exists) arguments.insert(arguments.end(), {"--load-state", state});
      Process first(arguments, Process::Link::pipes);
      first.read_until("\n");
      EXPECT_TRUE(run(state).refused("in use by another run"));
      EXPECT_TRUE(run(folder / "link").refused("in use by another run"));
      EXPECT_TRUE(refuses([&] { save_state(stream, state); }, "in use by another run"));
      EXPECT_EQ(run(folder / "beside").status, 0);
      EXPECT_EQ(run_retain({"generate", "-n", "1", "--load-state", state}).status, exists ? 0 : 2);
      first.signal(SIGKILL);
      first.wait();
    }
    EXPECT_EQ(run(state).status, 0);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 3);
  }
}

TEST(TheLibrary, DoesNotSaveOverWhatAnotherRunHasMadeOfALoadedState) {
  const ScratchFolder folder;
  const fs::path state = folder / "state";
  const Words go_on = {"generate", "-n", "1", "--load-state", state, "--save-state", state};
  ASSERT_EQ(run_retain({"generate", "-n", "1", "--save-state", state}).status, 0);
  Context context;
  Session session(Model::load(bundled_model()));
  session.load(state);
  const Session fork = session;
  for (int time = 0; time < 2; ++time) {
    session.generate(context, "It", {.max_tokens = 1}).text();
    session.save(state);
  }
  fork.save(state);

  ASSERT_EQ(run_retain(go_on).status, 0);
  const std::string theirs = read_file(state);
  fs::create_symlink(state, folder / "link");
  EXPECT_TRUE(refuses([&] { session.save(state); }, "saved by another run"));
  EXPECT_TRUE(refuses([&] { fork.save(folder / "link"); }, "saved by another run"));
  EXPECT_TRUE(read_file(state) == theirs);
  session.save(folder / "beside");
  session.load(state);
  session.save(state);
}

TEST(TheLibrary, SavesOverNothingButAStateThatIsNotReadOnly) {
  const ScratchFolder folder;
  const Stream stream(Model::load(folder.copy_model(bundled_model())));
  for (const char* name : {"model.safetensors", "tokenizer.json"}) {
    EXPECT_TRUE(refuses([&] { save_state(stream, folder / name); }, "is not a state file"));
  }
  save_state(stream, folder / "state");
  fs::permissions(folder / "state", fs::perms::owner_read);
  EXPECT_TRUE(refuses([&] { save_state(stream, folder / "state"); }, "read-only"));
}

TEST(ASave, ClearsWhatAKilledOneLeftAndNothingElse) {
  const ScratchFolder folder;
  for (const char* name : {"retain-1.partial", "retain-2.partial", "retain-mine.partial"}) {
    write_file(folder / name, "x");
  }
  const detail::Descriptor in_use(open((folder / "retain-2.partial").c_str(), O_WRONLY));
  ASSERT_EQ(flock(in_use.get(), LOCK_EX), 0);
  ASSERT_EQ(run_retain({"generate", "-n", "1", "--save-state", folder / "state"}).status, 0);
  EXPECT_FALSE(fs::exists(folder / "retain-1.partial"));
  EXPECT_TRUE(fs::exists(folder / "retain-2.partial"));
  EXPECT_TRUE(fs::exists(folder / "retain-mine.partial"));
}

TEST(AModelThatIsCutShortUnderARun, GivesTheRightTextOrIfMappedStatus2) {
  const ScratchFolder folder;
  const Words arguments = {"generate", "--model", folder.path(), "--temperature", "0", "-n"};
  const auto start = [&](const char* count) {
    Words all = arguments;
    all.insert(all.end(), {count, "-i", "It"});
    return std::make_unique<Process>(all, Process::Link::pipes);
  };
  const fs::path weights = folder.copy_model(bundled_model()) / "model.safetensors";
  std::vector<std::string> replies;
  for (const bool is_cut : {false, true}) {
    const auto run = start("3");
    run->wait_until_idle();
    if (is_cut) fs::resize_file(weights, 0);
    run->type("was\n");
    run->close_input();
    replies.push_back(run->read_to_end());
    EXPECT_EQ(run->wait(), 0);
  }
  EXPECT_EQ(replies[0], replies[1]);

  folder.copy_model(bundled_model());
  // The hole is no part of any tensor, and the byte after it keeps it from ending the file.
  fs::resize_file(weights, detail::kSmallFile);
  std::ofstream(weights, std::ios::app) << ' ';
  const auto run = start("-1");
  run->read_until(" ");
  fs::resize_file(weights, 0);
  run->close_input();
  EXPECT_THAT(run->read_to_end(), testing::HasSubstr("overwritten while it was in use"));
  EXPECT_EQ(run->wait(), 2);
}

}  // namespace
}  // namespace retain::test
