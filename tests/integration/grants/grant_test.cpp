#include "tests/integration/grants/tenant.hpp"
#include "tests/support/held_port.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;

/// So that the tests also run where workers lack Landlock.
const std::string many_users = "[[device]]\nmulti_user = true\n";

/// Returns its directory.
std::string grant(const daemon& server, texts arguments) {
  arguments.insert(arguments.begin(), {"grant", "--device", "0"});
  const outcome made = ctl(server, arguments);
  if (made.status != 0) throw std::runtime_error{made.errors};
  return made.output.substr(0, made.output.size() - 1);
}

outcome ctl_in(const std::string& directory, const texts& arguments) {
  return run(command(product_path("clmuxctl"), arguments), {{"CLMUX_DIR", directory}});
}

json session_of(const daemon& server, const tenant& client) {
  return only(server.status().at("sessions"), "pid", client.pid());
}

TEST(grants, limit_their_processes_together_and_leave_a_neighbour_alone) {
  const daemon server{many_users, with_passing_caches()};
  const std::string small = grant(server, {"small", "user_memory=10MiB", "weight=3"});
  tenant first{small};
  tenant second{small, {{"CLMUX_DOMAIN", "another"}}};
  tenant neighbour{grant(server, {"other", "user_memory=10MiB"})};
  EXPECT_EQ(first.ask("hold 6"), "done");
  EXPECT_EQ(ctl(server, {"reload"}).status, 0);
  EXPECT_TRUE(mentions(second.ask("hold 6"), {"error", "`user_memory` is 10 MiB"}));
  EXPECT_EQ(neighbour.ask("hold 6"), "done");
  EXPECT_EQ(session_of(server, first).at("limits").at("weight"), 3);
  EXPECT_EQ(session_of(server, first).at("worker_pid"), session_of(server, second).at("worker_pid"));
  EXPECT_NE(session_of(server, first).at("worker_pid"), session_of(server, neighbour).at("worker_pid"));
}

TEST(grants, keep_no_pooled_memory_beyond_their_limit) {
  const daemon server{many_users + "memory = 'discrete'\n", with_passing_caches()};
  const std::string directory = grant(server, {"small", "user_memory=10MiB"});
  EXPECT_EQ(tenant{directory}.ask("hold 6"), "done");
  server.await_status([](const json& status) { return status.at("workers").at(0).at("buffers") == 0; });
  tenant next{directory};
  EXPECT_EQ(next.ask("hold 8"), "done");
  EXPECT_LE(server.status().at("workers").at(0).at("pooled_bytes"), 2 << 20);
}

TEST(grants, get_no_spare_worker) {
  const daemon server{many_users + "spare_worker = true\n", with_passing_caches()};
  tenant inside{grant(server, {"own"})};
  tenant plain{server.dir()};
  for (tenant* each : {&inside, &plain}) ASSERT_EQ(each->ask("hold 1"), "done");
  const json seen = server.await_status([](const json& status) { return !status.at("spare_workers").empty(); });
  ASSERT_EQ(seen.at("spare_workers").size(), 1);
  EXPECT_NE(seen.at("spare_workers").at(0).at("uid"), seen.at("grants").at(0).at("worker_uid"));
}

TEST(grants, show_their_memory_limit_as_the_size_of_the_device) {
  const daemon server{many_users, with_passing_caches()};
  const auto memory_in = [](const std::string& directory) -> json {
    return json::parse(ctl_in(directory, {"devices", "--json"}).output).at("devices").at(0).at("memory_bytes");
  };
  EXPECT_EQ(memory_in(grant(server, {"small", "user_memory=10MiB"})), 10 << 20);
  EXPECT_EQ(memory_in(grant(server, {"whole"})), memory_in(server.dir()));
}

TEST(grants, show_their_own_limits_to_limit_and_to_doctor) {
  const daemon server{many_users, with_passing_caches()};
  const std::string own = grant(server, {"own", "user_memory=10MiB"});
  EXPECT_EQ(json::parse(ctl_in(own, {"limit", "--json"}).output).at("limits").at("user_memory"), 10 << 20);
  EXPECT_TRUE(mentions(ctl_in(own, {"doctor"}).output, {"well within the daemon's limits"}));
}

