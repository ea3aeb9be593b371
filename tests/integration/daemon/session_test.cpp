#include <sys/prctl.h>

#include <sys/resource.h>

#include "tests/integration/daemon/connections.hpp"

namespace clmux::test {
namespace {

TEST(hello, each_bad_one_is_told_the_cause) {
  const daemon server;
  v1::Hello hello;
  hello.mutable_list_devices();
  EXPECT_TRUE(mentions(refusal(server, hello), {"no protocol version"}));
  hello.set_version(1);
  hello.clear_purpose();
  EXPECT_TRUE(mentions(refusal(server, hello), {"no purpose"}));
  EXPECT_TRUE(mentions(refusal(server, attach_hello({}, 999)), {"no device 999", "clmuxctl devices"}));
  EXPECT_TRUE(mentions(refusal(server, attach_hello(std::string(257, 'x'))), {"256 bytes", "CLMUX_DOMAIN"}));
  hello = attach_hello();
  hello.mutable_attach()->set_ring(true);
  EXPECT_TRUE(mentions(refusal(server, hello), {"one descriptor"}));
  EXPECT_EQ(server.status().at("workers"), json::array());
}

TEST(hello, a_newer_client_is_answered_in_the_daemons_version) {
  const daemon server;
  v1::Hello hello;
  hello.set_version(common::protocol_version + 1);
  hello.mutable_list_devices();
  const v1::Welcome welcome = answer_on(greet(server, hello));
  EXPECT_EQ(welcome.version(), common::protocol_version);
  EXPECT_GT(welcome.devices().devices_size(), 0);
}

TEST(hello, with_no_device_an_attach_is_told_the_cure) {
  const temporary_directory empty;
  const daemon server{{}, without_drivers(empty)};
  EXPECT_TRUE(mentions(refusal(server, attach_hello()), {"no OpenCL device", "install"}));
  EXPECT_FALSE(is_healthy(server));
}

TEST(hello, garbage_and_silence_harm_nobody_and_are_hung_up_on) {
  const daemon server{"[limits]\nhello_time = '2 s'"};
  const descriptor silent = connect_to(server);
  const descriptor silent_anonymous = connect_anonymously(server);
  const descriptor noisy = connect_to(server);
  const descriptor noisy_anonymous = connect_anonymously(server);
  const std::string garbage(1000, '\xff');
  for (const int socket : {noisy.get(), noisy_anonymous.get()}) {
    ASSERT_EQ(::send(socket, garbage.data(), garbage.size(), MSG_NOSIGNAL), std::ssize(garbage));
  }
  EXPECT_EQ(answer_on(noisy).error().code(), v1::ERROR_CODE_INVALID);
  greet(server, attach_hello());  // It leaves before its answer.

  const link client = attach(server);
  EXPECT_TRUE(is_hung_up(noisy_anonymous));
  EXPECT_TRUE(is_refused(silent, v1::ERROR_CODE_LIMIT_EXCEEDED, {"`hello_time` of 2 s"}));
  EXPECT_TRUE(is_hung_up(silent));
  EXPECT_EQ(await_counts(server, 1, 1).at("workers").at(0).at("responding"), true);
}

TEST(control, anyone_gets_health_devices_and_totals) {
  const daemon server;
  const link first = attach(server);
  const link second = attach(server);
  const auto channel = channel_over(connect_anonymously(server));

  grpc::ClientContext listing;
  v1::DeviceList devices;
  ASSERT_TRUE(v1::Control::Stub{channel}.ListDevices(&listing, {}, &devices).ok());
  EXPECT_EQ(devices.devices(0).name(), first.greeting.welcome.attached().device().name());

  grpc::ClientContext counting;
  v1::Totals totals;
  ASSERT_TRUE(v1::Control::Stub{channel}.GetTotals(&counting, {}, &totals).ok());
  EXPECT_EQ(totals.sessions(), 2U);
  EXPECT_EQ(totals.workers(), 1U);

  EXPECT_TRUE(is_healthy(server));
  EXPECT_TRUE(is_healthy(server, "device/0"));
}

TEST(control, admin_needs_a_token_whose_connection_is_open) {
  const daemon server;
  link admin = administer(connect_to(server));
  const std::string token = admin.greeting.welcome.admitted().token();
  const auto channel = channel_over(std::move(admin.greeting.attachments.at(0)));
  v1::Status reply;
  EXPECT_EQ(get_status(channel_over(connect_anonymously(server)), {}, reply), grpc::UNAUTHENTICATED);
  EXPECT_EQ(get_status(channel, "wrong", reply), grpc::UNAUTHENTICATED);
  EXPECT_EQ(get_status(channel, token, reply), grpc::OK);
  admin.socket.reset();
  EXPECT_TRUE(eventually([&] { return get_status(channel, token, reply) == grpc::UNAVAILABLE; }));
  EXPECT_EQ(get_status(channel_over(connect_anonymously(server)), token, reply), grpc::UNAUTHENTICATED);
}

TEST(status, names_and_labels_stay_text) {
  const daemon server;
  std::array<char, 16> own_name{};
  ::prctl(PR_GET_NAME, own_name.data());
  ::prctl(PR_SET_NAME, "a\"\n\x1b[2J\xff{}");
  const link client = attach(server, "{}\r\xc2\x9b\xfe");
  ::prctl(PR_SET_NAME, own_name.data());

  const json session = server.status().at("sessions").at(0);
  EXPECT_EQ(session.at("name"), "a\"\n\x1b[2J\uFFFD{}");
  EXPECT_EQ(session.at("label"), "{}\r\u009b\uFFFD");
  const std::string tables = run({product_path("clmuxctl"), "status"}, server.client_environment()).output;
  EXPECT_TRUE(mentions(tables, {R"(a\"\n\x1b[2J\xff{})", R"({}\r\x9b\xfe)", std::to_string(only_worker(server))}));
  EXPECT_EQ(count_lines(tables), 8) << tables;
}

TEST(status, a_session_and_its_worker_have_every_field_with_zeros_printed) {
  const daemon server;
  const link client = attach(server);
  const json status = server.status();
  const json& worker = status.at("workers").at(0);
  json session = json::parse(R"({"id": 1, "name": "daemon_test", "label": "", "device": 0, "transport": "grpc",
      "buffers": 0, "buffer_bytes": 0, "programs": 0, "pending": 0, "launches": 0, "uploaded_bytes": 0,
      "downloaded_bytes": 0, "device_time_ns": 0, "waiting_ns": 0, "holds_lease": false, "moved_because": null,
      "grant": null, "builds": 0, "build_time_ns": 0})");
  session.update({{"pid", ::getpid()}, {"uid", ::geteuid()}, {"worker_pid", worker.at("pid")}});
  session["backend"] = worker.at("backend");
  EXPECT_TRUE(worker.at("backend") == "opencl" || worker.at("backend") == "cuda");
  session["limits"] = json::parse(control(server, {"limit", "--json"}).output).at("limits");
  EXPECT_EQ(status.at("sessions"), json::array({session}));
  for (const char* key : {"device", "buffers", "events", "segments", "launches"}) EXPECT_EQ(worker.at(key), 0) << key;
  for (const char* key : {"native_queues", "pooled_bytes", "cached_programs", "builds"}) {
    EXPECT_TRUE(worker.at(key).is_number_unsigned()) << key;
  }
  EXPECT_EQ(worker.at("uid"), ::geteuid());
  EXPECT_EQ(worker.at("locations"), json::array());
}

TEST(status, another_user_gets_a_worker_of_its_own_and_sees_no_other) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can act as a second user";
  for (const std::string isolation : {"user", "shared"}) {
    const daemon server{"[[device]]\nmulti_user = true\nisolation = '" + isolation + "'"};
    const link mine = attach(server);
    const link theirs{connect_as(alice, server), attach_hello()};
    await_counts(server, 2, isolation == "user" ? 2 : 1);

    link admin = administer(connect_as(alice, server));
    v1::Status seen;
    ASSERT_EQ(get_status(channel_over(std::move(admin.greeting.attachments.at(0))),
                         admin.greeting.welcome.admitted().token(), seen),
              grpc::OK);
    ASSERT_EQ(seen.sessions_size(), 1);
    ASSERT_EQ(seen.workers_size(), 1);
    EXPECT_EQ(seen.sessions(0).uid(), alice);
    EXPECT_EQ(seen.sessions(0).worker_pid(), seen.workers(0).pid());
  }
}

