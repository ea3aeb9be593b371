#include "server/worker/scheduler/forecast.hpp"

#include <gtest/gtest.h>

namespace clmux::server {
namespace {

using namespace std::chrono_literals;

launch_command launch_of(std::size_t items) {
  return {.program = std::make_shared<built_program>(built_program{.serial = 1}), .global = {items, 1, 1}};
}

TEST(forecast, one_slow_launch_raises_what_is_expected_but_hardly_the_time_alone) {
  forecast lengths{1024};
  const launch_command launch = launch_of(1024);
  for (int count = 0; count < 100; ++count) lengths.learn(launch, 20us);
  EXPECT_EQ(lengths.of(launch).expected, 20us);

  lengths.learn(launch, 50ms);
  EXPECT_EQ(lengths.of(launch).expected, 50ms);
  EXPECT_LT(lengths.of(launch).filling, 25us);

  for (int count = 0; count < 100; ++count) lengths.learn(launch, 50ms);
  EXPECT_EQ(lengths.of(launch).filling, 50ms);
}

TEST(forecast, a_kernel_counts_as_long_on_a_range_of_a_new_size) {
  forecast lengths;
  for (int count = 0; count < 100; ++count) lengths.learn(launch_of(1024), 20us);
  EXPECT_EQ(lengths.of(launch_of(1025)).expected, 20us);
  EXPECT_GE(lengths.of(launch_of(1 << 20)).expected, 1ms);
}

}  // namespace
}  // namespace clmux::server
