#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <future>

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/generic_stub.h>
#include <nlohmann/json.hpp>

#include "client/session/handshake.hpp"
#include "clmux/v1/control.grpc.pb.h"
#include "common/packet_socket.hpp"
#include "common/protocol.hpp"
#include "tests/integration/daemon/checks.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;
using common::descriptor;
using nlohmann::json;

descriptor connect_to(const daemon& server, const char* name = common::session_socket_name, int type = SOCK_SEQPACKET) {
  const sockaddr_un address = common::socket_address(server.dir() + "/" + name).value();
  descriptor socket{::socket(AF_UNIX, type | SOCK_CLOEXEC, 0)};
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw std::system_error{errno, std::generic_category(), "connect"};
  }
  return socket;
}

descriptor connect_anonymously(const daemon& server) {
  return connect_to(server, common::control_socket_name, SOCK_STREAM);
}

std::shared_ptr<grpc::Channel> channel_over(descriptor socket) {
  ::fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  return grpc::CreateInsecureChannelFromFd("clmuxd", socket.release());
}

v1::Hello attach_hello(const std::string& label = {}, std::uint32_t device = 0) {
  v1::Hello hello;
  hello.set_version(common::protocol_version);
  hello.mutable_attach()->set_device(device);
  hello.mutable_attach()->set_label(label);
  return hello;
}

bool has_input(const descriptor& socket) {
  pollfd watched{socket.get(), POLLIN};
  return ::poll(&watched, 1, static_cast<int>(patience.count())) == 1;
}

bool is_hung_up(const descriptor& socket) {
  pollfd watched{socket.get(), POLLRDHUP};
  return ::poll(&watched, 1, static_cast<int>(patience.count())) == 1;
}

v1::Welcome answer_on(const descriptor& socket) {
  v1::Welcome welcome;
  EXPECT_TRUE(has_input(socket) && common::receive_packet(socket, welcome, common::blocking::no));
  return welcome;
}

/// Sends the Hello as it is, and does not wait.
descriptor greet(const daemon& server, const v1::Hello& hello) {
  descriptor socket = connect_to(server);
  EXPECT_TRUE(common::send_packet(socket, hello, common::blocking::yes));
  return socket;
}

std::string refusal(const daemon& server, const v1::Hello& hello) {
  return answer_on(greet(server, hello)).error().message();
}

/// A connection and what came with its Welcome.
struct link {
  link(descriptor connected, const v1::Hello& hello) : socket{std::move(connected)} {
    auto answer = detail::say_hello(socket, hello);
    if (!answer) throw std::runtime_error{answer.error().message};
    greeting = std::move(*answer);
  }

  descriptor socket;
  detail::greeting greeting;
};

link attach(const daemon& server, const std::string& label = {}) { return {connect_to(server), attach_hello(label)}; }

link administer(descriptor socket) {
  v1::Hello hello;
  hello.mutable_administer();
  return {std::move(socket), hello};
}

grpc::StatusCode get_status(const std::shared_ptr<grpc::Channel>& channel, const std::string& token,
                            v1::Status& reply) {
  grpc::ClientContext call;
  if (!token.empty()) call.AddMetadata(common::token_key, token);
  return v1::Admin::Stub{channel}.GetStatus(&call, {}, &reply).error_code();
}

json await_counts(const daemon& server, std::size_t sessions, std::size_t workers) {
  return server.await_status([&](const json& status) {
    return status.at("sessions").size() == sessions && status.at("workers").size() == workers;
  });
}

pid_t only_worker(const daemon& server) {
  const json workers = server.status().at("workers");
  EXPECT_EQ(workers.size(), 1U);
  return workers.at(0).at("pid");
}

std::ptrdiff_t count_entries(const fs::path& directory) { return std::distance(fs::directory_iterator{directory}, {}); }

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
  EXPECT_TRUE(mentions(refusal(daemon{{}, without_drivers(empty)}, attach_hello()), {"no OpenCL device", "install"}));
}

TEST(hello, garbage_and_silence_harm_nobody_and_are_hung_up_on) {
  const daemon server;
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
  EXPECT_TRUE(is_hung_up(silent));
  EXPECT_EQ(await_counts(server, 1, 1).at("workers").at(0).at("responding"), true);
}

