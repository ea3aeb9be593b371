#include <unistd.h>

#include <fstream>
#include <sstream>

#include <nlohmann/json.hpp>

#include "common/protocol/handshake.hpp"
#include "tests/integration/daemon/checks.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

outcome clmuxctl(std::vector<std::string> arguments, const environment& changes) {
  arguments.insert(arguments.begin(), product_path("clmuxctl"));
  return run(std::move(arguments), changes);
}

/// The running processes that have `text` in their command line.
std::vector<pid_t> processes_naming(const std::string& text) {
  std::vector<pid_t> found;
  for (const auto& entry : fs::directory_iterator{"/proc"}) {
    std::string line;
    std::getline(std::ifstream{entry.path() / "cmdline"}, line);
    if (line.find(text) != std::string::npos) found.push_back(std::stoi(entry.path().filename()));
  }
  return found;
}

/// Gives each private daemon's directory a parent that can be checked for leftovers.
class clmuxctl_run : public testing::Test {
 protected:
  [[nodiscard]] environment changes() const { return {{"TMPDIR", m_parent.path()}}; }
  [[nodiscard]] std::vector<pid_t> daemons() const { return processes_naming(m_parent.path()); }
  [[nodiscard]] bool left_nothing() const { return daemons().empty() && fs::is_empty(m_parent.path()); }

  [[nodiscard]] process start_shell(const std::string& script) const {
    return process{{product_path("clmuxctl"), "run", "--", "sh", "-c", script}, changes()};
  }

 private:
  temporary_directory m_parent;
};

TEST_F(clmuxctl_run, exits_as_its_command_does_and_leaves_nothing) {
  EXPECT_EQ(start_shell("exit 0").wait(), 0);
  EXPECT_EQ(start_shell("exit 42").wait(), 42);
  EXPECT_EQ(start_shell("kill -KILL $$").wait(), 128 + SIGKILL);
  EXPECT_TRUE(complained(clmuxctl({"run", "--", "no-such-program"}, changes()), 127, {"no-such-program", "PATH"}));
  EXPECT_TRUE(complained(clmuxctl({"run", "--", "/dev/null"}, changes()), 126, {"/dev/null", "mode"}));
  EXPECT_TRUE(left_nothing());
}

TEST_F(clmuxctl_run, names_the_limit_that_is_too_low_for_its_daemon) {
  std::vector<std::string> limits{"-n 6", "-n 12", "-n 40"};
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  limits.insert(limits.end(), {"-v 150000", "-v 400000"});
  if (::geteuid() != 0) limits.insert(limits.end(), {"-u 2", "-u 10", "-u 24"});
#endif
  for (const std::string& limit : limits) {
    const outcome ended = run({"bash", "-c", "ulimit " + limit + R"( && exec "$0" run -- "$1")",
                               product_path("clmuxctl"), product_path("clmux-hello")},
                              changes());
    EXPECT_EQ(ended.status, 1) << limit;
    EXPECT_TRUE(mentions(ended.errors, {"`ulimit " + limit.substr(0, 2)}));
  }
}

TEST_F(clmuxctl_run, passes_the_commands_words_on_untouched_and_adds_no_output) {
  const outcome ended = clmuxctl({"run", "--", "printf", "%s|", "--help", "[a,b]", "", "--", "c d"}, changes());
  EXPECT_EQ(ended.output, "--help|[a,b]||--|c d|");
  EXPECT_EQ(ended.errors, "");
}

TEST_F(clmuxctl_run, serves_its_command_with_the_configuration_given) {
  const temporary_directory files;
  const std::string config = files.write("my.toml", "[[device]]\nmemory = 'discrete'");
  const outcome ended =
      clmuxctl({"run", "--config", config, "--", product_path("clmuxctl"), "devices", "--json"}, changes());
  EXPECT_EQ(json::parse(ended.output).at("devices").at(0).at("in_place"), false);
}

TEST_F(clmuxctl_run, a_bad_configuration_gives_the_daemons_line_alone) {
  const temporary_directory files;
  const std::string config = files.write("my.toml", "[[device]]\nlane = 2");
  const outcome ended = clmuxctl({"run", "--config", config, "--", "echo", "ran"}, changes());
  EXPECT_TRUE(complained(ended, 1, {"my.toml:2:", "`lane`", "lanes"}));
  EXPECT_TRUE(left_nothing());
}

TEST_F(clmuxctl_run, keeps_its_daemon_private_and_away_from_the_terminal) {
  process runner = start_shell("echo \"$CLMUX_DIR\"; read -r _; exit 0");
  EXPECT_EQ(fs::status(runner.read_line()).permissions(), fs::perms::owner_all);
  ASSERT_EQ(daemons().size(), 1U);
  EXPECT_NE(::getsid(daemons().front()), ::getsid(runner.pid()));
  runner.close_input();
  EXPECT_EQ(runner.wait(), 0);
}

TEST_F(clmuxctl_run, leaves_nothing_when_it_is_killed) {
  process runner = start_shell("echo $$; read -r _");
  const pid_t command = std::stoi(runner.read_line());
  ASSERT_EQ(daemons().size(), 1U);
  runner.signal(SIGKILL);
  EXPECT_TRUE(eventually([&] { return !is_running(command) && left_nothing(); }));
}

