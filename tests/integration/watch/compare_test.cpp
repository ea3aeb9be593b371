#include <sstream>

#include "tests/integration/watch/watching.hpp"

namespace clmux::test {
namespace {

/// For each line, whether it names one of clmux's platforms.
std::vector<bool> routes_in(const std::string& platforms) {
  std::vector<bool> routes;
  std::istringstream lines{platforms};
  for (std::string line; std::getline(lines, line);) routes.push_back(line.starts_with("clmux: "));
  return routes;
}

TEST(compare, times_copies_directly_and_then_through_clmux) {
  const daemon server;
  const outcome ended = ctl(server, {"compare", "--json", "-n", "2", "--", opencl_client_path(), "name_platform"});
  ASSERT_EQ(ended.status, 0) << ended.errors;
  EXPECT_EQ(routes_in(ended.errors), (std::vector{false, false, false, true, true, true}));
  const json times = json::parse(ended.output);
  EXPECT_EQ(times.at("copies"), 2);
  EXPECT_DOUBLE_EQ(times.at("speed_up"), times.at("direct_ns").get<double>() / times.at("clmux_ns").get<double>());

  const outcome cold = ctl(server, {"compare", "-n", "1", "--no-warm-up", "--", opencl_client_path(), "name_platform"});
  EXPECT_EQ(routes_in(cold.errors), (std::vector{false, true}));
  EXPECT_TRUE(mentions(cold.output, {"DIRECT", "CLMUX", "SPEED-UP"}));
}

TEST(compare, says_why_there_is_nothing_to_compare) {
  const daemon server;
  EXPECT_TRUE(complained(ctl(server, {"compare", "--", "true"}), 1, {"used no device through clmux"}));
  EXPECT_TRUE(complained(ctl(server, {"compare", "--", "sh", "-c", "exit 3"}), 1, {"directly", "status 3"}));
  EXPECT_TRUE(complained(ctl(server, {"compare", "--", "sh", "-c", "test ! -d \"$CLMUX_DIR\""}), 1,
                         {"through clmux", "status 1"}));
  EXPECT_TRUE(complained(ctl(server, {"compare", "-n", "0", "--", "true"}), 1, {"--copies", "1024"}));
  EXPECT_TRUE(complained(ctl(server, {"compare", "true"}), 1, {"-- COMMAND"}));
  // Where clmux's is the only driver, the direct copies must not fall back on it.
  const outcome alone =
      run({product_path("clmuxctl"), "compare", "--", opencl_client_path()}, server.opencl_environment());
  EXPECT_TRUE(mentions(alone.errors, {"directly", "own driver"}));
}

TEST(compare, runs_its_copies_at_once_and_passes_a_signal_on_to_them) {
  const daemon server;
  process comparer{{product_path("clmuxctl"), "compare", "-n", "3", "--no-warm-up", "--", "sh", "-c",
                    "echo $$ >&2; exec tail -f /dev/null"},
                   server.client_environment()};
  ASSERT_TRUE(eventually([&] { return count_lines(comparer.errors()) == 3; }));
  comparer.signal(SIGTERM);
  EXPECT_EQ(comparer.wait(), 128 + SIGTERM);
  std::istringstream pids{comparer.errors()};
  for (pid_t each = 0; pids >> each;) EXPECT_FALSE(is_running(each));
}

}  // namespace
}  // namespace clmux::test
