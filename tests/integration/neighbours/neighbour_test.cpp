// What a crash or a long kernel costs the other processes of a domain. The clients are the stress program's puppets:
// see tests/stress/client.hpp.

#include "tests/integration/watch/watching.hpp"

namespace clmux::test {
namespace {

struct puppet {
  process running;

  std::string operator()(const std::string& order) {
    running.write(order + '\n');
    return running.read_line();
  }
  bool is_right() { return (*this)("check").starts_with("right"); }
};

class neighbours : public testing::Test {
 protected:
  void serve(const std::string& config = {}) {
    m_server.emplace(config, environment{{"POCL_MAX_PTHREAD_COUNT", "2"}, {"POCL_WORK_GROUP_SPECIALIZATION", "0"}});
  }
  void TearDown() override {
    if (HasFailure() && m_server) std::cerr << m_server->log();
  }
  daemon& server() { return m_server.value(); }

  puppet start(const environment& changes = {}) {
    puppet made{process{{test_path("stress-client"), "puppet", "0"}, server().client_environment(changes)}};
    EXPECT_EQ(made.running.read_line(), "ready");
    EXPECT_TRUE(made.is_right());
    return made;
  }

  json await_session(const puppet& client, const std::function<bool(const json&)>& condition) {
    json found;
    server().await_status([&](const json& status) {
      const std::vector<json> own = having(status.at("sessions"), "pid", client.running.pid());
      return own.size() == 1 && condition(found = own.front());
    });
    return found;
  }
  json session_of(const puppet& client) {
    return await_session(client, [](const json& /*any*/) { return true; });
  }
  pid_t worker_of(const puppet& client) { return session_of(client).at("worker_pid"); }

  pid_t await_spare() {
    const auto is_ready = [](const json& status) {
      return status.at("spare_workers").size() == 1 && status.at("spare_workers").at(0).at("responding");
    };
    return server().await_status(is_ready).at("spare_workers").at(0).at("pid");
  }

