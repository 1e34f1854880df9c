// The command is killed, its disk fills up, or nobody reads what it prints.
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <thread>

#include "cli/process.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using Arguments = std::vector<std::string>;
using testing::HasSubstr;

/// Each writes the same bytes to `file` every time.
std::vector<Arguments> writers_of(const fs::path& file) {
  return {{"convert", "--weights", "f32", "-o", file},
          {"generate", "It", "-n", "1", "--seed", "1", "--save-state", file}};
}

/// Of the kind that the command writes.
std::string earlier_file(const Arguments& writer) {
  return read_file(test_data() / (writer[0] == "convert" ? "converted/version_1/q4.safetensors"
                                                         : "version_1.state"));
}

TEST(Killed, AtAnyMomentLeavesTheEarlierFileOrTheWholeNewOne) {
  constexpr int kMoments = 20;
  const ScratchFolder folder;
  for (const Arguments& arguments : writers_of(folder / "file")) {
    write_file(folder / "file", earlier_file(arguments));
    const auto start = std::chrono::steady_clock::now();
    ASSERT_EQ(run_retain(arguments).status, 0);
    const auto duration = std::chrono::steady_clock::now() - start;
    const std::string whole = read_file(folder / "file");

    for (int moment = 0; moment < kMoments; ++moment) {
      write_file(folder / "file", earlier_file(arguments));
      {
        const Process killed_at_the_brace(arguments, Process::Link::pipes);
        std::this_thread::sleep_for(duration * moment / kMoments);
      }
      const std::string left = read_file(folder / "file");
      EXPECT_TRUE(left == earlier_file(arguments) || left == whole)
          << arguments[0] << ' ' << moment;
      for (const fs::path& other : fs::directory_iterator(folder.path())) {
        if (other.filename() == "file") continue;
        EXPECT_TRUE(read_file(other) == whole || run_retain({"inspect", other}).refused("again"));
        fs::remove(other);
      }
    }
  }
}

TEST(ALimitOnFiles, IsNamedAndLeavesTheEarlierFileAndNothingElse) {
  const ScratchFolder folder;
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  for (const Arguments& arguments : writers_of(folder / "file")) {
    write_file(folder / "file", earlier_file(arguments));
    const rlimit low = {30'000, usual.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &low), 0);
    const Exit exit = run_retain(arguments);
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
    EXPECT_EQ(exit.status, 2);
    EXPECT_THAT(exit.errors, HasSubstr("file: File too large"));
    EXPECT_TRUE(read_file(folder / "file") == earlier_file(arguments));
    EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
  }
}

TEST(AClosedPipe, IsNamedByEachCommand) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(pipe(ends.data()), 0);
  close(ends[0]);
  const detail::Descriptor unread(ends[1]);
  for (const Arguments& arguments :
       std::vector<Arguments>{{"generate", "-n", "-1"},
                              {"tokenize"},
                              {"score", "--lines"},
                              {"inspect"},
                              {"convert", "--weights", "f32", "-o", "-"}}) {
    EXPECT_TRUE(run_retain(arguments, "It is a truth\n", detail::concat("/dev/fd/", unread.get()))
                    .refused("standard output: Broken pipe"));
  }
}

}  // namespace
}  // namespace retain::test
