#include <unistd.h>

#include "tests/integration/watch/watching.hpp"

namespace clmux::test {
namespace {

std::string device_in_use(const daemon& server) { return server.status().at("sessions").at(0).at("device").dump(); }

TEST(reload, changes_the_limits_of_running_sessions_and_keeps_them_after_a_bad_file) {
  const daemon server{"[limits]\nweight = 2\nbuild_time = '1 min'"};
  process client = ready_client(server, {"keep"});
  const auto limits = [&] { return server.status().at("sessions").at(0).at("limits"); };
  server.configure("[limits]\nweight = 5");
  EXPECT_EQ(ctl(server, {"reload"}).output, "");
  EXPECT_EQ(limits().at("weight"), 5);
  EXPECT_EQ(limits().at("build_time"), 600'000);

  server.configure("[limits]\nweight = 6\nkernel_time = 'soon'");
  EXPECT_TRUE(complained(ctl(server, {"reload"}), 1, {"clmux.toml:3", "kernel_time", "old settings"}));
  EXPECT_EQ(limits().at("weight"), 5);

  server.configure("[limits]\nweight = 7\n[[device]]\nlanes = 2");
  ::kill(server.pid(), SIGHUP);
  EXPECT_TRUE(eventually([&] { return limits().at("weight") == 7; }));
  EXPECT_TRUE(mentions(ctl(server, {"reload"}).output, {"Restart", "[[device]]"}));
  client.write("\n");
  EXPECT_EQ(client.read_line(), "right");
}

TEST(check, names_the_line_and_the_key_of_a_mistake) {
  const temporary_directory files;
  const auto check = [&](const char* text) {
    return run({product_path("clmuxctl"), "check", files.write("a.toml", text)});
  };
  EXPECT_EQ(check("\xef\xbb\xbf[metrics]\r\naddress = '::1'\r\n").status, 0);
  EXPECT_TRUE(complained(check("[metrics]\n\naddress = '127.0.0.1:80'"), 1, {"a.toml:3", "`address`"}));
  EXPECT_TRUE(complained(check("[metrics]\nport = 65536"), 1, {"a.toml:2", "`port`"}));
}

TEST(drain, lets_sessions_finish_refuses_new_ones_and_frees_the_device) {
  const daemon server;
  process client = ready_client(server, {"keep"});
  const std::string device = device_in_use(server);
  EXPECT_TRUE(mentions(ctl(server, {"drain", device}).output, {"sessions left: 1"}));
  EXPECT_TRUE(mentions(run_client(server, {"known"}), {"error 100 ", "is drained"}));
  EXPECT_EQ(server.status().at("devices").at(std::stoul(device)).at("serving"), false);
  client.write("\n");
  EXPECT_EQ(client.read_line(), "right");
  EXPECT_EQ(ctl(server, {"drain", "--wait", device}).status, 0);
  EXPECT_TRUE(server.status().at("workers").empty());

  EXPECT_EQ(ctl(server, {"resume", device}).status, 0);
  EXPECT_EQ(run_client(server, {"known"}), "right\n");
  for (const char* filter : {"no such", " "})
    EXPECT_TRUE(complained(ctl(server, {"drain", filter}), 1, {"picks no device"}));
}

TEST(drain, lets_a_bystander_follow_its_workers_replacement) {
  const daemon server{"[limits]\norphan_time = '100 ms'\ndrain_time = '1 s'"};
  process bystander = ready_client(server, {"keep"});
  const process runaway = ready_client(server, {"spin_twice"});
  const json before = server.await_status(
      [&](const json& now) { return only(now.at("sessions"), "pid", runaway.pid()).at("pending") >= 2; });
  EXPECT_EQ(ctl(server, {"drain", device_in_use(server)}).status, 0);
  runaway.signal(SIGKILL);
  server.await_status([&](const json& now) {
    return now.at("sessions").size() == 1 &&
           now.at("sessions")[0].at("worker_pid") != before.at("workers")[0].at("pid");
  });
  bystander.write("\n");
  EXPECT_EQ(bystander.read_line(), "right");
}

TEST(drain, that_evicts_costs_a_client_only_the_wait_for_the_resumption) {
  const daemon server{copying};
  process client = ready_client(server, {"keep"});
  const std::string device = device_in_use(server);
  EXPECT_EQ(ctl(server, {"drain", "--evict", "--wait", device}).status, 0);
  EXPECT_TRUE(server.status().at("workers").empty());
  client.write("\n");
  EXPECT_EQ(ctl(server, {"resume", device}).status, 0);
  EXPECT_EQ(client.read_line(), "right");
}

TEST(end, by_label_ends_that_jobs_sessions_and_worker_alone) {
  const daemon server;
  const process cancelled = ready_client(server, {"spin_twice"}, {{"CLMUX_DOMAIN", "7"}});
  process other = ready_client(server, {"keep"}, {{"CLMUX_DOMAIN", "8"}});
  EXPECT_TRUE(complained(ctl(server, {"end", "--label", ""}), 1, {"empty"}));
  // The daemon's own user is an administrator, and may name any other.
  EXPECT_EQ(ctl(server, {"end", "--label", "8", "--user", std::to_string(::geteuid() + 1)}).status, 0);
  EXPECT_EQ(ctl(server, {"end", "--label", "7"}).status, 0);
  const json status = server.await_status([](const json& now) { return now.at("workers").size() == 1; });
  EXPECT_EQ(only(status.at("sessions"), "label", "8").at("pid"), other.pid());
  EXPECT_EQ(ctl(server, {"end", "--label", "7"}).status, 0);
  other.write("\n");
  EXPECT_EQ(other.read_line(), "right");
}

TEST(end, reaches_a_client_that_is_between_two_workers) {
  const daemon server;
  process by_label = ready_client(server, {"keep"}, {{"CLMUX_DOMAIN", "7"}});
  process by_pid = ready_client(server, {"keep"});
  process spared = ready_client(server, {"keep"});
  const std::string device = device_in_use(server);
  EXPECT_EQ(ctl(server, {"drain", "--evict", "--wait", device}).status, 0);
  EXPECT_TRUE(
      complained(ctl(server, {"why", std::to_string(spared.pid())}), 1, {"lost its worker", "clmuxctl resume"}));
  EXPECT_EQ(ctl(server, {"end", "--label", "7"}).output, "");
  EXPECT_EQ(ctl(server, {"end", "--pid", std::to_string(by_pid.pid())}).status, 0);
  EXPECT_TRUE(mentions(ctl(server, {"end", "--label", "7"}).output, {"no such session"}));
  EXPECT_EQ(ctl(server, {"resume", device}).status, 0);
  for (process* each : {&by_label, &by_pid, &spared}) each->write("\n");
  for (process* each : {&by_label, &by_pid}) {
    EXPECT_NE(each->wait(), 0);
    EXPECT_TRUE(mentions(each->output() + each->errors(), {"clmuxctl end"}));
  }
  EXPECT_EQ(spared.read_line(), "right");
}

TEST(doctor, runs_a_kernel_on_each_device) {
  const daemon server;
  const json checks = ctl_json(server, {"doctor"}).at("checks");
  const std::size_t devices = server.status().at("devices").size();
  EXPECT_EQ(having(having(checks, "check", "kernel"), "result", "ok").size(), devices);
  EXPECT_EQ(having(checks, "check", "confinement").size(), devices);
  for (const char* check : {"loader", "drivers", "socket", "permissions", "limits"})
    EXPECT_FALSE(having(checks, "check", check).empty()) << check;
}

TEST(doctor, gives_the_cure_for_each_fault) {
  const temporary_directory vendors;
  static_cast<void>(vendors.write("gone.icd", "libno-such-driver.so\r\n"));
  environment broken = without_drivers(vendors);
  broken["CLMUX_DIR"] = vendors.path();
  const outcome alone = run({product_path("clmuxctl"), "doctor"}, broken);
  EXPECT_EQ(alone.status, 1);
  EXPECT_TRUE(mentions(alone.output,
                       {"start clmuxd", "gone.icd: libno-such-driver.so:", "remove the file", "install a driver"}));
  EXPECT_TRUE(mentions(alone.errors, {"checks that failed: 3"}));

  const daemon closed{"[[device]]\nnode = '/dev/no-such-node'"};
  EXPECT_TRUE(mentions(ctl(closed, {"doctor"}).output, {"failed   kernel", "/dev/no-such-node"}));
  const daemon open{"[confinement]\nenabled = false"};
  const outcome warned =
      run({"sh", "-c", "ulimit -f 100000 && exec \"$0\" doctor", product_path("clmuxctl")}, open.client_environment());
  EXPECT_EQ(warned.status, 0);
  EXPECT_TRUE(mentions(warned.output, {"warning  confinement", "ulimit -f"}));
  EXPECT_FALSE(::geteuid() == 0 && mentions(open.log(), {"will serve only user"}));
}

TEST(drain, outlasts_a_restart_which_its_open_sessions_follow) {
  daemon server;
  process client = ready_client(server, {"keep"});
  const std::string device = device_in_use(server);
  EXPECT_EQ(ctl(server, {"drain", device}).status, 0);
  EXPECT_EQ(server.stop(), 0);
  server.start();
  EXPECT_TRUE(mentions(server.log(), {"is still drained"}));
  EXPECT_TRUE(mentions(run_client(server, {"known"}), {"is drained"}));
  client.write("\n");
  EXPECT_EQ(client.read_line(), "right");

  EXPECT_EQ(ctl(server, {"resume", device}).status, 0);
  server.stop(SIGKILL);
  server.start();
  EXPECT_TRUE(having(server.status().at("devices"), "drained", true).empty());
}

TEST(workers, one_that_is_stopped_is_noticed_and_continued) {
  const daemon server;
  process client = ready_client(server, {"keep"});
  const pid_t worker = server.status().at("workers").at(0).at("pid");
  // A batch system's warnings must not harm either.
  for (const int signal : {SIGUSR1, SIGUSR2}) {
    for (const pid_t each : {server.pid(), worker}) ASSERT_EQ(::kill(each, signal), 0);
  }
  ASSERT_EQ(::kill(worker, SIGSTOP), 0);
  // A signal takes a moment to stop every thread.
  server.await_status([](const json& status) { return !status.at("workers").at(0).at("responding"); });
  client.write("\n");
  EXPECT_EQ(client.read_line(), "right");
  EXPECT_TRUE(mentions(server.log(), {"worker " + std::to_string(worker) + " has been stopped"}));
}

TEST(doctor, names_a_full_disk_and_the_cure) {
  if (run({"unshare", "-rm", "true"}).status != 0) GTEST_SKIP() << "it needs a mount namespace";
  const temporary_directory files;
  const temporary_directory no_vendors;
  const std::string script = files.write("clmuxd", R"(#!/bin/sh
    exec unshare -rm sh -c 'mount -t tmpfs -o size=16k,nr_inodes=$INODES none "$FULL" && exec "$CLMUXD" "$@"' sh "$@")");
  std::filesystem::permissions(script, std::filesystem::perms::owner_all);
  for (const auto& [setting, inodes] : {std::pair{"CACHE_DIRECTORY", "100"}, {"TMPDIR", "1"}}) {
    const temporary_directory full;
    environment changes = without_drivers(no_vendors);
    changes.insert(
        {{"FULL", full.path()}, {setting, full.path()}, {"INODES", inodes}, {"CLMUXD", product_path("clmuxd")}});
    const daemon server{{}, changes, script};
    const json disks = having(json::parse(ctl(server, {"doctor", "--json"}).output).at("checks"), "check", "disk");
    EXPECT_TRUE(
        mentions(only(disks, "result", "failed").at("text"), {full.path(), "is full", "free some space", setting}));
  }
}

}  // namespace
}  // namespace clmux::test