TEST(workers, a_user_has_one_for_each_label_which_stays_warm) {
  const daemon server;
  std::optional first = attach(server, "job");
  const link second = attach(server);
  const link third = attach(server);
  const json before = await_counts(server, 3, 2).at("sessions");
  EXPECT_NE(before.at(0).at("worker_pid"), before.at(1).at("worker_pid"));
  EXPECT_EQ(before.at(1).at("worker_pid"), before.at(2).at("worker_pid"));

  first.reset();
  await_counts(server, 2, 2);
  first = attach(server, "job");
  EXPECT_EQ(server.status().at("sessions").at(2).at("worker_pid"), before.at(0).at("worker_pid"));
}

TEST(workers, under_session_isolation_each_ends_with_its_client) {
  const daemon server{"[[device]]\nisolation = 'session'"};
  std::optional first = attach(server);
  const link second = attach(server);
  const json sessions = await_counts(server, 2, 2).at("sessions");
  first.reset();
  EXPECT_EQ(await_counts(server, 1, 1).at("workers").at(0).at("pid"), sessions.at(1).at("worker_pid"));
  EXPECT_FALSE(is_running(sessions.at(0).at("worker_pid")));
}

TEST(workers, under_shared_isolation_labels_make_no_difference) {
  const daemon server{"[[device]]\nisolation = 'shared'"};
  const link first = attach(server, "one");
  const link second = attach(server, "two");
  EXPECT_TRUE(await_counts(server, 2, 1).at("workers").at(0).at("uid").is_null());
}

