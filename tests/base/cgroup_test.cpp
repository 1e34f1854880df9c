#include "base/cgroup.hpp"

#include <cmath>

#include "support/files.hpp"

namespace retain::test {
namespace {

constexpr const char* kUnifiedMount =
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

class ControlGroups : public testing::Test {
 protected:
  void put(const std::string& name, const std::string& text) const {
    fs::create_directories((root_ / name).parent_path());
    write_file(root_ / name, text);
  }
  void join(const std::string& groups, const std::string& mounts) const {
    put("proc/self/cgroup", groups);
    put("proc/self/mountinfo", mounts);
  }
  void set(const std::string& name, const std::string& text) const {
    put("sys/fs/cgroup/" + name, text + "\n");
  }
  double cores() const { return detail::cgroup_cpu_quota(root_.path().c_str()); }
  double bytes() const { return detail::cgroup_memory_bytes(root_.path().c_str()); }

 private:
  ScratchFolder root_;
};

TEST_F(ControlGroups, LimitNothingWhereThereAreNoneOrTheySetNoLimit) {
  EXPECT_EQ(cores(), INFINITY);
  join("0::/a\n", kUnifiedMount);
  set("a/cpu.max", "max 100000");
  set("a/memory.max", "max");
  set("a/memory.high", "");
  EXPECT_EQ(cores(), INFINITY);
  EXPECT_EQ(bytes(), INFINITY);
}

TEST_F(ControlGroups, GrantTheLeastOfAllAboveInVersion2) {
  join("0::/a.slice/b c/job:1\n", kUnifiedMount);
  set("a.slice/b c/job:1/cpu.max", "400000 100000");
  set("a.slice/b c/job:1/memory.max", "9000");
  set("other/cpu.max", "1000 100000");
  EXPECT_EQ(cores(), 4);
  EXPECT_EQ(bytes(), 9000);
  set("a.slice/cpu.max", "75000 50000");
  set("a.slice/b c/memory.high", "8000");
  EXPECT_EQ(cores(), 1.5);
  EXPECT_EQ(bytes(), 8000);
  set("memory.max", "7000");
  EXPECT_EQ(bytes(), 7000);
}

TEST_F(ControlGroups, AreTheMountItselfInANamespace) {
  join("0::/\n", kUnifiedMount);
  set("cpu.max", "50000 100000");
  EXPECT_EQ(cores(), 0.5);
}

TEST_F(ControlGroups, EachHaveTheirOwnMountInVersion1) {
  join("0::/u\n5:cpuset:/s\n4:memory:/m/n\n3:cpuacct,cpu:/c/d\n1:name=systemd:/x\n",
       "31 30 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
       "32 30 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
       "33 30 0:29 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
       "34 30 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
  for (const std::string group : {"cpu,cpuacct/c/d", "cpu,cpuacct/c", "cpuset"}) {
    set(group + "/cpu.cfs_period_us", "100000");
  }
  set("cpu,cpuacct/c/d/cpu.cfs_quota_us", "-1");
  set("cpu,cpuacct/c/cpu.cfs_quota_us", "250000");
  set("cpuset/cpu.cfs_quota_us", "1000");
  set("memory/m/n/memory.limit_in_bytes", "9223372036854771712");
  set("memory/m/memory.limit_in_bytes", "5000");
  EXPECT_EQ(cores(), 2.5);
  EXPECT_EQ(bytes(), 5000);
}

TEST_F(ControlGroups, AreFoundBelowWhatAContainerMounts) {
  const std::string mount = "33 30 0:29 /docker/ab /sys/fs/cgroup/memory ro - cgroup x rw,memory\n";
  set("memory/memory.limit_in_bytes", "5000");
  set("memory/inner/memory.limit_in_bytes", "3000");
  join("4:memory:/docker/ab\n", mount);
  EXPECT_EQ(bytes(), 5000);
  join("4:memory:/docker/ab/inner\n", mount);
  EXPECT_EQ(bytes(), 3000);
}

}  // namespace
}  // namespace retain::test