TEST(hello, the_daemon_outlasts_a_shortage_of_descriptors) {
  const daemon server;
  rlimit plenty{};
  ASSERT_EQ(::prlimit(server.pid(), RLIMIT_NOFILE, nullptr, &plenty), 0);
  EXPECT_EQ(plenty.rlim_cur, plenty.rlim_max);
  const rlimit few{.rlim_cur = 48, .rlim_max = plenty.rlim_max};
  ASSERT_EQ(::prlimit(server.pid(), RLIMIT_NOFILE, &few, nullptr), 0);
  std::vector<descriptor> crowd(few.rlim_cur);
  for (descriptor& each : crowd) each = connect_anonymously(server);
  EXPECT_TRUE(is_hung_up(crowd.back()));
  EXPECT_EQ(server.status().at("schema_version"), 1) << "anonymous callers must leave room for the others";

  for (descriptor& each : crowd) each = connect_to(server);
  ASSERT_TRUE(eventually([&] { return mentions(server.log(), {"cannot accept", "open files"}); }));
  crowd.clear();
  v1::Hello hello = attach_hello();
  hello.mutable_list_devices();
  EXPECT_TRUE(answer_on(greet(server, hello)).has_devices());

  // A worker inherits the limit, and a GPU's driver needs more.
  ASSERT_EQ(::prlimit(server.pid(), RLIMIT_NOFILE, &plenty, nullptr), 0);
  EXPECT_TRUE(attach(server).greeting.welcome.has_attached());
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

  grpc::ClientContext checking;
  grpc::Slice bytes;
  const grpc::ByteBuffer request{&bytes, 1};
  grpc::ByteBuffer reply;
  std::promise<bool> answered;
  grpc::GenericStub health{channel};
  health.UnaryCall(&checking, "/grpc.health.v1.Health/Check", {}, &request, &reply,
                   [&](const grpc::Status& status) { answered.set_value(status.ok()); });
  ASSERT_TRUE(answered.get_future().get() && reply.DumpToSingleSlice(&bytes).ok());
  EXPECT_EQ(std::string(bytes.begin(), bytes.end()), "\x08\x01") << "status: SERVING";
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
  EXPECT_TRUE(eventually([&] { return get_status(channel, token, reply) == grpc::UNAUTHENTICATED; }));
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
  EXPECT_EQ(count_lines(tables), 5) << tables;
}

TEST(status, a_session_and_its_worker_have_every_field_with_zeros_printed) {
  const daemon server;
  const link client = attach(server);
  const json status = server.status();
  const json& worker = status.at("workers").at(0);
  json session = json::parse(R"({"id": 1, "name": "daemon_test", "label": "", "device": 0, "transport": "grpc",
      "buffers": 0, "buffer_bytes": 0, "programs": 0, "pending": 0, "launches": 0, "uploaded_bytes": 0,
      "downloaded_bytes": 0, "holds_lease": false})");
  session.update({{"pid", ::getpid()}, {"uid", ::geteuid()}, {"worker_pid", worker.at("pid")}});
  EXPECT_EQ(status.at("sessions"), json::array({session}));
  for (const char* key : {"device", "buffers", "events", "segments", "launches"}) EXPECT_EQ(worker.at(key), 0) << key;
  for (const char* key : {"native_queues", "pooled_bytes", "cached_programs", "builds"}) {
    EXPECT_TRUE(worker.at(key).is_number_unsigned()) << key;
  }
  EXPECT_EQ(worker.at("uid"), ::geteuid());
  EXPECT_EQ(worker.at("locations"), json::array());
}

TEST(status, another_user_gets_a_worker_of_its_own_and_sees_no_other) {
  constexpr uid_t nobody = 65534;
  if (::geteuid() != 0) GTEST_SKIP() << "only root can act as a second user";
  for (const std::string isolation : {"user", "shared"}) {
    const daemon server{"[[device]]\nisolation = '" + isolation + "'"};
    fs::permissions(server.dir(), fs::perms{0755});
    fs::permissions(server.dir() + "/session.sock", fs::perms{0666});
    const auto connect_as_nobody = [&] {
      EXPECT_EQ(::seteuid(nobody), 0);
      auto connected = std::async(std::launch::deferred, [&] { return connect_to(server); });
      connected.wait();  // Holds back any exception until the user is restored.
      EXPECT_EQ(::seteuid(0), 0);
      return connected.get();
    };
    const link mine = attach(server);
    const link theirs{connect_as_nobody(), attach_hello()};
    await_counts(server, 2, isolation == "user" ? 2 : 1);

    link admin = administer(connect_as_nobody());
    v1::Status seen;
    ASSERT_EQ(get_status(channel_over(std::move(admin.greeting.attachments.at(0))),
                         admin.greeting.welcome.admitted().token(), seen),
              grpc::OK);
    ASSERT_EQ(seen.sessions_size(), 1);
    ASSERT_EQ(seen.workers_size(), 1);
    EXPECT_EQ(seen.sessions(0).uid(), nobody);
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
    daemon server;
    const link client = attach(server);
    const pid_t worker = only_worker(server);
    ASSERT_EQ(::kill(worker, SIGSTOP), 0);
    EXPECT_EQ(server.stop(signal), signal == SIGTERM ? 0 : 128 + SIGKILL);
    EXPECT_TRUE(eventually([&] { return !is_running(worker); }));
    EXPECT_TRUE(is_hung_up(client.socket));
    EXPECT_EQ(fs::is_empty(server.temporary_dir()), signal == SIGTERM);
  }
}

}  // namespace
}  // namespace clmux::test
