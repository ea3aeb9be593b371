// Who may have what: limits, access and control.

#include <sys/resource.h>

#include "server/shared/ledger.hpp"
#include "tests/integration/daemon/puppet.hpp"

namespace clmux::test {
namespace {

using std::to_string;

constexpr auto exceeded = v1::ERROR_CODE_LIMIT_EXCEEDED;
constexpr auto denied = v1::ERROR_CODE_PERMISSION_DENIED;
constexpr std::uint64_t gibibyte = 1 << 30;
const std::string own_pid = to_string(::getpid());
const std::string own_uid = to_string(::geteuid());

json limits_in(const outcome& shown) {
  if (shown.status != 0) throw std::runtime_error{shown.errors};
  return json::parse(shown.output).at("limits");
}

json limit(const daemon& server, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"limit", "--json"});
  return limits_in(control(server, std::move(arguments)));
}

void set_open_files(const daemon& server, rlim_t most) {
  rlimit files{};
  ASSERT_EQ(::prlimit(server.pid(), RLIMIT_NOFILE, nullptr, &files), 0);
  ASSERT_EQ(files.rlim_cur, files.rlim_max) << "the daemon raises its own limit";
  files.rlim_cur = most;
  ASSERT_EQ(::prlimit(server.pid(), RLIMIT_NOFILE, &files, nullptr), 0);
}

TEST(limits, the_defaults_are_as_documented) {
  const daemon server;
  EXPECT_EQ(limit(server, {}), json::parse(R"({"session_memory": 0, "user_memory": 0, "user_sessions": 4096,
      "user_workers": 64, "session_objects": 1000000, "source_size": 67108864, "binary_size": 2147483648,
      "message_size": 67108864, "build_time": 600000, "kernel_time": 0, "weight": 1, "lease_time": 60000,
      "program_cache": 268435456, "priority": "normal",
      "orphan_time": 10000, "drain_time": 5000, "hello_time": 10000, "suspect_time": 30000})"));
  EXPECT_TRUE(mentions(control(server, {"limit"}).output,
                       {"session_memory   off\n", "binary_size      2 GiB\n", "build_time       10 min\n"}));
}

TEST(limits, the_narrowest_setting_holds_and_default_undoes_a_change) {
  const daemon server{"[limits]\nweight = 2\nkernel_time = '1 min'\n[[user]]\nname = " + own_uid +
                      "\nweight = 3\nkernel_time = 'OFF'"};
  const link first = attach(server);
  const link second = attach(server, "other");
  const auto weights = [&] {
    const json sessions = server.status().at("sessions");
    return std::pair<int, int>{sessions.at(0).at("limits").at("weight"), sessions.at(1).at("limits").at("weight")};
  };
  EXPECT_EQ(limit(server, {"--session", "1"}).at("kernel_time"), 0);
  EXPECT_EQ(limit(server, {"weight=9", "session_memory=1.5 GiB"}).at("weight"), 9);
  EXPECT_EQ(limit(server, {"--pid", own_pid}).at("session_memory"), gibibyte * 3 / 2);
  EXPECT_EQ(weights(), std::pair(3, 3));
  limit(server, {"--session", "2", "weight=5"});
  limit(server, {"--user", own_uid, "weight=4"});
  EXPECT_EQ(weights(), std::pair(4, 5));
  limit(server, {"--pid", own_pid, "weight=6"});
  EXPECT_EQ(weights(), std::pair(6, 6));
  limit(server, {"--pid", own_pid, "weight=default"});
  limit(server, {"--user", own_uid, "weight=default"});
  EXPECT_EQ(weights(), std::pair(3, 3));
}

TEST(limits, a_priority_is_a_word) {
  const daemon server{"[limits]\npriority = 'Low'\n"};
  const link client = attach(server);
  EXPECT_EQ(limit(server, {"--session", "1"}).at("priority"), "low");
  EXPECT_EQ(limit(server, {"--session", "1", "priority=high"}).at("priority"), "high");
  EXPECT_TRUE(mentions(control(server, {"status"}).output, {"PRIORITY", "high"}));
  EXPECT_TRUE(complained(control(server, {"limit", "priority=3"}), 1, {"low, normal or high", "priority=high"}));
}