TEST(grants, make_nobody_an_administrator_and_show_only_their_own) {
  const daemon server{many_users, with_passing_caches()};
  const std::string own = grant(server, {"own", "user_memory=10MiB"});
  tenant inside{own};
  tenant outside{grant(server, {"other"})};
  tenant plain{server.dir()};
  for (tenant* each : {&inside, &outside, &plain}) ASSERT_EQ(each->ask("hold 1"), "done");

  const json seen = json::parse(ctl_in(own, {"status", "--json"}).output);
  for (const char* list : {"sessions", "workers", "grants"}) EXPECT_EQ(seen.at(list).size(), 1) << list;
  EXPECT_EQ(seen.at("sessions").at(0).at("pid"), inside.pid());
  const std::string uid = seen.at("grants").at(0).at("uid").dump();
  EXPECT_TRUE(complained(ctl_in(own, {"limit", "--user", uid, "user_memory=1GiB"}), 1, {"at most 10 MiB"}));
  EXPECT_TRUE(complained(ctl_in(own, {"end", "--pid", std::to_string(plain.pid())}), 1, {"there is no session"}));
  for (const texts& order : {texts{"grant", "more"}, {"revoke", "other"}, {"drain", "0"}, {"reload"}})
    EXPECT_TRUE(complained(ctl_in(own, order), 1, {"only an administrator"}));
  EXPECT_EQ(fs::status(fs::path{own}.parent_path()).permissions(), fs::perms::owner_all);
}

TEST(grants, of_one_domain_share_a_worker_but_not_their_limits_names_or_sessions) {
  const daemon server{many_users, with_passing_caches()};
  const std::string left = grant(server, {"left", "--domain", "team", "user_memory=10MiB", "user_sessions=2"});
  tenant first{left};
  tenant second{left};
  tenant partner{grant(server, {"right", "--domain", "team", "user_memory=10MiB"})};
  EXPECT_EQ(first.ask("hold 6"), "done");
  EXPECT_EQ(partner.ask("hold 6"), "done");
  EXPECT_EQ(first.ask("publish table"), "done");
  EXPECT_EQ(second.ask("open table"), "done");
  EXPECT_EQ(partner.ask("open table"), "absent");
  EXPECT_TRUE(mentions(tenant{left}.ask("hold 1"), {"`user_sessions` is 2"}));
  EXPECT_EQ(server.status().at("workers").size(), 1);
  EXPECT_EQ(json::parse(ctl_in(left, {"status", "--json"}).output).at("sessions").size(), 2);

  const json worker = session_of(server, partner).at("worker_pid");
  EXPECT_EQ(ctl(server, {"revoke", "left"}).status, 0);
  EXPECT_EQ(partner.ask("advance 1"), "4");
  EXPECT_EQ(server.status().at("sessions").size(), 1);
  EXPECT_EQ(session_of(server, partner).at("worker_pid"), worker);
}

TEST(grants, stand_for_the_node_and_give_only_their_device) {
  const daemon server{many_users + "node = '/dev/no-such-gpu'\n",
                      with_passing_caches({{"POCL_DEVICES", "pthread basic"}})};
  if (ctl_json(server, {"devices"}).at("devices").size() < 2) GTEST_SKIP() << "this driver has one device";
  EXPECT_TRUE(complained(ctl(server, {"grant", "any"}), 1, {"one device", "--device"}));
  const std::string second = ctl_json(server, {"grant", "second", "--device", "1"}).at("grant").at("directory");
  const json listed = json::parse(ctl_in(second, {"devices", "--json"}).output).at("devices");
  ASSERT_EQ(listed.size(), 1);
  EXPECT_EQ(listed.at(0).at("index"), 1);
  tenant client{second};
  EXPECT_EQ(client.ask("hold 1"), "done");
  EXPECT_EQ(session_of(server, client).at("device"), 1);
  EXPECT_TRUE(mentions(tenant{server.dir()}.ask("hold 1"), {"error", "/dev/no-such-gpu"}));
}

