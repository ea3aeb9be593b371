// What the tools say of builds, transfers and the rest of a run's time.

#include "tests/integration/watch/watching.hpp"

namespace clmux::test {
namespace {

/// A daemon that has compiled nothing yet.
struct fresh_daemon {
  explicit fresh_daemon(const std::string& config = {})
      : server{config, {{"CACHE_DIRECTORY", caches.path()}, {"POCL_CACHE_DIR", std::nullopt}}} {}

  [[nodiscard]] json profile(const std::string& step) const {
    return ctl_json(server, {"profile", "--opencl", "--", opencl_client_path(), step});
  }

  temporary_directory caches;
  daemon server;
};

std::uint64_t sum_of_parts(const json& run) {
  std::uint64_t sum = 0;
  for (const auto& [name, time] : run.items()) sum += name != "total_ns" ? time.get<std::uint64_t>() : 0;
  return sum;
}

TEST(profile, accounts_for_the_whole_run_and_tells_compiled_builds_from_cached_ones) {
  fresh_daemon node;
  const auto start = std::chrono::steady_clock::now();
  const json first = node.profile("build_several");
  const std::chrono::nanoseconds length = std::chrono::steady_clock::now() - start;
  const json& run = first.at("run");
  EXPECT_EQ(sum_of_parts(run), run.at("total_ns"));
  EXPECT_LT(run.at("total_ns"), length.count());
  for (const char* part : {"start_up_ns", "kernels_ns", "own_ns"}) EXPECT_GT(run.at(part), 0) << part;
  EXPECT_EQ(run.at("waiting_for_others_ns"), 0);
  const json compiled = only(first.at("commands"), "name", "build (compiled)");
  EXPECT_EQ(compiled.at("calls"), script::programs);
  EXPECT_EQ(compiled.at("total_ns"), run.at("builds_ns"));

  const auto expect_only_cached = [&] {
    const json commands = node.profile("build_several").at("commands");
    EXPECT_EQ(only(commands, "name", "build (cached)").at("calls"), script::programs);
    EXPECT_TRUE(having(commands, "name", "build (compiled)").empty());
  };
  expect_only_cached();
  node.server.stop();
  node.server.start();
  expect_only_cached();
}

TEST(profile, shows_commands_as_the_program_made_them) {
  for (const std::string& config : {std::string{}, copying}) {
    const daemon server{config};
    const json commands =
        ctl_json(server, {"profile", "--opencl", "--", opencl_client_path(), "transfer"}).at("commands");
    const auto expect = [&](const char* name, int calls, std::size_t bytes) {
      const json row = only(commands, "name", name);
      EXPECT_EQ(row.at("calls"), calls) << name;
      EXPECT_EQ(row.at("bytes"), bytes) << name;
    };
    expect("write", script::transfers + 1, (script::transfers + 1) * script::transfer_bytes);
    expect("read", script::transfers + 1, script::transfers * script::transfer_bytes + 4);
    expect("fill", 1, 4096);
    expect("copy", 1, 2048);
    expect("map", 1, script::transfer_bytes);
    expect("unmap", 1, script::transfer_bytes);
    EXPECT_TRUE(having(commands, "name", "host task").empty());
    EXPECT_TRUE(mentions(ctl(server, {"profile", "--opencl", "--", opencl_client_path(), "transfer"}).output,
                         {"96 MiB", "iB/s", " write\n", " transfers\n", "100%  the whole run\n"}));
  }
}

TEST(profile, tells_the_librarys_reads_and_writes_from_its_copies) {
  const daemon server;
  const temporary_directory files;
  const std::string path = files.path() / "profile.json";
  EXPECT_EQ(ctl(server, {"profile", "--json", "-o", path, "--", client_path(), "copy_about"}).output, "right\n");
  const json commands = read_json(path).at("commands");
  EXPECT_EQ(only(commands, "name", "write").at("bytes"), 16);
  EXPECT_EQ(only(commands, "name", "copy").at("bytes"), 8);
  EXPECT_EQ(only(commands, "name", "read").at("bytes"), 4);
}

TEST(profile, shows_the_time_for_which_others_kept_a_kernel_waiting) {
  const daemon server{"[[device]]\nlanes = 1\n"};
  if (!ctl_json(server, {"devices"}).at("devices").at(0).at("in_place"))
    GTEST_SKIP() << "this needs a device that runs in place";
  process profiler{{product_path("clmuxctl"), "profile", "--json", "--", client_path(), "keep"},
                   server.client_environment()};
  ASSERT_EQ(profiler.read_line(), "ready");
  process hog = ready_client(server, {"hold_device"});
  server.await_status(
      [&](const json& status) { return only(status.at("sessions"), "pid", hog.pid()).at("device_time_ns") > 0; });
  profiler.write("\n");
  const auto has_waited = [&](const json& command) {
    return command.at("state") == "needs_lane" && command.at("age_ns") > 200'000'000;
  };
  EXPECT_TRUE(eventually([&] {
    return std::ranges::any_of(ctl_json(server, {"why", std::to_string(profiler.pid())}).at("commands"), has_waited);
  }));
  hog.write("\n");
  EXPECT_EQ(profiler.read_line(), "right");
  EXPECT_EQ(profiler.wait(), 0);
  EXPECT_GT(json::parse(profiler.output()).at("run").at("waiting_for_others_ns"), 150'000'000);
}

TEST(profile, blames_no_wait_on_the_sessions_of_another_worker) {
  const fresh_daemon node;
  if (!ctl_json(node.server, {"devices"}).at("devices").at(0).at("in_place"))
    GTEST_SKIP() << "this needs a device that runs in place";
  process hog = ready_client(node.server, {"hold_device"}, {{"CLMUX_DOMAIN", "apart"}});
  EXPECT_EQ(node.profile("build_several").at("run").at("waiting_for_others_ns"), 0);
  hog.write("\n");
}

TEST(kernel_names, are_demangled_in_profiles_and_traces) {
  const daemon server;
  const texts mangled{"--opencl", "--", opencl_client_path(), "mangled"};
  const json kernel = ctl_json(server, command("profile", mangled)).at("kernels").at(0);
  EXPECT_EQ(kernel.at("name"), "_ZTS6StreamIdE");
  EXPECT_EQ(kernel.at("demangled"), "Stream<double>");
  EXPECT_TRUE(mentions(ctl(server, command("profile", mangled)).output, {"  Stream<double>\n"}));
  const json events = json::parse(ctl(server, command("trace", command("-o-", mangled))).output).at("traceEvents");
  EXPECT_EQ(only(events, "cat", "kernel").at("name"), "Stream<double>");
  EXPECT_EQ(only(events, "cat", "kernel").at("args").at("kernel"), "_ZTS6StreamIdE");
  EXPECT_EQ(only(events, "cat", "build").at("args").at("cached"), true);
}

TEST(trace, names_a_build_as_repeated_only_if_its_program_is_the_same) {
  const daemon server;
  const texts twice{"trace", "-o-", "--opencl", "--", opencl_client_path(), "build_several", "build_several"};
  const json builds = having(json::parse(ctl(server, twice).output).at("traceEvents"), "cat", "build");
  for (const char* name : {"build", "repeated build"})
    EXPECT_EQ(having(builds, "name", name).size(), static_cast<std::size_t>(script::programs)) << name;
}

TEST(profile, counts_a_build_that_never_ends) {
  const daemon server;
  process profiler{
      {product_path("clmuxctl"), "profile", "--json", "--opencl", "--", opencl_client_path(), "build_for_ever"},
      server.client_environment()};
  const json seen = server.await_status([](const json& status) {
    return !status.at("sessions").empty() && status.at("sessions").at(0).at("build_time_ns") > 200'000'000;
  });
  const pid_t client = seen.at("sessions").at(0).at("pid");
  ASSERT_GT(client, 0);
  ::kill(client, SIGTERM);
  EXPECT_NE(profiler.wait(), 0);
  EXPECT_GT(json::parse(profiler.output()).at("run").at("builds_ns"), 200'000'000);
}

TEST(top, shows_a_build_while_it_goes_on) {
  const daemon server;
  const process client{{opencl_client_path(), "build_for_ever"}, server.opencl_environment()};
  server.await_status([](const json& status) {
    return !status.at("sessions").empty() && status.at("sessions").at(0).at("build_time_ns") > 0;
  });
  const json top = ctl_json(server, {"top", "--interval", "0.5"});
  for (const char* list : {"users", "processes"}) EXPECT_GT(top.at(list).at(0).at("building"), 0.5) << list;
  EXPECT_TRUE(mentions(ctl(server, {"top", "--interval", "0.05"}).output, {"BUILDING"}));
}

TEST(workers, show_their_memory_and_builds_and_keep_programs_only_up_to_a_size) {
  const fresh_daemon node;
  const auto run_and_look = [&](const char* step) {
    EXPECT_EQ(run({opencl_client_path(), step}, node.server.opencl_environment()).status, 0);
    await_no_sessions(node.server);
    return node.server.status().at("workers").at(0);
  };
  const json worker = run_and_look("build_several");
  EXPECT_EQ(worker.at("cached_programs"), script::programs);
  EXPECT_GT(worker.at("resident_bytes"), 10 << 20);
  for (const char* figure : {"cpu_time_ns", "build_time_ns", "cached_program_bytes"})
    EXPECT_GT(worker.at(figure), 0) << figure;
  const json account = ctl_json(node.server, {"accounts"}).at("accounts").at(0);
  EXPECT_EQ(account.at("builds"), script::programs);
  EXPECT_GT(account.at("build_time_ns"), worker.at("build_time_ns").get<std::uint64_t>() / 2);
  EXPECT_TRUE(mentions(ctl(node.server, {"status"}).output, {"RESIDENT", "BUILDS"}));

  const std::uint64_t most = worker.at("cached_program_bytes").get<std::uint64_t>() - 1;
  ASSERT_EQ(ctl(node.server, {"limit", "program_cache=" + std::to_string(most) + "B"}).status, 0);
  run_and_look("name_platform");
  const auto fits = [&](const json& status) { return status.at("workers").at(0).at("cached_program_bytes") <= most; };
  EXPECT_EQ(node.server.await_status(fits).at("workers").at(0).at("cached_programs"), script::programs - 1);
}

}  // namespace
}  // namespace clmux::test