TEST(limits, a_bad_change_gets_one_line_and_changes_nothing) {
  const daemon server;
  const link client = attach(server);
  const auto change = [&](const std::string& bad) {
    return control(server, {"limit", "--session", "1", "weight=2", bad});
  };
  EXPECT_TRUE(complained(change("wie\nght=1"), 1, {"wie\\nght", "session_memory, user_memory"}));
  EXPECT_TRUE(complained(change("kernel_time=5"), 1, {"`kernel_time`", "ms, s, min, h", "kernel_time=60s"}));
  EXPECT_TRUE(complained(change("user_sessions=5"), 1, {"`user_sessions`", "--user"}));
  EXPECT_TRUE(complained(change("drain_time=5s"), 1, {"`drain_time`", "whole node"}));
  EXPECT_TRUE(complained(control(server, {"limit", "--session", "2"}), 1, {"no session 2", "clmuxctl status"}));
  EXPECT_EQ(limit(server, {"--session", "1"}).at("weight"), 1);
}

TEST(limits, changes_reach_the_worker_and_stay_with_the_process_when_it_is_replaced) {
  const puppet_theatre theatre;
  const descriptor first = greet(theatre.server, attach_hello());
  puppet worker = theatre.next_ready();
  const std::uint64_t session = worker.adopt().order.session();

  auto changing = std::async([&] {
    return control(theatre.server, {"limit", "--session", to_string(session), "weight=3"});
  });
  const internal::SetLimits own = worker.next_order().set_limits();
  worker.answer_census();
  EXPECT_EQ(changing.get().status, 0);
  EXPECT_EQ(own.session(), session);
  EXPECT_EQ(own.limits().weight(), 3U);
  EXPECT_EQ(own.limits().source_size(), 64U << 20);

  changing = std::async([&] { return control(theatre.server, {"limit", "orphan_time=1s"}); });
  const internal::SetLimits workers = worker.next_order().set_limits();
  EXPECT_EQ(worker.next_order().set_limits().limits().weight(), 3U);
  worker.answer_census();
  EXPECT_EQ(changing.get().status, 0);
  EXPECT_EQ(workers.session(), 0U);
  EXPECT_EQ(workers.limits().orphan_time(), 1000U);

  worker.crash();
  const descriptor again = greet(theatre.server, attach_hello());
  puppet successor = theatre.next_ready();
  EXPECT_EQ(successor.start().limits().orphan_time(), 1000U);
  EXPECT_EQ(successor.adopt().order.limits().weight(), 3U);
  const descriptor elsewhere = greet(theatre.server, attach_hello("other"));
  EXPECT_EQ(theatre.next_ready().adopt().order.limits().weight(), 1U);
}

TEST(limits, a_users_workers_share_a_ledger_whose_line_is_zeroed_with_its_worker) {
  const puppet_theatre theatre;
  const descriptor first = greet(theatre.server, attach_hello("one"));
  puppet one = theatre.next_ready();
  const auto in_one = one.adopt();
  const descriptor second = greet(theatre.server, attach_hello("two"));
  puppet two = theatre.next_ready();
  const auto in_two = two.adopt();
  const auto mapped_one = common::mapping::open(in_one.attachments.at(1)).value();
  const auto mapped_two = common::mapping::open(in_two.attachments.at(1)).value();
  auto& ledger = *reinterpret_cast<server::memory_ledger*>(mapped_two.bytes().data());
  reinterpret_cast<server::memory_ledger*>(mapped_one.bytes().data())->lines.at(in_one.order.ledger_line()) = 100;
  ledger.lines.at(in_two.order.ledger_line()) = 20;
  EXPECT_EQ(ledger.total(), 120U);
  one.crash();
  EXPECT_TRUE(eventually([&] { return ledger.total() == 20; }));
}

TEST(limits, user_sessions_counts_waiting_clients_and_not_lost_ones) {
  const puppet_theatre theatre{"[limits]\nuser_sessions = 1"};
  const descriptor first = greet(theatre.server, attach_hello());
  puppet worker = theatre.next();
  EXPECT_TRUE(is_refused(greet(theatre.server, attach_hello("other")), exceeded, {"`user_sessions` is 1", "fewer"}));
  worker.become_ready();
  worker.adopt();
  EXPECT_TRUE(is_refused(greet(theatre.server, attach_hello()), exceeded, {"`user_sessions` is 1"}));
  worker.retire("of a test");
  ASSERT_TRUE(theatre.logs({"being replaced"}));
  const descriptor again = greet(theatre.server, attach_hello());
  worker.exit(0);
  EXPECT_EQ(theatre.next_ready().adopt().order.pid(), ::getpid());
}

