// Sessions that move between workers.

#include <sys/resource.h>

#include <set>

#include "tests/integration/moves/fixture.hpp"

namespace clmux::test {
namespace {

using std::to_string;

/// The memory and the carrier.
class any_move : public moves, public testing::WithParamInterface<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override { serve("[[device]]\nmemory = '" + std::get<0>(GetParam()) + "'\n"); }
  moving_client start() { return moves::start({{"CLMUX_TRANSPORT", std::get<1>(GetParam())}}); }
};

INSTANTIATE_TEST_SUITE_P(, any_move,
                         testing::Combine(testing::Values("auto", "discrete"), testing::Values("ring", "grpc")),
                         [](const auto& each) { return std::get<0>(each.param) + '_' + std::get<1>(each.param); });

TEST_P(any_move, in_mid_stream_runs_each_command_once_and_leaves_the_neighbour_where_it_is) {
  moving_client neighbour = start();
  moving_client client = start();
  const json before = session_of(neighbour);
  EXPECT_EQ(backend_of(client), "cuda");
  EXPECT_EQ(client("stream"), "right");
  EXPECT_EQ(backend_of(client), "opencl");
  EXPECT_EQ(client("lacking"), "right");
  EXPECT_EQ(count_in_log("moves from worker"), 1U);

  EXPECT_EQ(neighbour("finish"), "right");
  EXPECT_EQ(session_of(neighbour).at("id"), before.at("id"));
  neighbour.running.close_input();
  server().await_status([&](const json& status) {
    const json left = only(status.at("workers"), "pid", before.at("worker_pid"));
    return left.at("responding") && left.at("buffers") == 0 && left.at("segments") == 0 && left.at("events") == 0;
  });
}

TEST_P(any_move, is_not_noticed_by_threads_that_run_random_graphs_and_build) {
  moving_client client = start();
  EXPECT_EQ(client("busy"), "right") << client.running.errors();
  EXPECT_EQ(backend_of(client), "opencl");
}

TEST_P(any_move, keeps_what_kernels_print) {
  moving_client client = start();
  const std::multiset lines{client("speak"), client.running.read_line(), client.running.read_line()};
  EXPECT_EQ(lines, (std::multiset<std::string>{"said 1", "said 2", "right"}));
}

TEST_F(moves, keep_pointers_valid) {
  serve("");
  moving_client client = start();
  EXPECT_EQ(client("follow"), "right");
  EXPECT_EQ(client("lacking"), "right");
  EXPECT_EQ(backend_of(client), "opencl");
  EXPECT_EQ(client("follow"), "right");
}

TEST_F(moves, a_step_of_a_recorded_graph_moves_the_session_before_any_step_has_run) {
  serve();
  moving_client client = start();
  EXPECT_EQ(client("replay"), "right");
  EXPECT_EQ(backend_of(client), "opencl");
}

TEST_F(moves, variables_that_were_never_used_are_not_lost) {
  serve();
  moving_client client = start();
  const std::string first = client("count");
  if (first.starts_with("error 7")) GTEST_SKIP() << "the driver has no program-scope variables";
  EXPECT_EQ(first, "right");
  EXPECT_EQ(client("count"), "right");
  EXPECT_EQ(backend_of(client), "opencl");

  server().stop();
  server().start();
  EXPECT_TRUE(eventually([&] { return mentions(client("count"), {"variables were lost"}); }));
}

TEST_F(moves, a_running_kernel_is_awaited_past_the_drain_time) {
  serve("[limits]\ndrain_time = '10 ms'\n");
  moving_client client = start();
  const json before = session_of(client);
  EXPECT_EQ(client("hold"), "right");
  EXPECT_EQ(client("submit"), "right");
  server().await_status(
      [](const json& status) { return having(status.at("workers"), "backend", "opencl").size() == 1; });
  // This takes far longer than the `drain_time`.
  moving_client neighbour = start();
  EXPECT_EQ(neighbour("finish"), "right");

  EXPECT_EQ(session_of(client).at("id"), before.at("id"));
  const json commands = ctl_json(server(), {"why", to_string(client.running.pid())}).at("commands");
  EXPECT_EQ(only(commands, "name", "lacking").at("state"), "needs_worker");
  EXPECT_EQ(client("release"), "right");
  EXPECT_EQ(backend_of(client), "opencl");
}

TEST_F(moves, status_why_and_the_log_say_where_and_why) {
  serve();
  moving_client client = start();
  EXPECT_TRUE(session_of(client).at("moved_because").is_null());
  const std::string pid = to_string(client.running.pid());
  EXPECT_EQ(ctl(server(), {"limit", "--pid", pid, "kernel_time=1h"}).status, 0);
  EXPECT_EQ(client("lacking"), "right");

  const json session = session_of(client);
  EXPECT_EQ(session.at("moved_because"), "kernel 'lacking' uses what the \x1b[1mfake lacks");
  EXPECT_EQ(session.at("limits").at("kernel_time"), 3'600'000);
  const json workers = server().status().at("workers");
  EXPECT_EQ(only(workers, "backend", "opencl").at("pid"), session.at("worker_pid"));
  EXPECT_EQ(having(workers, "backend", "cuda").size(), 1U);
  EXPECT_EQ(ctl_json(server(), {"why", pid}).at("sessions").at(0).at("moved_because"), session.at("moved_because"));
  for (const std::string& text :
       {ctl(server(), {"status"}).output, ctl(server(), {"why", pid}).output, server().log()}) {
    EXPECT_TRUE(mentions(text, {"opencl", "as kernel 'lacking' uses what the"}));
    EXPECT_EQ(text.find('\x1b'), std::string::npos);
  }
  const json account = ctl_json(server(), {"accounts"}).at("accounts").at(0);
  EXPECT_EQ(account.at("launches"), 3);
}

TEST_F(moves, a_trace_follows_the_process) {
  serve();
  const temporary_directory folder;
  const std::string file = folder.path() / "trace.json";
  moving_client traced{process{{product_path("clmuxctl"), "trace", "--output", file, "--", test_path("moving_client")},
                               server().client_environment()}};
  for (const char* step : {"advance", "lacking"}) EXPECT_EQ(traced(step), "right");
  traced.running.close_input();
  EXPECT_EQ(traced.running.wait(), 0);
  const json slices = having(read_json(file).at("traceEvents"), "ph", "X");
  EXPECT_EQ(having(slices, "name", "advance").size(), 2U);
  EXPECT_EQ(having(slices, "name", "lacking").size(), 1U);
}

TEST_F(moves, a_process_stays_with_opencl_across_a_crash_and_a_replacement_and_others_do_not_follow_it) {
  serve("");
  moving_client client = start();
  EXPECT_EQ(client("lacking"), "right");
  const pid_t first = worker_of(client);
  ::kill(first, SIGKILL);
  await_workers(1);
  EXPECT_TRUE(eventually([&] { return client("finish") == "right" && client("advance") == "right"; }));
  EXPECT_EQ(backend_of(client), "opencl");

  EXPECT_EQ(ctl(server(), {"drain", "0", "--evict", "--wait"}).status, 0);
  EXPECT_EQ(ctl(server(), {"resume", "0"}).status, 0);
  EXPECT_EQ(client("advance"), "right");
  EXPECT_EQ(backend_of(client), "opencl");
  EXPECT_EQ(count_in_log("moves from worker"), 1U);
  EXPECT_EQ(backend_of(start()), "cuda");
}

TEST_F(moves, under_session_isolation_each_mover_has_a_worker_of_its_own) {
  serve(copying + "isolation = 'session'\n");
  moving_client stopped = start();
  stop_in_mid_move(stopped);
  moving_client other = start();
  EXPECT_EQ(other("lacking"), "right");
  stopped.running.signal(SIGCONT);
  EXPECT_EQ(stopped("finish"), "right");
  EXPECT_NE(worker_of(stopped), worker_of(other));
  await_workers(2);
  EXPECT_EQ(count_in_log("started worker"), 4U);
}

TEST_F(moves, a_stopped_client_keeps_its_place_and_its_names_and_gets_past_a_drain) {
  serve("[limits]\nuser_workers = 2\n" + copying);
  moving_client neighbour = start();
  moving_client client = start();
  EXPECT_EQ(client("publish"), "right");
  stop_in_mid_move(client);
  EXPECT_EQ(neighbour("open"), "right");
  EXPECT_TRUE(mentions(neighbour("publish"), {"already published"}));
  EXPECT_TRUE(
      mentions(run({test_path("moving_client")}, server().client_environment({{"CLMUX_DOMAIN", "other"}})).output,
               {"user_workers"}));
  EXPECT_EQ(ctl(server(), {"drain", "0"}).status, 0);
  client.running.signal(SIGCONT);
  EXPECT_EQ(client("finish"), "right");
}

TEST_F(moves, a_client_that_is_killed_between_workers_leaves_nothing) {
  serve();
  moving_client neighbour = start();
  moving_client client = start();
  EXPECT_EQ(client("publish"), "right");
  stop_in_mid_move(client);
  EXPECT_EQ(ctl(server(), {"drain", "0"}).status, 0);
  client.running.signal(SIGKILL);
  await_workers(1);
  EXPECT_EQ(neighbour("open"), "wrong");
}

TEST_F(moves, a_client_that_is_killed_before_its_handover_leaves_nothing) {
  serve(copying + "isolation = 'session'\n");
  moving_client client = start();
  begin_move(client);
  client.running.signal(SIGKILL);
  untell(fake_cuda::delay_opencl);
  await_workers(0);
}

TEST_F(moves, a_client_that_is_ended_between_workers_does_not_come_back) {
  serve();
  moving_client client = start();
  stop_in_mid_move(client);
  EXPECT_EQ(ctl(server(), {"end", "--pid", to_string(client.running.pid())}).status, 0);
  client.running.signal(SIGCONT);
  EXPECT_TRUE(mentions(client("finish"), {"clmuxctl end"}));
}

TEST_F(moves, a_grant_that_is_revoked_between_workers_leaves_no_worker) {
  serve(copying + "multi_user = true\n");
  const std::string directory = ctl_json(server(), {"grant", "brief", "--device", "0"}).at("grant").at("directory");
  moving_client client{process{{test_path("moving_client")}, {{"CLMUX_DIR", directory}}}};
  EXPECT_EQ(client("advance"), "right");
  stop_in_mid_move(client);
  EXPECT_EQ(ctl(server(), {"revoke", "brief"}).status, 0);
  await_workers(0);
}

TEST_F(moves, a_restart_in_mid_move_loses_nothing) {
  serve();
  moving_client client = start();
  begin_move(client);
  server().stop();
  untell(fake_cuda::delay_opencl);
  server().start();
  EXPECT_EQ(client("finish"), "right");
  EXPECT_EQ(backend_of(client), "opencl");
}

TEST_F(moves, a_crash_in_mid_move_is_a_crash) {
  serve();
  moving_client client = start();
  const pid_t worker = worker_of(client);
  begin_move(client);
  ::kill(worker, SIGKILL);
  untell(fake_cuda::delay_opencl);
  EXPECT_TRUE(mentions(client("finish"), {"error 101", "SIGKILL"}));
  EXPECT_EQ(start()("lacking"), "right");
}

TEST_F(moves, names_hold_across_the_workers_of_a_domain) {
  serve();
  moving_client stays = start();
  moving_client moved = start();
  EXPECT_EQ(moved("lacking"), "right");
  for (const auto& [owner, other] : {std::pair{&stays, &moved}, std::pair{&moved, &stays}}) {
    EXPECT_EQ((*owner)("publish"), "right");
    EXPECT_EQ((*other)("open"), "right");
    EXPECT_TRUE(mentions((*other)("publish"), {"error 8", "already published"}));
    EXPECT_EQ(start({{"CLMUX_DOMAIN", "other"}})("open"), "wrong");
    EXPECT_EQ((*owner)("drop"), "right");
    EXPECT_TRUE(eventually([&, asker = other] { return (*asker)("open") == "wrong"; }));
  }
}

/// The launch fails, and the session carries on with all that it had.
class failed_moves : public moves {
 protected:
  void expect_failure(moving_client& client, std::initializer_list<std::string> parts) {
    const json before = session_of(client);
    const std::string answer = client("lacking");
    EXPECT_TRUE(mentions(answer, parts));
    EXPECT_TRUE(mentions(answer, {"lacking", "`backend = 'opencl'`"}));
    EXPECT_EQ(client("advance"), "right");
    EXPECT_EQ(session_of(client).at("id"), before.at("id"));
  }

