#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/thread_pool.hpp"
#include "support/problem.hpp"

namespace retain::test {
namespace {

TEST(Context, TakesTheFastestPathUnlessTheEnvironmentForcesOne) {
  const std::vector<CodePath> paths = code_paths();
  unsetenv("RETAIN_CODE_PATH");
  EXPECT_EQ(Context().code_path(), std::ranges::find(paths, true, &CodePath::supported)->name);
  for (const CodePath& path : paths) {
    setenv("RETAIN_CODE_PATH", std::string(path.name).c_str(), 1);
    if (path.supported) {
      EXPECT_EQ(Context().code_path(), path.name);
    } else {
      EXPECT_TRUE(refuses([] { Context(); }, "RETAIN_CODE_PATH"));
    }
  }
  setenv("RETAIN_CODE_PATH", "mmx", 1);
  EXPECT_TRUE(refuses([] { Context(); }, "RETAIN_CODE_PATH is 'mmx'"));
  EXPECT_EQ(Context({.code_path = std::string(paths.back().name)}).code_path(), paths.back().name);
  unsetenv("RETAIN_CODE_PATH");
}

TEST(Context, StartsThreadsOnlyWhenAsked) {
  EXPECT_EQ(Context().threads(), 1);
  EXPECT_EQ(Context({.threads = 0}).threads(), detail::available_cores());
  EXPECT_TRUE(refuses([] { Context({.threads = -1}); }, "threads"));
}

TEST(ThreadPool, RunsEachTaskOnceAndOneAtATimeOnEachThread) {
  detail::ThreadPool pool(8);
  std::vector<std::atomic<int>> running(8);
  for (Index job = 0; job < 2000; ++job) {
    std::vector<int> runs(job % 23);
    pool.run(std::ssize(runs), [&](Index task, int thread) {
      runs[task] += ++running[thread];
      --running[thread];
    });
    ASSERT_THAT(runs, testing::Each(1));
  }
}

TEST(ThreadPool, WakesThreadsThatSleep) {
  detail::ThreadPool pool(3);
  for (int job = 0; job < 5; ++job) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    // No task ends until all three have begun, which takes three threads.
    std::atomic<int> threads_seen = 0;
    pool.run(3, [&](Index, int thread) {
      threads_seen |= 1 << thread;
      while (threads_seen != 0b111) std::this_thread::yield();
      if (thread != 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    });
    EXPECT_EQ(threads_seen, 0b111);
  }
}

}  // namespace
}  // namespace retain::test