TEST(limits, user_workers_refuses_only_when_none_is_idle) {
  const daemon server{"[limits]\nuser_workers = 2"};
  std::optional first = attach(server, "one");
  const link second = attach(server, "two");
  EXPECT_TRUE(is_refused(greet(server, attach_hello("three")), exceeded, {"`user_workers` is 2", "CLMUX_DOMAIN"}));
  const link third = attach(server, "two");
  first.reset();
  await_counts(server, 2, 2);
  const link fourth = attach(server, "three");
  EXPECT_EQ(await_counts(server, 3, 2).at("workers").at(0).at("label"), "three");
}

TEST(limits, a_replacement_does_not_count_against_user_workers) {
  for (const std::string isolation : {"user", "session"}) {
    const puppet_theatre theatre{"[limits]\nuser_workers = 1\n[[device]]\nisolation = '" + isolation + "'"};
    const descriptor first = greet(theatre.server, attach_hello());
    puppet worker = theatre.next_ready();
    worker.adopt();
    worker.retire("of a test");
    ASSERT_TRUE(theatre.logs({"being replaced"}));
    const descriptor again = greet(theatre.server, attach_hello());
    ASSERT_EQ(theatre.server.status().at("sessions").size(), 1U);
    worker.exit(0);
    EXPECT_EQ(theatre.next_ready().adopt().order.pid(), ::getpid());
  }
}

TEST(descriptors, one_users_idle_connections_shut_nobody_out) {
  const daemon server{"[limits]\nhello_time = '1 h'"};
  set_open_files(server, 256);
  std::vector<descriptor> anonymous(256);
  for (descriptor& each : anonymous) each = connect_anonymously(server);
  EXPECT_TRUE(is_hung_up(anonymous.back()));
  std::vector<descriptor> silent(256);
  for (descriptor& each : silent) each = connect_to(server);
  EXPECT_TRUE(is_refused(silent.front(), exceeded, {"no Hello"}));
  EXPECT_EQ(server.status().at("schema_version"), 1);

  v1::Hello hello = attach_hello();
  hello.mutable_administer();
  std::vector<descriptor> administrative(16);
  for (descriptor& each : administrative) {
    each = greet(server, hello);
    ASSERT_TRUE(has_input(each));
  }
  EXPECT_TRUE(is_refused(administrative.back(), exceeded, {"administrative connections"}));
  EXPECT_TRUE(attach(server).greeting.welcome.has_attached());
}

TEST(descriptors, a_shortage_refuses_newcomers_while_status_and_replacement_still_work) {
  const puppet_theatre theatre;
  const daemon& server = theatre.server;
  set_open_files(server, 128);
  const descriptor first = greet(server, attach_hello());
  puppet worker = theatre.next_ready();
  worker.adopt();

  std::vector<descriptor> crowd(128);
  for (descriptor& each : crowd) {
    each = connect_to(server);
    // One that is turned away may have been hung up on already.
    static_cast<void>(common::send_packet(each, attach_hello("slow"), common::blocking::yes));
  }
  puppet slow = theatre.next();
  EXPECT_TRUE(is_refused(crowd.back(), exceeded, {"128 open files", "LimitNOFILE"}));

  worker.crash();
  ASSERT_TRUE(theatre.logs({"sessions lost: 1"}));
  EXPECT_EQ(server.status().at("workers").size(), 1U);
  // Silent connections take the numbers that the worker has freed, and more.
  std::vector<descriptor> silent(12);
  for (descriptor& each : silent) each = connect_to(server);
  const descriptor again = greet(server, attach_hello());
  puppet successor = theatre.next_ready();
  EXPECT_EQ(successor.adopt().order.attach().label(), "");
  slow.become_ready();
  EXPECT_EQ(slow.adopt().order.attach().label(), "slow");
}

