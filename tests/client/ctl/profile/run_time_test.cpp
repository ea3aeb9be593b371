#include "client/ctl/profile/run_time.hpp"

#include <gtest/gtest.h>

namespace clmux::ctl {
namespace {

TEST(run_time, counts_each_instant_of_the_run_once_for_the_first_activity) {
  run_time run{100};
  run.add(activity::kernels, 160, 170);
  run.add(activity::builds, 120, 180);
  run.add(activity::kernels, 150, 165);
  run.add(activity::waiting, 140, 190);
  run.add(activity::start_up, 0, 110);
  run.add(activity::transfers, 195, 500);
  EXPECT_EQ(run.finish(200), (run_time::totals{{20, 5, 40, 10, 10, 15}}));
}

TEST(run_time, keeps_its_sums_when_it_has_no_room_for_all_the_intervals) {
  run_time run{0, 8};
  for (std::uint64_t start = 1000; start < 2000; start += 10) {
    run.add(activity::kernels, start + 2, start + 6);
    run.add(activity::waiting, start, start + 2);
  }
  run.add(activity::builds, 100, 600);
  EXPECT_EQ(run.finish(2000), (run_time::totals{{400, 0, 500, 0, 200, 900}}));
}

}  // namespace
}  // namespace clmux::ctl