TEST_F(clmuxctl_run, does_not_wait_out_a_drain_for_what_its_command_left_behind) {
  const temporary_directory files;
  process runner{{product_path("clmuxctl"), "run", "--config", files.write("my.toml", "[limits]\ndrain_time = '1 h'"),
                  "--", "sh", "-c", "echo \"$CLMUX_DIR\"; read -r _; exit 0"},
                 changes()};
  const std::string directory = runner.read_line();
  v1::Hello hello;
  hello.mutable_attach();
  const auto connection = common::connect_to_daemon(directory);
  ASSERT_TRUE(common::say_hello(connection.value(), hello));
  const json status = json::parse(clmuxctl({"status", "--json"}, {{"CLMUX_DIR", directory}}).output);
  const pid_t worker = status.at("workers").at(0).at("pid");
  ASSERT_EQ(::kill(worker, SIGSTOP), 0);
  runner.close_input();
  EXPECT_EQ(runner.wait(), 0);
  EXPECT_FALSE(is_running(worker));
  EXPECT_TRUE(left_nothing());
}

TEST_F(clmuxctl_run, works_where_the_temporary_directory_is_too_deep_for_a_socket) {
  const temporary_directory parent;
  const fs::path deep = parent.path() / std::string(100, 'x');
  fs::create_directory(deep);
  const outcome ended = clmuxctl({"run", "--", product_path("clmuxctl"), "status"}, {{"TMPDIR", deep}});
  EXPECT_EQ(ended.output, "No workers or sessions.\n") << ended.errors;
}

TEST(clmuxctl, the_table_of_devices_is_aligned_and_agrees_with_the_json) {
  const daemon server;
  const json listed = json::parse(clmuxctl({"devices", "--json"}, server.client_environment()).output);
  EXPECT_EQ(listed.at("schema_version"), 1);
  ASSERT_FALSE(listed.at("devices").empty());

  std::istringstream table{clmuxctl({"devices"}, server.client_environment()).output};
  std::string headings;
  std::getline(table, headings);
  for (const json& device : listed.at("devices")) {
    std::string row;
    std::getline(table, row);
    EXPECT_EQ(std::stoi(row), device.at("index"));
    EXPECT_EQ(row.find(device.at("type").get<std::string>()), headings.find("TYPE"));
    EXPECT_EQ(row.find(device.at("name").get<std::string>()), headings.find("NAME"));
    EXPECT_GT(device.at("memory_bytes").get<std::uint64_t>(), 0U);
  }
}

TEST(clmuxctl, an_idle_daemons_status_prints_its_empty_lists) {
  const temporary_directory empty;
  EXPECT_EQ(daemon({}, without_drivers(empty)).status(),
            json::parse(R"({"schema_version": 1, "sessions": [], "workers": [], "spare_workers": [], "grants": [],
                "devices": []})"));
}

TEST(clmuxctl, no_device_gets_one_line_or_an_empty_list) {
  const temporary_directory empty;
  const daemon server{{}, without_drivers(empty)};
  EXPECT_TRUE(complained(clmuxctl({"devices"}, server.client_environment()), 1, {"no OpenCL device", "install"}));
  EXPECT_EQ(json::parse(clmuxctl({"devices", "--json"}, server.client_environment()).output).at("devices"),
            json::array());
}

TEST(clmuxctl, no_daemon_and_bad_usage_get_one_line) {
  const temporary_directory empty;
  const environment changes{{"CLMUX_DIR", empty.path()}};
  EXPECT_TRUE(complained(clmuxctl({"devices"}, changes), 1, {empty.path(), "start clmuxd"}));
  EXPECT_TRUE(complained(clmuxctl({"status", "--json"}, changes), 1, {empty.path(), "start clmuxd"}));
  EXPECT_TRUE(complained(clmuxctl({}, changes), 1, {"--help"}));
  EXPECT_TRUE(complained(clmuxctl({"stat\nus"}, changes), 1, {"stat\\nus", "--help"}));
  EXPECT_TRUE(complained(clmuxctl({"limit", "weight", "3"}, changes), 1, {"`weight`", "KEY=VALUE"}));
  EXPECT_TRUE(complained(clmuxctl({"limit", "--pid", "1", "--user", "0"}, changes), 1, {"--pid", "--user"}));
  EXPECT_TRUE(complained(clmuxctl({"limit", "--user", "no one"}, changes), 1, {"`no one`", "name or uid"}));
  EXPECT_TRUE(complained(clmuxctl({"end", "--pid", "-1"}, changes), 1, {"-1"}));
  EXPECT_TRUE(complained(clmuxctl({"end"}, changes), 1, {"--pid, --session, --user or --label"}));
  EXPECT_TRUE(complained(clmuxctl({"run", "true"}, changes), 1, {"-- COMMAND"}));
  EXPECT_TRUE(complained(clmuxctl({"run", "--"}, changes), 1, {"-- COMMAND"}));
  EXPECT_TRUE(mentions(clmuxctl({"--version"}, changes).output, {"clmuxctl "}));
}

TEST(clmuxctl, gives_up_on_a_stopped_daemon_and_says_so) {
  const temporary_directory empty;
  const daemon server{{}, without_drivers(empty)};
  ASSERT_EQ(::kill(server.pid(), SIGSTOP), 0);
  std::vector<process> callers;
  for (std::vector<std::string> words : std::vector<std::vector<std::string>>{{"status"},
                                                                              {"devices"},
                                                                              {"top"},
                                                                              {"reload"},
                                                                              {"run", "--opencl", "--", "true"},
                                                                              {"profile", "--", "true"}}) {
    words.insert(words.begin(), product_path("clmuxctl"));
    callers.emplace_back(words, server.client_environment());
  }
  for (process& each : callers) {
    EXPECT_EQ(each.wait(), 1);
    EXPECT_TRUE(mentions(each.errors(), {"has been stopped", "kill -CONT " + std::to_string(server.pid())}));
  }
}

}  // namespace
}  // namespace clmux::test