TEST(access, a_devices_node_must_be_open_for_reading_and_writing_and_goes_no_further) {
  const puppet_theatre theatre{"[[device]]\nnode = '/dev/null'"};
  EXPECT_EQ(common::list_devices(theatre.server.dir()).value().devices(0).node(), "/dev/null");
  const auto offer = [&](const std::string& path, int flags) {
    const descriptor ring = common::create_segment(4096).value();
    const descriptor node{::open(path.c_str(), flags | O_CLOEXEC, 0600)};
    v1::Hello hello = attach_hello();
    hello.mutable_attach()->set_ring(true);
    hello.mutable_attach()->set_node(true);
    descriptor socket = connect_to(theatre.server);
    EXPECT_TRUE(common::send_packet(socket, hello, common::blocking::yes, std::array{ring.get(), node.get()}));
    return socket;
  };
  EXPECT_TRUE(is_refused(greet(theatre.server, attach_hello()), denied, {"`node`", "/dev/null"}));
  for (const int flags : {O_RDONLY, O_WRONLY, O_PATH | O_RDWR}) {
    EXPECT_TRUE(is_refused(offer("/dev/null", flags), denied, {"/dev/null"})) << flags;
  }
  EXPECT_TRUE(is_refused(offer("/dev/zero", O_RDWR), denied, {"/dev/null"}));
  EXPECT_TRUE(is_refused(offer(theatre.server.dir() + "/file", O_RDWR | O_CREAT), denied, {"/dev/null"}));

  const descriptor good = offer("/dev/null", O_RDWR);
  const auto adoption = theatre.next_ready().adopt();
  EXPECT_FALSE(adoption.order.attach().node());
  ASSERT_EQ(adoption.attachments.size(), 3U);
  EXPECT_TRUE(common::mapping::open(adoption.attachments.back()));
}

TEST(control, end_tells_the_worker_and_returns_once_the_session_has_ended) {
  const puppet_theatre theatre;
  const descriptor client = greet(theatre.server, attach_hello());
  puppet worker = theatre.next_ready();
  const std::uint64_t session = worker.adopt().order.session();
  auto ending = std::async([&] { return control(theatre.server, {"end", "--pid", own_pid}); });
  const internal::EndSession order = worker.next_order().end_session();
  EXPECT_EQ(order.session(), session);
  EXPECT_TRUE(mentions(order.cause().message(), {"user " + own_uid, "clmuxctl end"}));
  EXPECT_TRUE(complained(ending.get(), 1, {"worker " + to_string(worker.pid()), "not responding"}));

  ending = std::async([&] { return control(theatre.server, {"end", "--session", to_string(session)}); });
  internal::Report ended;
  ended.set_session_ended(worker.next_order().end_session().session());
  worker.report(ended);
  EXPECT_EQ(ending.get().status, 0);
  EXPECT_TRUE(complained(control(theatre.server, {"end", "--pid", own_pid}), 1, {"no session of process " + own_pid}));
}

class other_users : public testing::Test {
 protected:
  void SetUp() override {
    if (::geteuid() != 0) GTEST_SKIP() << "only root can act as a second user";
  }
};

TEST_F(other_users, an_empty_list_admits_only_administrators) {
  const daemon server{"[access]\nusers = []"};
  open_to_all(server);
  EXPECT_TRUE(complained(control_as(alice, server.dir(), {"devices"}), 1, {"[access]"}));
  EXPECT_EQ(control(server, {"devices"}).status, 0);
}

TEST_F(other_users, only_those_that_access_lists_may_connect) {
  const daemon server{"[access]\nusers = [61001]\ngroups = ['62000']\nadmin_group = 63000"};
  open_to_all(server);
  EXPECT_EQ(control_as(alice, server.dir(), {"devices"}).status, 0);
  EXPECT_TRUE(complained(control_as(bob, server.dir(), {"devices"}), 1, {"user 61002", "[access]"}));
  EXPECT_TRUE(is_refused(greet_as(bob, server), denied, {"[access]"}));
  EXPECT_EQ(control_as(62000, server.dir(), {"devices"}).status, 0);
  EXPECT_EQ(control_as(bob, server.dir(), {"devices"}, 62000).status, 0);
  EXPECT_EQ(control_as(bob, server.dir(), {"limit", "weight=2"}, 62000).status, 1);
  EXPECT_EQ(control_as(bob, server.dir(), {"limit", "weight=2"}, 63000).status, 0);
  EXPECT_EQ(limit(server, {}).at("weight"), 2);
}