TEST(grants, outlast_a_restart_and_their_clients_wait_for_the_next_daemon) {
  const temporary_directory state;
  daemon server{many_users + "memory = 'discrete'\n",
                with_passing_caches(),
                product_path("clmuxd"),
                {"--state-dir", state.path()}};
  const std::string directory = grant(server, {"kept", "user_memory=10MiB"});
  const json before = server.status().at("grants");
  tenant client{directory};
  EXPECT_EQ(client.ask("advance 1"), "4");
  EXPECT_EQ(server.stop(), 0);

  tenant newcomer{directory};
  newcomer.order("hold 11");
  client.order("advance 2");
  // It gives up after 2 s, so by then both of the others have found no daemon.
  EXPECT_TRUE(complained(ctl_in(directory, {"status"}), 1, {"no clmux daemon"}));
  server.start();
  EXPECT_EQ(client.answer(), "14");
  EXPECT_TRUE(mentions(newcomer.answer(), {"`user_memory` is 10 MiB"}));
  server.stop(SIGKILL);
  server.start();
  EXPECT_EQ(server.status().at("grants"), before);
  EXPECT_EQ(tenant{directory}.ask("hold 1"), "done");
}

TEST(grants, keep_a_program_that_starts_while_the_daemon_stops_waiting_for_the_next) {
  daemon server{many_users + "[limits]\ndrain_time = '100 s'\n",
                with_passing_caches(),
                product_path("clmuxd"),
                {"--log-level", "debug"}};
  const std::string directory = grant(server, {"kept"});
  tenant early{directory};
  ASSERT_EQ(early.ask("advance 1"), "4");
  // The daemon goes on stopping for as long as its worker does.
  const pid_t worker = session_of(server, early).at("worker_pid");
  ::kill(worker, SIGSTOP);
  ::kill(server.pid(), SIGTERM);
  EXPECT_TRUE(eventually([&] { return mentions(server.log(), {"] stopping\n"}); }));
  tenant newcomer{directory};
  newcomer.order("advance 1");
  const std::string refusal = "refused process " + std::to_string(newcomer.pid()) + ": the clmux daemon is stopping";
  EXPECT_TRUE(eventually([&] { return mentions(server.log(), {refusal}); }));
  ::kill(worker, SIGCONT);
  EXPECT_EQ(server.stop(0), 0);
  server.start();
  EXPECT_EQ(newcomer.answer(), "4");
  EXPECT_EQ(early.ask("advance 2"), "14");
}

TEST(grants, that_are_revoked_free_a_device_that_serves_one_user_and_leave_no_worker_to_the_next) {
  for (const std::string isolation : {"user", "shared"}) {
    const daemon server{"[[device]]\nmulti_user = false\nisolation = '" + isolation + "'\n", with_passing_caches()};
    tenant first{grant(server, {"first"})};
    const std::string next = grant(server, {"next"});
    ASSERT_EQ(first.ask("hold 1"), "done");
    const pid_t worker = session_of(server, first).at("worker_pid");
    EXPECT_TRUE(mentions(tenant{next}.ask("hold 1"), {"serves only its first user"}));
    EXPECT_EQ(ctl(server, {"revoke", "first"}).status, 0);
    EXPECT_TRUE(eventually([&] { return tenant{next}.ask("hold 1") == "done"; }));
    EXPECT_FALSE(is_running(worker));
    EXPECT_TRUE(mentions(tenant{server.dir()}.ask("hold 1"), {"serves only its first user"}));
  }
}

TEST(grants, that_are_revoked_leave_no_ledger_with_their_domains_worker) {
  const daemon server{many_users, with_passing_caches()};
  tenant partner{grant(server, {"partner", "--domain", "team"})};
  ASSERT_EQ(partner.ask("hold 1"), "done");
  const auto count_segments = [&] {
    std::error_code closed;
    return std::ranges::count_if(
        fs::directory_iterator{"/proc/" + std::to_string(server.pid()) + "/fd"},
        [&](const auto& each) { return fs::read_symlink(each, closed).native().starts_with("/memfd:"); });
  };
  const auto before = count_segments();
  tenant brief{grant(server, {"brief", "--domain", "team"})};
  ASSERT_EQ(brief.ask("hold 1"), "done");
  EXPECT_EQ(count_segments(), before + 1);
  EXPECT_EQ(ctl(server, {"revoke", "brief"}).status, 0);
  EXPECT_TRUE(eventually([&] { return count_segments() == before; }));
  EXPECT_EQ(partner.ask("advance 1"), "4");
}

