// Runs random programs through the library, and has a sequential model judge what happened.

#include <atomic>

#include "tests/integration/library/fixture.hpp"
#include "tests/support/graphs/graph_runner.hpp"

namespace clmux::test {
namespace {

/// Runs `threads` programs at a time, which share nothing but the process's sessions.
void check_random_graphs(std::size_t devices, bool failures, std::size_t threads = 1) {
  std::vector<kernel> blends;
  for (const device& each : device::get_devices()) {
    if (blends.size() == devices) break;
    blends.push_back(common_kernel(queue{each}, "blend"));
  }
  const std::size_t first = setting("CLMUX_TEST_SEED", 1000 * devices + 100 * threads + (failures ? 10000 : 0));
  const std::size_t end = first + setting("CLMUX_TEST_GRAPHS", 40);
  std::atomic<std::size_t> next_seed = first;
  std::atomic<std::size_t> compared = 0;
  const auto work = [&](std::size_t /*thread*/) {
    for (std::size_t seed = next_seed++; seed < end && !testing::Test::HasFailure(); seed = next_seed++) {
      const under_watch note{"CLMUX_TEST_SEED=" + std::to_string(seed) + " CLMUX_TEST_GRAPHS=1"};
      graph_runner::report report;
      ASSERT_NO_THROW(report = graph_runner{blends}.run(seed, failures));
      ASSERT_TRUE(report.foreign_errors.empty()) << report.foreign_errors.front().text;
      ASSERT_TRUE(report.fault.empty()) << report.fault;
      compared += report.bytes_compared;
    }
  };
  run_in_threads(threads, work);
  if (testing::Test::HasFailure()) return;
  EXPECT_GT(compared, 0U);
  EXPECT_TRUE(workers_become_empty());
}

TEST(random_graphs, agree_with_a_sequential_model) { check_random_graphs(1, false); }

TEST(random_graphs, agree_with_a_sequential_model_when_host_tasks_fail) { check_random_graphs(1, true); }

TEST(random_graphs, agree_with_a_sequential_model_on_two_devices) {
  if (device::get_devices().size() < 2) GTEST_SKIP() << "there is only one device";
  check_random_graphs(2, false);
}

TEST(random_graphs, agree_with_a_sequential_model_on_two_devices_when_host_tasks_fail) {
  if (device::get_devices().size() < 2) GTEST_SKIP() << "there is only one device";
  check_random_graphs(2, true);
}

TEST(random_graphs, agree_with_a_sequential_model_when_four_threads_run_them_at_once) {
  check_random_graphs(std::min<std::size_t>(device::get_devices().size(), 2), true, 4);
}

}  // namespace
}  // namespace clmux::test
