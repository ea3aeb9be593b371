#include <unistd.h>

#include "tests/integration/watch/watching.hpp"
#include "tests/support/held_port.hpp"

namespace clmux::test {
namespace {

constexpr int known_launches = script::advances + 1;

json accounts_of(const daemon& server) { return ctl_json(server, {"accounts"}).at("accounts"); }

TEST(accounts, outlive_their_clients_with_one_line_in_the_log_for_each) {
  const daemon server{copying};
  for (const char* label : {"a", "b\n\"", "a"})
    EXPECT_EQ(run_client(server, {"known"}, {{"CLMUX_DOMAIN", label}}), "right\n");
  await_no_sessions(server);
  const json twice = only(accounts_of(server), "label", "a");
  EXPECT_EQ(twice.at("uid"), ::geteuid());
  EXPECT_EQ(twice.at("sessions"), 2);
  EXPECT_EQ(twice.at("launches"), 2 * known_launches);
  EXPECT_EQ(twice.at("uploaded_bytes"), 2 * script::buffer_bytes);
  EXPECT_EQ(twice.at("downloaded_bytes"), 2 * script::buffer_bytes);
  EXPECT_GT(twice.at("device_time_ns"), 0);
  EXPECT_EQ(only(accounts_of(server), "label", "b\n\"").at("launches"), known_launches);
  EXPECT_TRUE(
      mentions(server.log(), {"session 1 ended", "session 3 ended", "label b\\n\\\" on device", ": 41 launches"}));
  EXPECT_EQ(count_lines(ctl(server, {"accounts"}).output), 3);
}

TEST(accounts, are_kept_through_a_restart_with_what_open_sessions_had_done) {
  const temporary_directory state;
  daemon server{{}, {}, product_path("clmuxd"), {"--state-dir", state.path()}};
  const process client = ready_client(server, {"hold_task"});
  process other = start_client(server, {"known", "keep"});
  EXPECT_EQ(other.read_line(), "right");
  EXPECT_EQ(other.read_line(), "ready");
  EXPECT_EQ(server.stop(), 0);
  EXPECT_TRUE(mentions(server.log(), {"moved: process " + std::to_string(other.pid())}));
  server.start();
  EXPECT_EQ(accounts_of(server).at(0).at("launches"), known_launches + 1);
}

TEST(accounts, that_are_damaged_are_set_aside) {
  const temporary_directory state;
  static_cast<void>(state.write("accounts.pb", "\xff\xff"));
  const daemon server{{}, {}, product_path("clmuxd"), {"--state-dir", state.path()}};
  EXPECT_TRUE(mentions(server.log(), {"accounts.pb.damaged-"}));
  EXPECT_FALSE(std::filesystem::is_empty(state.path()));
  EXPECT_TRUE(accounts_of(server).empty());
}

TEST(accounts, that_cannot_be_saved_do_not_spoil_the_stop) {
  const temporary_directory state;
  daemon server{{}, {}, product_path("clmuxd"), {"--state-dir", state.path() / "gone"}};
  EXPECT_EQ(run_client(server, {"known"}), "right\n");
  std::filesystem::remove_all(state.path() / "gone");
  EXPECT_EQ(server.stop(), 0);
  EXPECT_TRUE(mentions(server.log(), {"cannot save the accounts"}));
}

TEST(accounts, of_a_daemon_that_has_lost_its_directory_do_not_replace_its_successors) {
  const temporary_directory state;
  daemon server{{}, {}, product_path("clmuxd"), {"--state-dir", state.path()}};
  EXPECT_EQ(run_client(server, {"known"}), "right\n");
  const process keeper = ready_client(server, {"keep"});
  std::filesystem::remove(server.dir() + "/clmuxd.lock");
  const std::string file = state.write("accounts.pb", "the successor's");
  server.stop();
  EXPECT_EQ(run({"cat", file}).output, "the successor's");
}

TEST(top, shows_a_busy_process_first) {
  daemon server;
  const process idle = ready_client(server, {"keep"});
  const process busy = ready_client(server, {"spin_twice"});
  json top;
  ASSERT_TRUE(eventually([&] {
    return (top = ctl_json(server, {"top", "--interval", "0.2"})).at("processes").at(0).at("busy") > 0.5;
  }));
  EXPECT_EQ(top.at("processes").at(0).at("pid"), busy.pid());
  EXPECT_EQ(only(top.at("processes"), "pid", idle.pid()).at("busy"), 0);
  const json user = only(top.at("users"), "uid", ::geteuid());
  EXPECT_EQ(user.at("sessions"), 2);
  EXPECT_EQ(user.at("buffer_bytes"), 12);
  EXPECT_EQ(user.at("busy"), top.at("processes").at(0).at("busy"));
  EXPECT_EQ(only(top.at("devices"), "device", user.at("device")).at("busy"), user.at("busy"));
  EXPECT_TRUE(mentions(ctl(server, {"top", "--interval", "0.05"}).output, {"LAUNCHES/S", "watched_client"}));
  server.stop(SIGKILL);
}

TEST(metrics, are_off_until_a_reload_asks_for_them_and_match_the_accounts) {
  held_port port;
  const daemon server{"[daemon]"};
  server.configure(port.settings());
  EXPECT_TRUE(complained(ctl(server, {"reload"}), 1, {"cannot serve metrics on 127.0.0.1:", "old settings"}));
  port.let_go();
  EXPECT_EQ(port.scrape(), "");
  EXPECT_EQ(ctl(server, {"reload"}).status, 0);

  EXPECT_EQ(run_client(server, {"known"}, {{"CLMUX_DOMAIN", "a\"\n\xff"}}), "right\n");
  await_no_sessions(server);
  const std::string device = "{device=\"" + accounts_of(server).at(0).at("device").dump() + "\"";
  EXPECT_TRUE(
      mentions(port.scrape(), {"clmux_device_launches_total" + device + "} 41\n", "clmux_user_launches_total" + device,
                               R"(,label="a\\\"\\n\\xff"} 41)", "# TYPE clmux_device_serving gauge"}));
  server.configure("");
  EXPECT_EQ(ctl(server, {"reload"}).status, 0);
  EXPECT_EQ(port.scrape(), "");
}

TEST(accounts, that_are_cut_short_anywhere_get_a_warning_and_keep_what_is_whole) {
  const temporary_directory state;
  const temporary_directory no_vendors;
  const texts options{"--state-dir", state.path()};
  {
    const daemon server{{}, {}, product_path("clmuxd"), options};
    for (const char* label : {"a", "b"}) EXPECT_EQ(run_client(server, {"known"}, {{"CLMUX_DOMAIN", label}}), "right\n");
  }
  std::ifstream file{state.path() / "accounts.pb"};
  const std::string whole{std::istreambuf_iterator{file}, {}};
  // A heading of two bytes, and then each record has a tag and a length, of one byte or two.
  const std::size_t length = static_cast<unsigned char>(whole.at(3));
  const std::size_t first_end =
      length < 128 ? 4 + length : 5 + length % 128 + 128 * static_cast<std::size_t>(whole.at(4));
  for (const std::size_t size : {std::size_t{0}, std::size_t{2}, first_end, first_end + 5, whole.size()}) {
    static_cast<void>(state.write("accounts.pb", whole.substr(0, size)));
    const daemon server{{}, without_drivers(no_vendors), product_path("clmuxd"), options};
    EXPECT_EQ(static_cast<bool>(mentions(server.log(), {"cut short"})), size != whole.size()) << size;
    EXPECT_EQ(accounts_of(server).size(), size == whole.size() ? 2U : size >= first_end ? 1U : 0U) << size;
  }
}

TEST(top, gives_two_domains_one_devices_time_between_them) {
  daemon server;
  const process one = ready_client(server, {"spin_twice"}, {{"CLMUX_DOMAIN", "a"}});
  const process other = ready_client(server, {"spin_twice"}, {{"CLMUX_DOMAIN", "b"}});
  const auto is_halved = [](const json& each) { return each.at("busy") > 0.35 && each.at("busy") < 0.65; };
  json top;
  EXPECT_TRUE(eventually([&] {
    top = ctl_json(server, {"top", "--interval", "1"});
    return std::ranges::count_if(top.at("processes"), is_halved) == 2;
  })) << top;
  server.stop(SIGKILL);
}

TEST(top, goes_on_through_a_restart) {
  const temporary_directory no_vendors;
  daemon server{{}, without_drivers(no_vendors)};
  process top{{product_path("clmuxctl"), "top", "--interval", "0.05", "--count", "1000000"},
              server.client_environment()};
  top.read_line();
  for (const int signal : {SIGTERM, SIGKILL}) {
    server.stop(signal);
    const std::size_t shown = top.output().size();
    server.start();
    // More than the last daemon could have been asked for.
    EXPECT_TRUE(eventually([&] { return count_lines(top.output().substr(shown)) > 12; })) << top.errors();
  }
}

}  // namespace
}  // namespace clmux::test
