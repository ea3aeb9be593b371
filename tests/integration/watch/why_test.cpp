#include "tests/integration/watch/watching.hpp"

namespace clmux::test {
namespace {

/// The first answer that has a command in this state.
json await_state(const daemon& server, const process& client, const char* state) {
  json answer;
  const bool found = eventually([&] {
    const outcome asked = ctl(server, {"why", "--json", std::to_string(client.pid())});
    return asked.status == 0 && !having((answer = json::parse(asked.output)).at("commands"), "state", state).empty();
  });
  if (!found) throw std::runtime_error{"the answer is still " + answer.dump(1)};
  return answer;
}

std::string why(const daemon& server, const process& client) {
  return ctl(server, {"why", std::to_string(client.pid())}).output;
}

TEST(why, names_the_host_accessor_or_the_host_task_that_holds_kernels_back) {
  const daemon server;
  for (const auto& [step, kind] : {std::pair{"hold_accessor", "host accessor"}, {"hold_task", "host task"}}) {
    process client = ready_client(server, {step});
    const json commands = await_state(server, client, "running").at("commands");
    ASSERT_EQ(commands.size(), 3U) << commands;
    EXPECT_EQ(commands[0].at("kind"), kind);
    EXPECT_EQ(commands[1].at("name"), "advance");
    EXPECT_EQ(commands[2].at("name"), odd_name_in_json);
    for (const json& each : commands) EXPECT_EQ(each.at("cause"), commands[0].at("id"));

    const std::string text = why(server, client);
    EXPECT_TRUE(mentions(text, {"(advance)", std::string{"waits for "} + kind}));
    EXPECT_EQ(text.find('\x1b'), std::string::npos);
    client.write("\n");
    EXPECT_EQ(client.read_line(), "right");
  }
}

TEST(why, writes_a_graph_that_graphviz_reads) {
  const daemon server;
  const temporary_directory files;
  const process client = ready_client(server, {"hold_accessor"});
  const std::string path = files.path() / "pending.dot";
  EXPECT_EQ(ctl(server, {"why", std::to_string(client.pid()), "--dot", path}).status, 0);
  if (run({"sh", "-c", "command -v dot"}).status != 0) GTEST_SKIP() << "install graphviz";
  const outcome drawn = run({"dot", "-Tsvg", path});
  EXPECT_EQ(drawn.errors, "");
  EXPECT_TRUE(mentions(drawn.output,
                       {"held by the program", "(advance)", "a &quot;b&quot; \\ &amp;amp; x1b", "class=\"edge\""}));
}

TEST(why, names_a_lane_even_if_the_client_is_stopped) {
  daemon server{"[[device]]\nlanes = 1"};
  const process client = ready_client(server, {"spin_twice"});
  await_state(server, client, "needs_lane");
  client.signal(SIGSTOP);
  ASSERT_TRUE(eventually([&] { return mentions(why(server, client), {"did not answer"}); }));
  EXPECT_TRUE(mentions(why(server, client), {"has been running on lane 0", "for a free lane"}));
  server.stop(SIGKILL);
}

TEST(why, names_the_holder_of_a_lease) {
  const daemon server;
  process blocked = ready_client(server, {"keep"});
  process holder = ready_client(server, {"lease"});
  blocked.write("\n");
  await_state(server, blocked, "needs_lease");
  EXPECT_TRUE(mentions(why(server, blocked), {"the lease of process " + std::to_string(holder.pid())}));

  const process rival = start_client(server, {"lease"});
  EXPECT_TRUE(eventually([&] { return mentions(why(server, rival), {"it waits for the lease"}); }));
  holder.write("\n");
  EXPECT_EQ(blocked.read_line(), "right");
}

TEST(why, follows_a_wrapper_to_the_processes_below_it) {
  const daemon server;
  const process stranger = ready_client(server, {"keep"});
  process wrapper{{"sh", "-c", R"(exec 3<&0; ("$0" hold_accessor <&3; :) & "$0" hold_task; wait)", client_path()},
                  server.client_environment()};
  for (int count = 0; count < 2; ++count) ASSERT_EQ(wrapper.read_line(), "ready");
  const std::string text = why(server, wrapper);
  EXPECT_TRUE(mentions(text, {"below it that have: 2.", "waits for host accessor", "waits for host task"}));
  const json answer = ctl_json(server, {"why", std::to_string(wrapper.pid())});
  EXPECT_EQ(answer.at("name"), "watched_client");
  EXPECT_EQ(answer.at("other_pids").size(), 1U);
  wrapper.close_input();
  EXPECT_EQ(wrapper.wait(), 0);
}

TEST(why, refuses_a_process_with_no_session) {
  const daemon server;
  EXPECT_TRUE(complained(ctl(server, {"why", "1"}), 1, {"no session of process 1"}));
  EXPECT_TRUE(complained(ctl(server, {"why"}), 1, {"which process"}));
}

}  // namespace
}  // namespace clmux::test
