// What memory and threads a program costs, and when they come back.

#include <sys/stat.h>
#include <sys/wait.h>

#include <thread>

#include <nlohmann/json.hpp>

#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

constexpr std::size_t mebibyte = 1 << 20;
constexpr const char* discrete_device = "[[device]]\nmemory = \"discrete\"\ncompletion = \"flag\"\n";

process start_role(const daemon& server, const std::string& name, const std::string& argument = {}) {
  return process{{test_path("opencl_test"), "--role", name, argument}, server.opencl_environment()};
}

/// The pages that its segments have, in bytes.
std::size_t shared_memory_of(const process& client) {
  std::size_t total = 0;
  std::error_code closed;
  for (const auto& open : std::filesystem::directory_iterator{"/proc/" + std::to_string(client.pid()) + "/fd"}) {
    struct stat file {};
    if (std::filesystem::read_symlink(open, closed).string().starts_with("/memfd:clmux") &&
        ::stat(open.path().c_str(), &file) == 0)
      total += static_cast<std::size_t>(file.st_blocks) * 512;
  }
  return total;
}

TEST(opencl_process, buffers_that_are_released_with_no_wait_do_not_pass_a_limit) {
  for (const std::string device : {"", discrete_device}) {
    const daemon server{"[limits]\nsession_memory = \"64 MiB\"\n" + device};
    EXPECT_EQ(start_role(server, "release_without_wait").read_line(), "40");
  }
}

TEST(opencl_process, a_stopped_process_keeps_no_spare_buffer_from_another) {
  const daemon server{"[limits]\nuser_memory = \"64 MiB\"\n"};
  process stopped = start_role(server, "release_and_stop", std::to_string(12 * mebibyte));
  ASSERT_EQ(stopped.read_line(), "released");
  server.await_status([](const nlohmann::json& now) { return now.at("sessions").at(0).at("buffers") == 0; });
  EXPECT_EQ(start_role(server, "allocate", std::to_string(60 * mebibyte)).read_line(), "0");
  siginfo_t stop{};
  ASSERT_EQ(::waitid(P_PID, static_cast<id_t>(stopped.pid()), &stop, WSTOPPED), 0);
  ::kill(stopped.pid(), SIGCONT);
  EXPECT_EQ(stopped.read_line(), "1");
}

TEST(opencl_process, on_a_discrete_device_a_buffer_that_only_kernels_touch_has_no_host_pages) {
  const daemon server{discrete_device};
  process client = start_role(server, "use_scratch", std::to_string(256 * mebibyte));
  ASSERT_EQ(client.read_line(), "6");
  EXPECT_LT(shared_memory_of(client), 4 * mebibyte);
  client.write("\n");
  ASSERT_EQ(client.read_line(), "6");
  EXPECT_GE(shared_memory_of(client), 256 * mebibyte) << "a mapping's pages are the client's";
}

TEST(opencl_process, segments_that_are_nearly_empty_give_their_pages_back_and_keep_their_buffers) {
  for (const std::string device : {"", discrete_device}) {
    const daemon server{device};
    process client = start_role(server, "keep_a_few");
    ASSERT_EQ(client.read_line(), "released");
    EXPECT_TRUE(eventually([&] { return shared_memory_of(client) < 16 * mebibyte; })) << shared_memory_of(client);
    client.write("\n");
    EXPECT_EQ(client.read_line(), "2 52 102 152");
  }
}

TEST(opencl_process, a_worker_soon_gives_back_what_its_pool_holds_beyond_a_small_part_of_the_device) {
  const daemon server{discrete_device, {{"POCL_MEMORY_LIMIT", "1"}}};
  process client = start_role(server, "allocate_a_sixteenth");
  ASSERT_EQ(client.read_line(), "0");
  // Well before an idle worker gives all of it back.
  server.await_status(
      [](const nlohmann::json& now) {
        return now.at("workers").at(0).at("buffers") == 0 && now.at("workers").at(0).at("pooled_bytes") == 0;
      },
      std::chrono::seconds{25});
}

TEST(opencl_process, a_flood_of_event_callbacks_starts_few_threads) {
  process client = start_role(own_daemon(), "flood_with_callbacks");
  ASSERT_EQ(client.read_line(), "100000");
  EXPECT_LE(std::stoul(client.read_line()), std::thread::hardware_concurrency() + 8);
}

}  // namespace
}  // namespace clmux::test