 private:
  std::optional<daemon> m_server;
};

class any_carrier : public neighbours, public testing::WithParamInterface<std::string> {
 protected:
  puppet start() { return neighbours::start({{"CLMUX_TRANSPORT", GetParam()}}); }
};

INSTANTIATE_TEST_SUITE_P(, any_carrier, testing::Values("ring", "grpc"), [](const auto& each) { return each.param; });

TEST_P(any_carrier, commands_that_were_waiting_for_a_lane_run_once_after_a_crash) {
  serve("[[device]]\nlanes = 2\n");
  puppet client = start();
  EXPECT_EQ(client("endless"), "submitted");
  EXPECT_EQ(client("submit"), "submitted");
  ::kill(await_session(client, [](const json& session) { return session.at("pending") == 4; }).at("worker_pid"),
         SIGKILL);
  EXPECT_EQ(client("verify"), "right, with 1 errors");
  EXPECT_TRUE(session_of(client).at("moved_because").is_null()) << "a signal from outside makes no suspects";
}

TEST_P(any_carrier, commands_that_the_worker_never_read_run_once_after_a_crash) {
  serve();
  puppet client = start();
  const pid_t worker = worker_of(client);
  ::kill(worker, SIGSTOP);
  // Only a worker that has really stopped is silent.
  server().await_status([](const json& status) { return !status.at("workers").at(0).at("responding"); });
  EXPECT_EQ(client("submit"), "submitted");
  ::kill(worker, SIGKILL);
  EXPECT_EQ(client("verify"), "right, with 0 errors");
}

TEST_F(neighbours, commands_that_counted_on_a_discrete_devices_memory_fail_after_a_crash) {
  serve(copying + "lanes = 2\n");
  puppet client = start();
  EXPECT_EQ(client("endless"), "submitted");
  EXPECT_EQ(client("submit"), "submitted");
  ::kill(await_session(client, [](const json& session) { return session.at("pending") == 4; }).at("worker_pid"),
         SIGKILL);
  EXPECT_TRUE(client("verify").starts_with("lost"));
}

TEST_F(neighbours, a_program_that_has_crashed_is_kept_apart_in_its_own_process_and_in_new_ones) {
  serve("[limits]\nsuspect_time = '1 h'\n");
  puppet bystander = start();
  puppet culprit = start();
  EXPECT_EQ(culprit("crash"), "crashed");
  EXPECT_TRUE(bystander("recover").starts_with("right"));
  const json before = session_of(bystander);
  EXPECT_TRUE(before.at("moved_because").is_null());

  EXPECT_EQ(culprit("crash"), "crashed");
  EXPECT_EQ(start()("crash"), "crashed");
  EXPECT_TRUE(culprit("recover").starts_with("right"));
  EXPECT_TRUE(mentions(session_of(culprit).at("moved_because"), {"kernel 'stray'", "crashed"}));
  EXPECT_TRUE(mentions(ctl(server(), {"status"}).output, {"kernel 'stray'"}));
  EXPECT_TRUE(mentions(server().log(), {"is suspected", "gets a worker of its own", "to a worker of its own"}));

  EXPECT_TRUE(bystander.is_right());
  EXPECT_EQ(session_of(bystander).at("id"), before.at("id"));
  EXPECT_EQ(worker_of(start()), before.at("worker_pid"));
}

TEST_F(neighbours, copies_of_a_program_that_has_been_cleared_share_a_worker_again) {
  serve("[limits]\nsuspect_time = '5 s'\n");
  puppet first = start();
  EXPECT_EQ(first("spin"), "spinning");
  EXPECT_EQ(start()("crash"), "crashed");
  EXPECT_TRUE(first("recover").starts_with("right"));
  puppet second = start();
  const auto is_back = [](const json& session) { return session.at("moved_because").is_null(); };
  ASSERT_TRUE(eventually([&] { return server().log().find("no longer suspected") != std::string::npos; }));
  EXPECT_EQ(await_session(first, is_back).at("worker_pid"), await_session(second, is_back).at("worker_pid"));
  EXPECT_TRUE(mentions(server().log(), {"gets a worker of its own"}));
  EXPECT_TRUE(first.is_right() && second.is_right());
  server().await_status([](const json& status) { return status.at("workers").size() == 1; });
}

TEST_F(neighbours, a_suspect_shares_the_worker_where_no_other_is_allowed) {
  serve("[limits]\nuser_workers = 1\nsuspect_time = '1 h'\n");
  puppet first = start();
  EXPECT_EQ(first("spin"), "spinning");
  EXPECT_EQ(start()("crash"), "crashed");
  EXPECT_TRUE(first("recover").starts_with("right"));
  EXPECT_EQ(worker_of(start()), worker_of(first));
  EXPECT_TRUE(mentions(server().log(), {"cannot move", "user_workers"}));
  EXPECT_TRUE(server().status().at("spare_workers").empty());
}

TEST_F(neighbours, by_default_a_spare_stands_ready_from_the_first_crash_until_its_domain_is_ended) {
  serve();
  puppet client = start({{"CLMUX_DOMAIN", "job"}});
  EXPECT_TRUE(server().status().at("spare_workers").empty());
  ::kill(worker_of(client), SIGKILL);
  EXPECT_TRUE(client("recover").starts_with("right"));
  const pid_t spare = await_spare();
  ::kill(worker_of(client), SIGKILL);
  EXPECT_TRUE(client("recover").starts_with("right"));
  EXPECT_EQ(worker_of(client), spare);

  EXPECT_NE(await_spare(), spare);
  EXPECT_EQ(ctl(server(), {"end", "--label", "job"}).status, 0);
  server().await_status([](const json& status) { return status.at("devices").at(0).at("workers") == 0; });
}

TEST_F(neighbours, a_configured_spare_takes_over_though_its_client_is_slow_to_come_back) {
  serve("[[device]]\nspare_worker = true\n");
  puppet client = start();
  const pid_t spare = await_spare();
  ::kill(worker_of(client), SIGKILL);
  server().await_status([](const json& status) { return status.at("sessions").empty(); });
  EXPECT_TRUE(client("recover").starts_with("right"));
  EXPECT_EQ(worker_of(client), spare);
}

TEST_F(neighbours, a_configured_spare_gives_way_to_another_label_and_to_a_drain) {
  serve("[limits]\nuser_workers = 2\n[[device]]\nspare_worker = true\n");
  puppet client = start();
  await_spare();
  puppet other = start({{"CLMUX_DOMAIN", "other"}});
  server().await_status([](const json& status) { return status.at("spare_workers").empty(); });
  EXPECT_EQ(ctl(server(), {"limit", "user_workers=8"}).status, 0);
  EXPECT_EQ(ctl(server(), {"drain", "0", "--evict", "--wait"}).status, 0);
  EXPECT_EQ(server().status().at("devices").at(0).at("workers"), 0);
}

TEST_F(neighbours, a_process_whose_long_kernels_hold_another_up_moves_and_loses_nothing) {
  serve();
  puppet brief = start();
  puppet hog = start();
  const json before = session_of(brief);
  const std::string rounds = hog("calibrate 20000");
  brief.running.write("work\n");
  hog.running.write("flood wait " + rounds + '\n');
  const json moved = await_session(hog, [](const json& session) { return !session.at("moved_because").is_null(); });
  EXPECT_TRUE(mentions(moved.at("moved_because"), {"long kernels"}));
  EXPECT_NE(moved.at("worker_pid"), before.at("worker_pid"));
  EXPECT_TRUE(brief("report").starts_with("0 "));
  EXPECT_EQ(session_of(brief).at("id"), before.at("id"));
  // It checks its results as it leaves.
  hog.running.close_input();
  EXPECT_EQ(hog.running.wait(), 0) << hog.running.errors();
}

TEST_F(neighbours, kernel_time_does_not_count_the_wait_for_a_processs_own_other_queues) {
  serve();
  puppet client = start();
  const std::string rounds = client("calibrate 200000");
  const pid_t worker = worker_of(client);
  EXPECT_EQ(ctl(server(), {"limit", "kernel_time=2s"}).status, 0);
  client.running.write("flood queues " + rounds + '\n');
  EXPECT_TRUE(eventually([&] { return std::stoi(client("count")) >= 20; }));
  EXPECT_EQ(worker_of(client), worker);
}

}  // namespace
}  // namespace clmux::test
