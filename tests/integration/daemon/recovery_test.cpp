// What the supervisor does when a worker fails or leaves, and when the daemon stops.

#include <random>

#include "tests/integration/daemon/puppet.hpp"

namespace clmux::test {
namespace {

using std::to_string;

const std::string own_process = "process " + to_string(::getpid()) + " (daemon_test)";

v1::Hello inquiry(pid_t worker) {
  v1::Hello hello = attach_hello();
  hello.mutable_inquire()->set_worker(static_cast<std::uint64_t>(worker));
  return hello;
}

std::string fate_of(const daemon& server, pid_t worker) { return answer_on(greet(server, inquiry(worker))).fate(); }

bool turns_healthy(const daemon& server, bool healthy) {
  return eventually([&] { return is_healthy(server) == healthy && is_healthy(server, "device/0") == healthy; });
}

std::size_t count_in(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// A daemon with one session on one worker.
struct scene {
  explicit scene(const std::string& config = {}) : theatre{config} {}

  puppet_theatre theatre;
  daemon& server = theatre.server;
  descriptor client = greet(server, attach_hello());
  puppet worker = theatre.next_ready();
  internal::Adopt session = worker.adopt().order;
};

TEST(starting, a_worker_gets_its_confinement_and_a_trial_until_one_has_become_ready) {
  const puppet_theatre theatre{"[confinement]\nread_paths = ['/usr']\nwrite_paths = ['/tmp', '/var']"};
  const descriptor unlucky = greet(theatre.server, attach_hello());
  theatre.next().exit(3);
  EXPECT_TRUE(is_refused(unlucky, v1::ERROR_CODE_DEVICE_LOST, {"status 3", "[confinement]"}));
  EXPECT_TRUE(turns_healthy(theatre.server, false));

  const descriptor first = greet(theatre.server, attach_hello());
  puppet worker = theatre.next();
  EXPECT_TRUE(worker.start().trial());
  EXPECT_EQ(worker.start().uid(), ::geteuid());
  EXPECT_EQ(worker.start().confine().ShortDebugString(),
            R"(read_paths: "/usr" write_paths: "/tmp" write_paths: "/var")");
  worker.become_ready(false);
  worker.adopt();
  EXPECT_TRUE(turns_healthy(theatre.server, true));
  auto table = std::async([&] { return control(theatre.server, {"status"}).output; });
  worker.answer_census();
  EXPECT_TRUE(mentions(table.get(), {"no Landlock"}));
  auto status = std::async([&] { return theatre.server.status(); });
  worker.answer_census();
  EXPECT_EQ(status.get().at("workers").at(0).at("confinement"), json::parse(R"({"landlock": false, "seccomp": true})"));

  const descriptor second = greet(theatre.server, attach_hello("other"));
  EXPECT_FALSE(theatre.next().start().trial());
}

TEST(starting, a_waiting_client_outlasts_one_worker_that_is_killed_but_not_two) {
  const puppet_theatre theatre;
  const descriptor client = greet(theatre.server, attach_hello());
  for (int round = 0; round < 2; ++round) {
    const puppet worker = theatre.next();
    worker.crash();
  }
  EXPECT_TRUE(is_refused(client, v1::ERROR_CODE_DEVICE_LOST, {"SIGKILL while opening it"}));
}

TEST(crash, the_log_and_an_inquiry_name_what_was_in_the_driver) {
  scene one;
  one.worker.record_command(0, one.session, "finished");
  ++one.worker.activity().lanes[0].ended;
  one.worker.record_command(0, one.session, "");
  for (std::size_t lane = 0; lane < 3; ++lane) one.worker.record_command(lane, one.session, "wild\n");
  one.worker.activity().builds[5].store(common::session_id{one.session.session()}, 0, 0, "");
  const descriptor asking = greet(one.server, inquiry(one.worker.pid()));
  one.worker.crash();

  const std::string fate = "was killed by SIGKILL while it ran kernel `wild\\n` of " + own_process + ", a build of " +
                           own_process + " and a transfer of " + own_process;
  EXPECT_EQ(answer_on(asking).fate(), fate);
  EXPECT_TRUE(one.theatre.logs({fate + "; sessions lost: 1"}));
  EXPECT_EQ(fate_of(one.server, one.worker.pid()), fate);
  EXPECT_EQ(fate_of(one.server, 1), "has gone, and the daemon has been restarted since");
}

TEST(crash, a_record_full_of_noise_gives_one_bounded_line) {
  scene one;
  auto* bytes = reinterpret_cast<unsigned char*>(&one.worker.activity());
  std::generate_n(bytes, sizeof(server::activity_record), std::minstd_rand{});
  one.worker.crash();
  const std::string fate = fate_of(one.server, one.worker.pid());
  EXPECT_EQ(count_in(fate, " of process "), 8U);
  EXPECT_TRUE(fate.ends_with(" and more"));
  EXPECT_EQ(count_lines(fate), 0);
}

TEST(crash, on_a_shared_worker_another_users_work_is_not_named) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can act as a second user";
  scene one{"[[device]]\nisolation = 'shared'\nmulti_user = true"};
  const descriptor client = greet_as(alice, one.server);
  one.worker.record_command(0, one.session, "secret");
  one.worker.record_command(1, one.worker.adopt().order, "hers");
  one.worker.crash();
  EXPECT_EQ(answer_on(greet_as(alice, one.server, inquiry(one.worker.pid()))).fate(),
            "was killed by SIGKILL while it ran another user's kernel and kernel `hers` of " + own_process);
  EXPECT_EQ(answer_on(greet_as(bob, one.server, inquiry(one.worker.pid()))).fate(), fate_of(one.server, 1));
}

TEST(crash, a_client_that_the_worker_never_took_is_not_lost_and_gets_the_next) {
  scene one;
  const descriptor late = greet(one.server, attach_hello());
  one.worker.await_order();
  one.worker.crash();
  puppet successor = one.theatre.next_ready();
  const auto adoption = successor.adopt();
  v1::Welcome welcome;
  welcome.set_version(adoption.order.version());
  ASSERT_TRUE(common::send_packet(adoption.attachments.at(0), welcome, common::blocking::yes));
  EXPECT_EQ(answer_on(late).version(), common::protocol_version);
  EXPECT_TRUE(one.theatre.logs({"sessions lost: 1"}));
}

TEST(crash, f4_health_tells_the_truth_while_a_lost_context_is_replaced) {
  scene one;
  EXPECT_TRUE(turns_healthy(one.server, true));
  one.worker.record_command(0, one.session, "wild");
  internal::Report report;
  report.mutable_failed()->set_message("CL_OUT_OF_RESOURCES");
  one.worker.report(report);
  EXPECT_TRUE(turns_healthy(one.server, false));
  const descriptor again = greet(one.server, attach_hello());
  // It lingers, so the supervisor kills it.
  puppet successor = one.theatre.next();
  EXPECT_EQ(fate_of(one.server, one.worker.pid()),
            "lost its context (CL_OUT_OF_RESOURCES) while it ran kernel `wild` of " + own_process);
  EXPECT_FALSE(is_healthy(one.server));
  successor.become_ready();
  EXPECT_TRUE(turns_healthy(one.server, true));
}

TEST(crash, repeated_ones_are_spaced_out_and_hold_no_other_label_back) {
  const puppet_theatre theatre;
  const daemon& server = theatre.server;
  for (std::size_t round = 1; round <= 6; ++round) {
    const descriptor client = greet(server, attach_hello("looping"));
    puppet worker = theatre.next_ready();
    worker.adopt();
    worker.crash();
    fate_of(server, worker.pid());
    EXPECT_EQ(count_in(server.log(), "keep failing"), round > 3 ? round - 3 : 0);
  }
  EXPECT_TRUE(mentions(server.log(), {"start in 100 ms", "start in 200 ms", "start in 400 ms"}));

  const descriptor bystander = greet(server, attach_hello());
  puppet other = theatre.next_ready();
  other.adopt();
  const descriptor client = greet(server, attach_hello("looping"));
  const puppet looping = theatre.next();
  EXPECT_TRUE(is_healthy(server)) << "the device is serving someone";
  other.crash();
  fate_of(server, other.pid());
  EXPECT_EQ(count_in(server.log(), "keep failing"), 3U);
}

TEST(replacement, newcomers_wait_for_the_next_worker_and_nothing_counts_as_a_failure) {
  const puppet_theatre theatre;
  descriptor client = greet(theatre.server, attach_hello());
  for (std::size_t round = 1; round <= 5; ++round) {
    puppet worker = theatre.next_ready();
    EXPECT_EQ(worker.adopt().order.session(), round);
    worker.retire("a kernel overran");
    ASSERT_TRUE(
        eventually([&] { return count_in(theatre.server.log(), "being replaced: a kernel overran") == round; }));
    client = greet(theatre.server, attach_hello());
    EXPECT_EQ(theatre.server.status().at("sessions").size(), 1U);
    EXPECT_EQ(only_worker(theatre.server), worker.pid());
    EXPECT_TRUE(is_healthy(theatre.server));
    worker.exit(0);
    EXPECT_EQ(fate_of(theatre.server, worker.pid()), "left because a kernel overran");
  }
  const puppet last = theatre.next();
  EXPECT_EQ(count_in(theatre.server.log(), "sessions handed over: 1"), 5U);
  EXPECT_FALSE(mentions(theatre.server.log(), {"keep failing"}));
}

TEST(replacement, a_worker_that_falls_silent_is_killed) {
  scene one{"[limits]\ndrain_time = '1 ms'"};
  one.worker.retire("a kernel overran");
  EXPECT_TRUE(one.theatre.logs({"was leaving because a kernel overran, and was killed after 3001 ms of silence"}));
}

TEST(stopping, f7_workers_retire_while_every_other_client_is_told_at_once) {
  scene one{"[limits]\ndrain_time = '1 h'"};
  const descriptor waiting = greet(one.server, attach_hello("other"));
  const puppet starting = one.theatre.next();
  ASSERT_EQ(::kill(one.server.pid(), SIGTERM), 0);
  EXPECT_EQ(one.worker.next_order().retire(), "the daemon is stopping");
  EXPECT_TRUE(is_refused(waiting, v1::ERROR_CODE_DAEMON_UNAVAILABLE, {"stopping"}));
  EXPECT_TRUE(is_refused(greet(one.server, attach_hello()), v1::ERROR_CODE_DAEMON_UNAVAILABLE, {"stopping"}));
  EXPECT_TRUE(turns_healthy(one.server, false));
  starting.exit(0);
  one.worker.exit(0);
  EXPECT_EQ(one.server.stop(0), 0);
  EXPECT_TRUE(mentions(one.server.log(), {"left because the daemon is stopping; sessions handed over: 1"}));
}

TEST(stopping, a_second_signal_does_not_wait_for_the_workers) {
  for (const int signal : {SIGTERM, SIGINT}) {
    scene one{"[limits]\ndrain_time = '1 h'"};
    ASSERT_EQ(::kill(one.server.pid(), SIGTERM), 0);
    EXPECT_TRUE(one.worker.next_order().has_retire());
    EXPECT_EQ(one.server.stop(signal), 0);
    EXPECT_FALSE(is_running(one.worker.pid()));
    EXPECT_TRUE(fs::is_empty(one.server.temporary_dir()));
  }
}

}  // namespace
}  // namespace clmux::test