TEST_F(other_users, a_user_may_only_tighten_its_own_limits_and_cannot_find_anothers_session) {
  const daemon server{"[access]\nadmin_group = 63000\n[[user]]\nname = 61001\nweight = 4\nsession_memory = '2 GiB'"};
  const link client{connect_as(alice, server), attach_hello()};
  const auto as = [&](uid_t user, std::vector<std::string> arguments) {
    return control_as(user, server.dir(), std::move(arguments));
  };
  const auto as_alice = [&](const std::string& change) {
    return as(alice, {"limit", "--json", "--session", "1", change});
  };
  EXPECT_EQ(limits_in(as_alice("weight=2")).at("weight"), 2);
  EXPECT_EQ(limits_in(as_alice("weight=4")).at("weight"), 4);
  EXPECT_TRUE(complained(as_alice("weight=5"), 1, {"`weight`", "at most 4", "administrator"}));
  EXPECT_TRUE(complained(as_alice("priority=high"), 1, {"`priority`", "at most normal"}));
  EXPECT_TRUE(complained(as_alice("session_memory=off"), 1, {"at most 2 GiB"}));
  EXPECT_TRUE(complained(as(alice, {"limit", "weight=1"}), 1, {"only an administrator"}));
  limit(server, {"--user", "61001", "weight=3"});
  EXPECT_EQ(limit(server, {"--session", "1"}).at("weight"), 3) << "a user's choice gives way to a lower ceiling";
  limit(server, {"--session", "1", "weight=1"});
  EXPECT_EQ(limits_in(as_alice("weight=default")).at("weight"), 1);

  for (const std::string command : {"limit", "end"}) {
    EXPECT_TRUE(complained(as(bob, {command, "--session", "1"}), 1, {"there is no session 1:"}));
    EXPECT_TRUE(complained(as(bob, {command, "--pid", own_pid}), 1, {"there is no session of process"}));
  }
  EXPECT_TRUE(complained(as(bob, {"limit", "--user", "61001"}), 1, {"only an administrator"}));
  EXPECT_EQ(as(bob, {"status"}).output, "No workers or sessions.\n");
  EXPECT_EQ(json::parse(control_as(bob, server.dir(), {"status", "--json"}, 63000).output).at("sessions").size(), 1U);
}

TEST_F(other_users, a_daemons_own_user_administers_it_unless_it_is_the_systems) {
  for (const bool system : {false, true}) {
    const temporary_directory home;
    ASSERT_EQ(::chown(home.path().c_str(), alice, alice), 0);
    fs::copy_file(product_path("clmuxd"), home.path() / "clmuxd");
    std::vector<std::string> command{
        "setpriv", "--reuid=61001", "--regid=61001", "--clear-groups", home.path() / "clmuxd", "--dir", home.path()};
    if (system) command.emplace_back("--system");
    const process server{command};
    ASSERT_TRUE(eventually([&] { return mentions(server.errors(), {"serving in"}); })) << server.errors();
    EXPECT_EQ(control_as(alice, home.path(), {"limit"}).status, 0);
    EXPECT_EQ(control_as(alice, home.path(), {"limit", "weight=2"}).status, system ? 1 : 0);
  }
}

TEST_F(other_users, a_cpu_device_that_cannot_keep_users_apart_serves_one_unless_configured) {
  struct setting {
    std::string config;
    bool landlock;
    /// Empty if the second user is served.
    std::string reason;
  };
  for (const setting& each : std::vector<setting>{{"", true, ""},
                                                  {"", false, "lack Landlock"},
                                                  {"[confinement]\nenabled = false", false, "confinement is off"},
                                                  {"[[device]]\nisolation = 'shared'", true, "shared worker"},
                                                  {"[[device]]\nmulti_user = true", false, ""}}) {
    const puppet_theatre theatre{each.config};
    if (common::list_devices(theatre.server.dir()).value().devices(0).type() != v1::DEVICE_TYPE_CPU) {
      GTEST_SKIP() << "the first device is not a CPU";
    }
    const descriptor first = greet_as(alice, theatre.server);
    puppet worker = theatre.next();
    // The second comes before anyone knows whether there is Landlock.
    const descriptor second = greet_as(bob, theatre.server);
    std::optional<puppet> other;
    if (worker.start().has_uid()) other = theatre.next();
    worker.become_ready(each.landlock);
    EXPECT_EQ(worker.adopt().order.uid(), alice);
    if (other) other->become_ready(each.landlock);
    if (each.reason.empty()) {
      EXPECT_EQ(other.value().adopt().order.uid(), bob);
    } else {
      EXPECT_TRUE(is_refused(second, denied, {each.reason, "`multi_user = true`"}));
      EXPECT_TRUE(is_refused(greet_as(bob, theatre.server), denied, {each.reason}));
    }
  }
}

}  // namespace
}  // namespace clmux::test
