// What needs more than one process: start-up, exit, fork, death, and many clients at once.

#include <unistd.h>

#include <sstream>

#include "tests/integration/library/fixture.hpp"

namespace clmux::test {
namespace {

using processes = library_test;

/// Connects `count` clients, and only then lets them all take `step`.
void expect_all_right_at_once(std::size_t count, const std::string& step) {
  std::vector<process> clients;
  clients.reserve(count);
  while (clients.size() < count) clients.push_back(start_client({"build_common", "pause", step}));
  for (process& client : clients) ASSERT_EQ(client.read_line(), "add");
  for (process& client : clients) client.write("\n");
  for (process& client : clients) {
    ASSERT_EQ(client.wait(), 0) << client.errors();
    ASSERT_EQ(client.output(), "resumed\nright\n");
  }
}

TEST(start_up, n_global_queues_start_no_thread_and_open_no_socket) {
  EXPECT_EQ(output_of({"inspect"}), "1 threads, 0 sockets\n");
}

TEST(start_up, n_listing_devices_is_not_a_first_use) {
  process client = start_client({"list_devices", "inspect", "pause"});
  EXPECT_TRUE(client.read_line().starts_with(std::to_string(device::get_devices().size()) + " devices"));
  EXPECT_EQ(client.read_line(), "1 threads, 0 sockets");
  EXPECT_EQ(session_count(client.pid()), 0U);
}

TEST(start_up, n_global_queues_are_harmless_with_no_daemon) {
  const temporary_directory empty;
  process client = start_client({"inspect", "list_devices"}, {{"CLMUX_DIR", empty.path()}});
  EXPECT_EQ(client.wait(), 0);
  EXPECT_EQ(client.output(), "1 threads, 0 sockets\n0 devices, 0 platforms\n");
  EXPECT_EQ(client.errors(), "");
}

TEST(start_up, n_first_use_with_no_daemon_names_the_cure_and_works_once_one_is_up) {
  const auto server = private_daemon();
  server->stop();
  process client = start_client({"use_global_queue", "pause", "use_global_queue"}, server->client_environment());
  EXPECT_TRUE(mentions(client.read_line(), {error_line(errc::daemon_unavailable), server->dir(), "clmuxd"}));
  server->start();
  client.write("\n");
  EXPECT_EQ(client.wait(), 0) << client.errors();
  EXPECT_EQ(client.output(), "resumed\nright\n");
}

TEST(start_up, n_a_daemon_with_no_platform_lists_nothing_and_first_use_says_so) {
  const temporary_directory no_drivers;
  const daemon server{"", {{"OCL_ICD_VENDORS", no_drivers.path()}, {"OCL_ICD_FILENAMES", std::nullopt}}};
  process client = start_client({"list_devices", "use_global_queue"}, server.client_environment());
  EXPECT_EQ(client.read_line(), "0 devices, 0 platforms");
  EXPECT_TRUE(mentions(client.read_line(), {error_line(errc::runtime), "device"}));
  EXPECT_EQ(client.wait(), 0);
  EXPECT_EQ(client.output(), "");
}

TEST_F(processes, clmux_device_narrows_by_index_type_or_name) {
  const std::string all = std::to_string(device::get_devices().size()) + " devices";
  const auto listed = [](const std::string& filter) { return output_of({"list_devices"}, {{"CLMUX_DEVICE", filter}}); };
  EXPECT_TRUE(listed("0").starts_with("1 devices"));
  EXPECT_TRUE(listed(target.is_cpu() ? "CPU" : "gpu").starts_with(all));
  EXPECT_TRUE(listed(target.get_info<info::device::name>().substr(1, 5)).starts_with(all));
  EXPECT_TRUE(listed("99,0").starts_with("1 devices"));
  EXPECT_TRUE(listed("99").starts_with("0 devices"));
}

TEST_F(processes, a_clmux_device_that_matches_nothing_is_named_in_the_error) {
  EXPECT_TRUE(mentions(output_of({"use_global_queue"}, {{"CLMUX_DEVICE", "abacus"}}),
                       {error_line(errc::runtime), "CLMUX_DEVICE", "abacus"}));
}

TEST_F(processes, thirty_two_clients_at_once_each_get_their_own_answer) {
  expect_all_right_at_once(32, "compute");
  EXPECT_TRUE(workers_become_empty());
}

TEST_F(processes, e_whenever_a_queue_is_empty_its_results_are_there_in_many_processes_at_once) {
  expect_all_right_at_once(setting("CLMUX_TEST_PROCESSES", 100), "poll_until_empty");
}

TEST_F(processes, a_second_client_does_not_rebuild_a_cached_program) {
  const std::uint64_t builds = worker_total("builds");
  EXPECT_GT(builds, 0U);
  EXPECT_EQ(output_of({"compute"}), "right\n");
  EXPECT_EQ(worker_total("builds"), builds);
}

TEST_F(processes, a_client_that_exits_leaves_nothing_in_the_daemon) {
  process client = start_client({"deposit", "pause"});
  ASSERT_EQ(client.read_line(), "deposited");
  EXPECT_EQ(session_count(client.pid()), 1U);
  EXPECT_EQ(session_total("buffers", client.pid()), 1U);
  client.write("\n");
  EXPECT_EQ(client.wait(), 0) << client.errors();
  EXPECT_TRUE(leaves_nothing(client.pid()));
}

TEST_F(processes, bad_input_harms_no_other_client) {
  process bystander = start_client({"deposit", "pause", "withdraw"});
  ASSERT_EQ(bystander.read_line(), "deposited");
  const pid_t worker = worker_of(bystander.pid());
  ASSERT_EQ(worker, worker_of(::getpid()));

  EXPECT_TRUE(throws(errc::build, [&] { build_source(q.get_context(), "kernel void broken("); }));
  EXPECT_TRUE(throws(errc::kernel_argument, [&] { q.single_task(advance, std::uint64_t{0x1000}, word{1}); }));
  word* array = malloc_device<word>(16, q);
  EXPECT_TRUE(throws(errc::nd_range, [&] { q.parallel_for(nd_range<1>{16, 5}, advance, array, word{1}); }));
  free(array, q);

  bystander.write("\n");
  EXPECT_EQ(bystander.wait(), 0) << bystander.errors();
  EXPECT_EQ(bystander.output(), "resumed\nright\n");
  EXPECT_TRUE(is_running(worker));
}

TEST_F(processes, g7_main_may_return_with_work_in_flight_on_static_queues_and_buffers) {
  EXPECT_EQ(output_of({"leave_work"}, {}, rounds_line(100ms)), "left\n");
  EXPECT_TRUE(workers_become_empty());
}

TEST_F(processes, g8_a_child_forked_before_first_use_is_a_client_like_any_other) {
  EXPECT_TRUE(output_of({"list_devices", "fork_and_compute", "compute"}).ends_with("\nright\nchild status 0\nright\n"));
}

TEST_F(processes, g8_a_child_forked_after_first_use_gets_errors_and_its_parent_loses_nothing) {
  // The child must never destroy what it has inherited, which a leak check would report.
  process parent =
      start_client({"fork_with_work_pending", "withdraw", "compute"}, {{"ASAN_OPTIONS", "detect_leaks=0"}});
  for (int call = 0; call < 5; ++call) {
    EXPECT_TRUE(mentions(parent.read_line(), {error_line(errc::invalid), "fork"})) << "call " << call;
  }
  EXPECT_EQ(parent.wait(), 0) << parent.errors();
  EXPECT_EQ(parent.output(), "child status 0\nright\nright\n");
}

TEST_F(processes, g8_a_forked_child_does_not_keep_the_session_of_its_dead_parent) {
  process parent = start_client({"deposit", "fork_and_linger", "pause"});
  ASSERT_EQ(parent.read_line(), "deposited");
  const pid_t child = std::stoi(parent.read_line());
  parent.signal(SIGKILL);
  parent.wait();
  EXPECT_TRUE(leaves_nothing(parent.pid()));
  EXPECT_TRUE(is_running(child));
  parent.close_input();
  EXPECT_TRUE(eventually([&] { return !is_running(child); }));
}

TEST_F(processes, an_error_that_has_no_handler_is_printed_and_terminates_the_program) {
  process client = start_client({"fail_with_no_handler"});
  EXPECT_EQ(client.wait(), 128 + SIGABRT);
  EXPECT_EQ(client.output(), "waited\n");
  EXPECT_TRUE(mentions(client.errors(), {"nobody handles this"}));
}

TEST_F(processes, printf_reaches_its_own_client_before_the_event_completes) {
  std::vector<process> clients;
  clients.reserve(3);
  while (clients.size() < 3) clients.push_back(start_client({"print_from_kernels"}));
  for (process& client : clients) {
    std::ostringstream expected;
    for (int turn = 0; turn < 10; ++turn) expected << client.pid() << " says " << turn << "\nended\n";
    EXPECT_EQ(client.wait(), 0) << client.errors();
    EXPECT_EQ(client.output(), expected.str() + "printed\n");
  }
}

TEST_F(processes, p_profiling_does_not_wait_for_the_long_kernel_of_another_process_and_shares_its_clock) {
  queue timed = make_queue(property::queue::enable_profiling{});
  buffer<word> data = buffer_of(counting(100));
  launch(timed, advance, data, word{0}).wait();
  // A slow machine may let the long kernel end first. A library that waits for it does so at every length.
  for (duration length = 400ms; length < 30s; length *= 4) {
    const std::uint64_t before = monotonic_now();
    process other = start_client({"spin_profiled"});
    other.write(rounds_line(length));
    ASSERT_EQ(other.read_line(), "submitted");
    ASSERT_TRUE(eventually([&] { return session_total("pending", other.pid()) != 0 || !is_running(other.pid()); }));

    const std::uint64_t submitted = monotonic_now();
    const event own = launch(timed, advance, data, word{1});
    const std::uint64_t start = own.get_profiling_info<info::event_profiling::command_start>();
    const std::uint64_t end = own.get_profiling_info<info::event_profiling::command_end>();
    const std::uint64_t answered = monotonic_now();
    EXPECT_TRUE(submitted <= start && start <= end && end <= answered);

    std::uint64_t other_start = 0;
    std::uint64_t other_end = 0;
    std::istringstream{other.read_line()} >> other_start >> other_end;
    ASSERT_TRUE(before <= other_start && other_start < other_end && other_end <= monotonic_now());
    if (other_start < answered && answered < other_end) return;
  }
  FAIL() << "the times never came while the other process's kernel ran";
}

}  // namespace
}  // namespace clmux::test