TEST(workers, an_idle_one_is_stopped_and_its_scratch_directory_removed) {
  const daemon server{"[daemon]\nidle_timeout = '50 ms'"};
  std::optional client = attach(server);
  const pid_t worker = only_worker(server);
  EXPECT_EQ(count_entries(server.temporary_dir()), 1);
  client.reset();
  await_counts(server, 0, 0);
  EXPECT_FALSE(is_running(worker));
  EXPECT_EQ(count_entries(server.temporary_dir()), 0);
  EXPECT_TRUE(mentions(server.log(), {"exited with status 0"}));
}

TEST(workers, a_client_that_comes_as_one_stops_gets_the_next) {
  const daemon server{"[daemon]\nidle_timeout = '0 s'"};
  for (int round = 0; round < 8; ++round) EXPECT_TRUE(attach(server).greeting.welcome.has_attached());
  await_counts(server, 0, 0);
}

TEST(workers, a_killed_one_takes_only_its_own_sessions_and_is_replaced) {
  const daemon server;
  const link victim = attach(server);
  const pid_t worker = only_worker(server);
  const link bystander = attach(server, "other");
  ASSERT_EQ(::kill(worker, SIGKILL), 0);
  EXPECT_TRUE(is_hung_up(victim.socket)) << "the daemon must keep no copy of a session's socket";
  EXPECT_EQ(await_counts(server, 1, 1).at("sessions").at(0).at("label"), "other");
  EXPECT_TRUE(mentions(server.log(), {"worker " + std::to_string(worker), "SIGKILL"}));

  const link successor = attach(server);
  await_counts(server, 2, 2);
}

TEST(workers, one_that_cannot_start_gives_its_clients_the_cause) {
  const installation copy;
  const daemon server{{}, {}, copy.clmuxd()};
  copy.replace_worker("exit 3");
  EXPECT_TRUE(mentions(refusal(server, attach_hello()), {"device 0", "exited with status 3"}));
  copy.remove_worker();
  EXPECT_TRUE(mentions(refusal(server, attach_hello()), {"cannot run", "clmux-worker"}));
  EXPECT_EQ(count_entries(server.temporary_dir()), 0);
  copy.restore_worker();
  EXPECT_TRUE(attach(server).greeting.welcome.has_attached());
}

TEST(workers, a_frozen_one_blocks_nobody_else_and_loses_no_client) {
  const daemon server;
  const link first = attach(server);
  const pid_t worker = only_worker(server);
  ASSERT_EQ(::kill(worker, SIGSTOP), 0);
  // More than the worker's socket holds.
  std::vector<descriptor> crowd(400);
  for (descriptor& each : crowd) each = greet(server, attach_hello());
  const link other = attach(server, "other");
  const json workers = server.status().at("workers");
  EXPECT_EQ(workers.at(0).at("responding"), false);
  EXPECT_EQ(workers.at(1).at("responding"), true);

  ASSERT_EQ(::kill(worker, SIGCONT), 0);
  for (const descriptor& each : crowd) ASSERT_TRUE(answer_on(each).has_attached());
  crowd.clear();
  await_counts(server, 2, 2);
}

TEST(workers, they_end_with_the_daemon_even_when_frozen) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    daemon server{"[limits]\ndrain_time = '1 ms'"};
    const link client = attach(server);
    const pid_t worker = only_worker(server);
    ASSERT_EQ(::kill(worker, SIGSTOP), 0);
    EXPECT_EQ(server.stop(signal), signal == SIGTERM ? 0 : 128 + SIGKILL);
    EXPECT_TRUE(eventually([&] { return !is_running(worker); }));
    EXPECT_TRUE(is_hung_up(client.socket));
    EXPECT_EQ(fs::is_empty(server.temporary_dir()), signal == SIGTERM);
  }
}

TEST(workers, one_that_cannot_pass_descriptors_tells_the_newcomer_why) {
  const daemon server;
  const link first = attach(server);
  const rlimit few{110, 110};
  ASSERT_EQ(::prlimit(only_worker(server), RLIMIT_NOFILE, &few, nullptr), 0);
  {
    // They count against every process of this user.
    std::array<int, 2> ends{};
    ASSERT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
    const descriptor near{ends[0]};
    const descriptor far{ends[1]};
    const std::vector<int> load(4, first.socket.get());
    for (int packet = 0; packet < 30; ++packet)
      ASSERT_TRUE(common::send_packet(near, v1::Hello{}, common::blocking::no, load));
    EXPECT_TRUE(mentions(refusal(server, attach_hello()), {"in transit", "110 open files"}));
  }
  await_counts(server, 1, 1);
}

}  // namespace
}  // namespace clmux::test
