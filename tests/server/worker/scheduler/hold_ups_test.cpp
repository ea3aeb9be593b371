#include "server/worker/scheduler/hold_ups.hpp"

#include "tests/server/worker/scheduler/engine_fixture.hpp"

namespace clmux::server::test {
namespace {

/// How often ann is named in 40 of her kernels. Bob launches one during each, which ends just after hers if it `waits`.
int namings(hold_ups::duration hers, bool fills, hold_ups::duration his, bool waits) {
  hold_ups watched{2ms};
  int count = 0;
  std::uint64_t now = 0;
  for (int round = 0; round < 40; ++round) {
    const std::uint64_t start = now;
    now += static_cast<std::uint64_t>(hers.count());
    count += watched.note({ann, hers, fills, start, start, now}) ? 1 : 0;
    const std::uint64_t end = (waits ? now : start) + static_cast<std::uint64_t>(his.count());
    EXPECT_FALSE(watched.note({bob, his, true, start, start, end}) && his < hers);
  }
  return count;
}

TEST(hold_ups, a_session_is_named_once_and_only_for_long_filling_kernels_that_delay_much_briefer_ones) {
  EXPECT_EQ(namings(25ms, true, 20us, true), 1);
  EXPECT_EQ(namings(25ms, true, 20us, false), 0);
  EXPECT_EQ(namings(25ms, false, 20us, true), 0);
  EXPECT_EQ(namings(25ms, true, 25ms, true), 0);
  EXPECT_EQ(namings(1ms, true, 20us, true), 0);
  EXPECT_EQ(namings(3ms, true, 20us, true), 0) << "too little harm so far";
}

TEST(hold_ups, a_forecast_that_is_out_of_date_neither_hides_a_long_kernel_nor_makes_equals_victims) {
  for (const bool is_bob_brief : {true, false}) {
    hold_ups watched{5ms};
    int count = 0;
    constexpr std::uint64_t length = 25'000'000;
    for (std::uint64_t now = length; now < 20 * length; now += length) {
      count += watched.note({ann, 20us, true, now - length, now - length, now}) ? 1 : 0;
      count += watched.note({bob, 20us, true, now - length, now - length, now}) ? 1 : 0;
      if (is_bob_brief) count += watched.note({bob, 20us, true, now, now, now + 20'000}) ? 1 : 0;
    }
    EXPECT_EQ(count, is_bob_brief ? 1 : 0);
  }
}

}  // namespace
}  // namespace clmux::server::test
