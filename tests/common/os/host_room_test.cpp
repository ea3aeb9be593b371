#include "common/os/host_room.hpp"

#include <gtest/gtest.h>

#include "tests/support/process.hpp"

namespace clmux::common {
namespace {

TEST(host_room, is_the_least_that_the_host_and_each_enclosing_control_group_leave) {
  const test::temporary_directory root;
  const auto write = [&](const std::string& name, const char* text) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    static_cast<void>(root.write(name, text));
  };
  const auto room = [&] { return available_host_memory(root.path()).value().size; };
  EXPECT_FALSE(available_host_memory(root.path()));

  write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 100 kB\nSwapFree: 20 kB\n");
  write("proc/self/cgroup", "0::/job/step\n");
  write("sys/fs/cgroup/job/step/memory.max", "max\n");
  EXPECT_EQ(room(), 120U * 1024);

  write("sys/fs/cgroup/job/memory.max", "5000\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 3000\nshmem 500\n");
  EXPECT_EQ(room(), 3500U + 20 * 1024);
  write("sys/fs/cgroup/job/memory.swap.max", "0\n");
  EXPECT_EQ(room(), 3500U);
  write("sys/fs/cgroup/job/memory.max", "1000\n");
  EXPECT_EQ(room(), 0U);
}

TEST(host_room, is_read_from_the_first_version_of_control_groups_where_that_has_the_memory) {
  const test::temporary_directory root;
  const auto write = [&](const std::string& name, const char* text) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    static_cast<void>(root.write(name, text));
  };
  const auto room = [&] { return available_host_memory(root.path()).value(); };
  write("proc/meminfo", "MemAvailable: 100 kB\nSwapFree: 20 kB\n");
  write("proc/self/cgroup", "5:cpuset:/other\n4:hugetlb,memory:/slurm/job/step\n0::/\n");
  write("sys/fs/cgroup/memory/slurm/job/step/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(room().size, 120U * 1024);

  write("sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/slurm/job/memory.stat",
        "rss 1\ntotal_cache 3000\ntotal_rss 1000\ntotal_shmem 500\ntotal_swap 200\n");
  EXPECT_EQ(room().size, 3500U + 20 * 1024);
  write("sys/fs/cgroup/memory/slurm/job/memory.memsw.limit_in_bytes", "6000\n");
  EXPECT_EQ(room().size, 4300U);
  EXPECT_STREQ(room().holder, "this process's control group (`memory.limit_in_bytes`)");
}

}  // namespace
}  // namespace clmux::common
