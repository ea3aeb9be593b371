#include "server/supervisor/workers/device_meter.hpp"

#include <gtest/gtest.h>

namespace clmux::supervisor {
namespace {

using namespace std::chrono_literals;

TEST(device_meter, divides_only_the_time_that_workers_claim_beyond_what_has_passed) {
  device_meter meter;
  common::clock::time_point now;
  EXPECT_EQ(meter.note(1, 5s, now += 5s), 1);
  EXPECT_EQ(meter.note(1, 30ms, now += 100ms), 1);
  EXPECT_EQ(meter.note(2, 60ms, now), 1);

  meter.note(1, 100ms, now += 100ms);
  EXPECT_DOUBLE_EQ(meter.note(2, 100ms, now), 0.5);
  EXPECT_DOUBLE_EQ(meter.note(1, 1ms, now += 1ms), 0.5);
  EXPECT_EQ(meter.note(1, 300ms, now += 300ms), 1) << "the other has fallen idle";
}

}  // namespace
}  // namespace clmux::supervisor