TEST(grants, that_are_revoked_leave_only_their_accounts) {
  const temporary_directory caches;
  daemon server{many_users, {{"CACHE_DIRECTORY", caches.path()}}};
  const std::string directory = grant(server, {"brief"});
  tenant client{directory};
  ASSERT_EQ(client.ask("hold 1"), "done");
  const fs::path cache = caches.path() / ("user-" + session_of(server, client).at("uid").dump());
  EXPECT_TRUE(fs::exists(cache));

  EXPECT_EQ(ctl(server, {"revoke", "brief"}).status, 0);
  EXPECT_TRUE(mentions(client.ask("hold 1"), {"error", "`brief` has been revoked"}));
  EXPECT_FALSE(fs::exists(directory));
  server.await_status([](const json& status) { return status.at("workers").empty(); });
  EXPECT_TRUE(eventually([&] { return !fs::exists(cache); }));
  EXPECT_EQ(only(ctl_json(server, {"accounts"}).at("accounts"), "grant", "brief").at("sessions"), 1);
  server.stop();
  server.start();
  EXPECT_EQ(server.status().at("grants"), json::array());
}

TEST(grants, are_named_as_text_in_status_top_accounts_metrics_and_the_log) {
  held_port port;
  const std::string config = many_users + port.settings();
  port.let_go();
  const daemon server{config, with_passing_caches()};
  const std::string name = "../a\"\n";
  const std::string escaped = R"(../a\"\n)";
  tenant client{grant(server, {name})};
  ASSERT_EQ(client.ask("hold 1"), "done");
  EXPECT_EQ(session_of(server, client).at("grant"), name);
  const json top = ctl_json(server, {"top", "--interval", "0.05"});
  for (const char* list : {"users", "processes"}) EXPECT_EQ(top.at(list).at(0).at("grant"), name);
  for (const texts& listing : {texts{"status"}, {"accounts"}, {"top", "--interval", "0.05"}})
    EXPECT_TRUE(mentions(ctl(server, listing).output, {escaped}));
  EXPECT_TRUE(mentions(port.scrape(), {R"(clmux_grant_sessions_total{device="0",grant="../a\\\"\\n"} 1)"}));
  EXPECT_TRUE(mentions(server.log(), {escaped}));
}

TEST(grants, refuse_bad_terms_with_the_cure) {
  daemon server;
  const auto refusal = [&](const texts& terms) {
    texts arguments{"grant", "--device", "0"};
    arguments.insert(arguments.end(), terms.begin(), terms.end());
    return ctl(server, arguments);
  };
  const std::string directory = grant(server, {"taken", "weight=2"});
  EXPECT_EQ(grant(server, {"taken", "weight=2"}), directory);
  EXPECT_TRUE(complained(refusal({"taken", "weight=3"}), 1, {"other terms", "revoke"}));
  EXPECT_TRUE(complained(refusal({""}), 1, {"name", "from 1"}));
  EXPECT_TRUE(complained(refusal({"a", "user_memory=lots"}), 1, {"`user_memory`", "16GiB"}));
  EXPECT_TRUE(complained(refusal({"a", "drain_time=1s"}), 1, {"whole node"}));
  EXPECT_TRUE(complained(refusal({"a", "--domain", "d", "user_workers=1"}), 1, {"share their workers"}));
  EXPECT_TRUE(complained(refusal({"a", "--domain", std::string(257, 'x')}), 1, {"domain", "256"}));
  EXPECT_TRUE(complained(ctl(server, {"grant", "a", "--device", "99"}), 1, {"`99` picks 0"}));
  EXPECT_TRUE(complained(ctl(server, {"revoke", "a"}), 1, {"no grant `a`"}));
  fs::create_directory(server.dir() + "/grants.pb.new");
  EXPECT_TRUE(complained(refusal({"unsaved"}), 1, {"cannot write", "disk"}));
  EXPECT_EQ(server.status().at("grants").size(), 1);

  server.stop();
  std::ofstream{server.dir() + "/grants.pb"} << "\xff\xff";
  server.start();
  EXPECT_TRUE(mentions(server.log(), {"grants is damaged", "grants.pb.damaged-"}));
}

}  // namespace
}  // namespace clmux::test
