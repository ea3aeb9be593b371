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

}  // namespace
}  // namespace clmux::common
