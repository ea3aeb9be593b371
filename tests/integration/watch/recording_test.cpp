#include <set>

#include "tests/integration/watch/watching.hpp"

namespace clmux::test {
namespace {

/// The slice that a flow event binds to.
json enclosing(const json& events, const json& flow) {
  for (const json& slice : having(events, "ph", "X")) {
    const double start = slice.at("ts");
    if (slice.at("tid") == flow.at("tid") && start <= flow.at("ts") &&
        flow.at("ts") <= start + slice.at("dur").get<double>())
      return slice;
  }
  throw std::runtime_error{"no slice holds " + flow.dump()};
}

/// The names at the two ends of each arrow.
std::multiset<std::pair<std::string, std::string>> arrows_in(const json& events) {
  std::multiset<std::pair<std::string, std::string>> arrows;
  const json ends = having(events, "ph", "f");
  for (const json& start : having(events, "ph", "s"))
    arrows.emplace(enclosing(events, start).at("name"), enclosing(events, only(ends, "id", start.at("id"))).at("name"));
  return arrows;
}

TEST(profile, counts_the_kernels_of_the_commands_processes_and_no_others) {
  const daemon server{copying};
  const temporary_directory files;
  const std::string path = files.path() / "profile.json";
  process stranger = ready_client(server, {"keep"});
  process profiler{{product_path("clmuxctl"), "profile", "--json", "-o", path, "--", "sh", "-c",
                    "\"$0\" known; read -r line; \"$0\" known; exit 7", client_path()},
                   server.client_environment()};
  EXPECT_EQ(profiler.read_line(), "right");
  stranger.write("\n");
  EXPECT_EQ(stranger.read_line(), "right");
  profiler.write("\n");
  EXPECT_EQ(profiler.wait(), 7);

  const json profile = read_json(path);
  EXPECT_EQ(profile.at("kernels").size(), 2U);
  const json advance = only(profile.at("kernels"), "name", "advance");
  EXPECT_EQ(advance.at("calls"), 2 * script::advances);
  EXPECT_EQ(advance.at("bytes"), 2 * script::buffer_bytes);
  EXPECT_EQ(advance.at("mean_ns"), advance.at("total_ns").get<std::uint64_t>() / 2 / script::advances);
  EXPECT_GE(advance.at("p99_ns"), advance.at("mean_ns"));
  EXPECT_EQ(only(profile.at("kernels"), "name", "add").at("bytes"), 2 * script::buffer_bytes);
  EXPECT_EQ(only(profile.at("others"), "name", "host task").at("calls"), 4);
  EXPECT_EQ(only(profile.at("others"), "name", "upload").at("bytes"), 2 * script::buffer_bytes);
  EXPECT_EQ(profile.at("dropped"), 0);
}

TEST(profile, has_the_times_that_the_program_is_given) {
  const daemon server;
  const outcome ended = ctl(server, {"profile", "--json", "--", client_path(), "time_itself"});
  const json spin = json::parse(ended.output.substr(ended.output.find('{'))).at("kernels").at(0);
  EXPECT_EQ(spin.at("total_ns"), std::stoull(ended.output));
  EXPECT_EQ(spin.at("p99_ns"), spin.at("total_ns"));
}

TEST(profile, uses_a_private_daemon_where_there_is_none) {
  if (std::filesystem::exists("/run/clmux/session.sock")) GTEST_SKIP() << "this node has a daemon";
  const temporary_directory empty;
  const outcome ended = run({product_path("clmuxctl"), "profile", "--", client_path(), "known"},
                            {{"CLMUX_DIR", std::nullopt}, {"XDG_RUNTIME_DIR", empty.path()}, {"TMPDIR", empty.path()}});
  EXPECT_EQ(ended.status, 0) << ended.errors;
  EXPECT_TRUE(mentions(ended.output, {"right\nCALLS", "\n40 ", "advance\n"}));
  EXPECT_TRUE(std::filesystem::is_empty(empty.path()));
}

TEST(profile, runs_nothing_if_it_cannot_record) {
  const daemon server;
  EXPECT_TRUE(complained(ctl(server, {"profile", "-o", "/no/such/file", "--", "echo", "ran"}), 1, {"/no/such/file"}));
  EXPECT_TRUE(complained(run({product_path("clmuxctl"), "profile", "--", "echo", "ran"}, {{"CLMUX_DIR", "/no/such"}}),
                         1, {"no clmux daemon"}));
  EXPECT_TRUE(complained(ctl(server, {"profile", "echo"}), 1, {"-- COMMAND"}));
}

TEST(trace, has_a_track_for_each_process_and_lane_with_host_tasks_transfers_and_arrows) {
  const daemon server{copying};
  const temporary_directory files;
  const std::string path = files.path() / "trace.json";
  process early = ready_client(server, {"keep", "known"}, {{"CLMUX_DOMAIN", "job\"7"}});
  process tracer{{product_path("clmuxctl"), "trace", "-o", path}, server.client_environment()};
  ASSERT_TRUE(eventually([&] { return mentions(tracer.errors(), {"Recording"}); }));
  // It answers once it has also heard that it is traced.
  EXPECT_EQ(ctl_json(server, {"why", std::to_string(early.pid())}).at("client_answered"), true);
  early.write("\n");
  EXPECT_EQ(early.wait(), 0);
  process late = start_client(server, {"known"});
  EXPECT_EQ(late.wait(), 0);
  tracer.signal(SIGINT);
  EXPECT_EQ(tracer.wait(), 0) << tracer.errors();

  const json trace = read_json(path);
  EXPECT_EQ(trace.at("metadata").at("clmux").at("dropped"), 0);
  for (const pid_t pid : {early.pid(), late.pid()}) {
    const json events = having(trace.at("traceEvents"), "pid", pid);
    EXPECT_TRUE(mentions(only(events, "name", "process_name").at("args").at("name"),
                         {"watched_client", pid == early.pid() ? "job\"7" : ""}));
    EXPECT_EQ(having(events, "name", "advance").size(), script::advances + (pid == early.pid() ? 1U : 0U));
    const json add = only(events, "name", odd_name_in_json);
    EXPECT_EQ(add.at("args").at("kernel"), "add");
    EXPECT_TRUE(
        mentions(only(having(events, "ph", "M"), "tid", add.at("tid")).at("args").at("name"), {"device ", " lane "}));
    EXPECT_EQ(only(events, "name", "last").at("cat"), "host task");
    EXPECT_EQ(only(events, "name", "upload").at("args").at("bytes"), script::buffer_bytes);

    const auto arrows = arrows_in(events);
    EXPECT_EQ(arrows.count({"first", "advance"}), 1U);
    EXPECT_EQ(arrows.count({"advance", "advance"}), script::advances - 1U);
    EXPECT_EQ(arrows.count({"advance", odd_name_in_json}), 1U);
    EXPECT_EQ(arrows.count({"download", "last"}), 1U);
  }
}

TEST(trace, counts_what_it_drops_while_its_reader_is_stopped) {
  const daemon server;
  process client = ready_client(server, {"keep", "many"});
  process tracer{{product_path("clmuxctl"), "trace", "--json", "-o", "/dev/null"}, server.client_environment()};
  ASSERT_TRUE(eventually([&] { return mentions(tracer.errors(), {"Recording"}); }));
  tracer.signal(SIGSTOP);
  client.write("\n");
  EXPECT_EQ(client.wait(), 0);
  await_no_sessions(server);
  EXPECT_TRUE(mentions(ctl(server, {"profile", "--", client_path(), "time_itself"}).output, {"spin"}));
  tracer.signal(SIGINT);
  tracer.signal(SIGCONT);
  EXPECT_EQ(tracer.wait(), 0) << tracer.errors();
  const json summary = json::parse(tracer.output());
  EXPECT_GT(summary.at("dropped"), 0);
  // Its kernels, and a few transfers and host accessors.
  EXPECT_NEAR(summary.at("dropped").get<double>() + summary.at("commands").get<double>(), 300'007, 6);
}

TEST(trace, leaves_a_whole_file_when_the_daemon_goes) {
  daemon server;
  const temporary_directory files;
  const std::string path = files.path() / "trace.json";
  process tracer{{product_path("clmuxctl"), "trace", "-o", path}, server.client_environment()};
  ASSERT_TRUE(eventually([&] { return mentions(tracer.errors(), {"Recording"}); }));
  server.stop(SIGKILL);
  EXPECT_EQ(tracer.wait(), 1);
  EXPECT_EQ(read_json(path).at("metadata").at("clmux").at("interrupted"), true);
}

}  // namespace
}  // namespace clmux::test
