#include <fstream>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "tests/support/daemon.hpp"

namespace clmux::test {
namespace {

class allocations : public testing::TestWithParam<std::tuple<const char*, const char*>> {};

TEST_P(allocations, a_steady_stream_of_launches_makes_none_on_either_side) {
  const auto [front_end, config] = GetParam();
  const temporary_directory counts;
  const environment counted{{"LD_PRELOAD", test_path("liballocation_counter.so")},
                            {"ALLOCATION_COUNTS", counts.path()},
                            {"CLMUX_TRANSPORT", "ring"}};
  const daemon server{config, counted};
  process client{{test_path("streaming_client"), front_end}, server.opencl_environment(counted)};
  const auto stream = [&](int hundreds) {
    client.write(std::to_string(hundreds) + '\n');
    ASSERT_EQ(client.read_line(), "right");
  };
  const auto count_of = [&](pid_t pid) {
    std::uint64_t count = 0;
    std::ifstream{counts.path() / std::to_string(pid)}.read(reinterpret_cast<char*>(&count), sizeof count);
    return count;
  };

  stream(200);
  const pid_t worker = server.status().at("workers").at(0).at("pid");
  const std::uint64_t in_client = count_of(client.pid());
  const std::uint64_t in_worker = count_of(worker);
  ASSERT_TRUE(in_client != 0 && in_worker != 0) << "nothing is being counted";
  const auto start = std::chrono::steady_clock::now();
  stream(500);
  // What is left does not grow with the 50,000 launches: ten reports a second, and pools that reach a new depth.
  // At most a hundred launches are unfinished at once, and each holds about ten blocks.
  constexpr std::uint64_t pooled_blocks = 1200;
  const auto reports =
      static_cast<std::uint64_t>((std::chrono::steady_clock::now() - start) / std::chrono::milliseconds{100});
  EXPECT_LT(count_of(client.pid()) - in_client, pooled_blocks);
  EXPECT_LT(count_of(worker) - in_worker, pooled_blocks + 30 * reports);
}

INSTANTIATE_TEST_SUITE_P(
    , allocations,
    testing::Combine(testing::Values("opencl", "library"),
                     testing::Values("", "[[device]]\nmemory = \"discrete\"\ncompletion = \"flag\"\n")));

}  // namespace
}  // namespace clmux::test