  void expect_success(moving_client& client) {
    EXPECT_EQ(client("lacking"), "right");
    EXPECT_EQ(backend_of(client), "opencl");
  }
};

TEST_F(failed_moves, when_no_further_worker_is_allowed) {
  serve("[limits]\nuser_workers = 1\n" + copying);
  moving_client client = start();
  expect_failure(client, {"error 103", "user_workers"});
  EXPECT_EQ(ctl(server(), {"limit", "user_workers=2"}).status, 0);
  expect_success(client);
}

TEST_F(failed_moves, when_the_other_worker_does_not_start) {
  serve();
  moving_client client = start();
  tell(fake_cuda::break_opencl);
  expect_failure(client, {"none could be started"});
  EXPECT_TRUE(mentions(server().log(), {"cannot move", "the fake has no OpenCL"}));
  untell(fake_cuda::break_opencl);
  expect_success(client);
}

TEST_F(failed_moves, under_a_lease) {
  serve();
  moving_client client = start();
  EXPECT_EQ(client("lease"), "right");
  expect_failure(client, {"error 12", "lease"});
  EXPECT_EQ(client("unlease"), "right");
  expect_success(client);
}

TEST_F(failed_moves, when_a_limit_has_been_lowered_below_what_it_holds) {
  serve();
  moving_client client = start();
  const std::string pid = to_string(client.running.pid());
  begin_move(client);
  EXPECT_EQ(ctl(server(), {"limit", "--pid", pid, "session_memory=1MiB"}).status, 0);
  untell(fake_cuda::delay_opencl);
  EXPECT_TRUE(mentions(client("finish"), {"error 103", "session_memory"}));
  EXPECT_EQ(ctl(server(), {"limit", "--pid", pid, "session_memory=default"}).status, 0);
  expect_success(client);
}

TEST_F(failed_moves, when_the_buffers_cannot_be_saved) {
  serve();
  moving_client client = start();
  const pid_t worker = worker_of(client);
  // A segment is a file, so this refuses it as a full host would.
  rlimit usual{};
  ASSERT_EQ(::prlimit(worker, RLIMIT_FSIZE, nullptr, &usual), 0);
  const rlimit small{std::size_t{1} << 20, usual.rlim_max};
  ASSERT_EQ(::prlimit(worker, RLIMIT_FSIZE, &small, nullptr), 0);
  expect_failure(client, {"error 9", "host's memory"});
  EXPECT_TRUE(mentions(client("stream"), {"error 9"}));
  ASSERT_EQ(::prlimit(worker, RLIMIT_FSIZE, &usual, nullptr), 0);
  expect_success(client);
}

TEST_F(moves, with_the_backend_set_to_opencl_nothing_moves) {
  serve("[[device]]\nbackend = 'opencl'\n");
  moving_client client = start();
  EXPECT_EQ(client("lacking"), "right");
  EXPECT_EQ(backend_of(client), "opencl");
  EXPECT_TRUE(session_of(client).at("moved_because").is_null());
}

TEST_F(moves, the_doctor_names_the_backend_and_warns_if_cuda_has_failed) {
  const auto verdict = [this] {
    serve();
    const json checks = json::parse(ctl(server(), {"doctor", "--json"}).output).at("checks");
    return having(checks, "check", "backend").at(0).dump();
  };
  EXPECT_TRUE(mentions(verdict(), {R"("ok")", "through CUDA"}));
  tell(fake_cuda::break_cuda);
  EXPECT_TRUE(mentions(verdict(), {R"("warning")", "the fake's self-test failed"}));
}

}  // namespace
}  // namespace clmux::test
