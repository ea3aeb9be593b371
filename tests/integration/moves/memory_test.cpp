// Device memory that outlives its worker, and that has the addresses which its client chose.

#include "tests/integration/moves/fixture.hpp"

namespace clmux::test {
namespace {

class device_memory : public moves {
 protected:
  void serve(const std::string& config = {}) { moves::serve(config, {{fake_cuda::memory_variable, "1"}}); }

  /// The descriptors that the supervisor holds.
  std::size_t kept_slabs() {
    std::size_t count = 0;
    std::error_code closed;
    for (const auto& each : std::filesystem::directory_iterator{"/proc/" + std::to_string(server().pid()) + "/fd"})
      count += read_symlink(each.path(), closed).string().find("fake-slab") != std::string::npos ? 1U : 0U;
    return count;
  }

  /// Returns once the supervisor has seen it go.
  void crash(pid_t worker) {
    ::kill(worker, SIGKILL);
    server().await_status([&](const json& status) { return having(status.at("workers"), "pid", worker).empty(); });
  }
};

TEST_F(device_memory, an_idle_client_loses_nothing_in_one_crash_after_another) {
  serve();
  moving_client client = start();
  EXPECT_EQ(client("link"), "right");
  for (int round = 0; round < 2; ++round) {
    crash(worker_of(client));
    EXPECT_EQ(client("walk"), "right");
    EXPECT_EQ(client("advance"), "right");
  }
  EXPECT_EQ(client("finish"), "right");
}

TEST_F(device_memory, commands_that_the_worker_never_took_run_once_in_the_next) {
  serve();
  moving_client client = start();
  const pid_t worker = worker_of(client);
  ::kill(worker, SIGSTOP);
  ASSERT_TRUE(eventually([&] { return count_in_log("has been stopped by a signal") == 1; }));
  EXPECT_EQ(client("enqueue"), "right");
  ::kill(worker, SIGKILL);
  EXPECT_EQ(client("finish"), "right");
}

TEST_F(device_memory, what_was_made_again_after_a_restart_outlives_a_crash_too) {
  serve();
  moving_client client = start();
  EXPECT_EQ(client("link"), "right");
  server().stop();
  server().start();
  EXPECT_EQ(client("walk"), "right");
  crash(worker_of(client));
  EXPECT_EQ(client("walk"), "right");
  EXPECT_EQ(client("finish"), "right");
}

TEST_F(device_memory, a_client_that_returns_to_a_spare_gets_its_latest_contents) {
  serve("[[device]]\nisolation = 'session'\nspare_worker = true\n");
  moving_client client = start();
  EXPECT_EQ(client("link"), "right");
  for (int round = 0; round < 2; ++round) {
    server().await_status([](const json& status) { return !status.at("spare_workers").empty(); });
    crash(worker_of(client));
    EXPECT_EQ(client("walk"), "right");
  }
  EXPECT_EQ(client("finish"), "right");
}

TEST_F(device_memory, it_is_charged_once_while_its_client_is_away_and_freed_when_that_exits) {
  // Each client holds 4 MiB.
  serve("[limits]\nuser_memory = '7 MiB'\n");
  moving_client client = start();
  crash(worker_of(client));
  EXPECT_EQ(client("finish"), "right");

  const pid_t worker = worker_of(client);
  client.running.signal(SIGSTOP);
  crash(worker);
  moving_client rival{process{{test_path("moving_client")}, server().client_environment()}};
  EXPECT_TRUE(mentions(rival("advance"), {"`user_memory`"}));
  EXPECT_EQ(kept_slabs(), 1U);
  client.running.signal(SIGKILL);
  client.running.wait();
  EXPECT_TRUE(eventually([&] { return kept_slabs() == 0; }));
  start();
}

TEST_F(device_memory, the_supervisor_lets_go_of_what_a_client_has_freed_or_left) {
  serve();
  moving_client client = start();
  EXPECT_EQ(client("link"), "right");
  EXPECT_TRUE(eventually([&] { return kept_slabs() > 1; }));
  EXPECT_EQ(client("unlink"), "right");
  EXPECT_TRUE(eventually([&] { return kept_slabs() == 1; }));
  client.running.close_input();
  EXPECT_TRUE(eventually([&] { return kept_slabs() == 0; }));
}

TEST_F(device_memory, where_it_cannot_be_had_back_even_a_kernel_that_only_follows_pointers_fails) {
  serve();
  moving_client client = start();
  EXPECT_EQ(client("link"), "right");
  tell(fake_cuda::break_import);
  crash(worker_of(client));
  EXPECT_TRUE(mentions(client("walk"), {"only on a device whose worker has gone"}));
  EXPECT_TRUE(mentions(client("finish"), {"only on a device whose worker has gone"}));
  EXPECT_EQ(client("unlink"), "right");
  EXPECT_EQ(client("link"), "right");
  EXPECT_EQ(client("walk"), "right");
}

TEST_F(device_memory, of_pointers_and_a_kernel_that_needs_opencl_the_second_fails) {
  serve();
  moving_client client = start();
  EXPECT_EQ(client("link"), "right");
  EXPECT_TRUE(mentions(client("lacking"), {"SVM or USM", "backend = 'opencl'"}));
  EXPECT_EQ(client("walk"), "right");
  EXPECT_EQ(client("unlink"), "right");
  EXPECT_EQ(client("lacking"), "right");
  EXPECT_EQ(backend_of(client), "opencl");
  EXPECT_TRUE(mentions(client("link"), {"SVM and USM", "images", "`backend`"}));
}

}  // namespace
}  // namespace clmux::test
