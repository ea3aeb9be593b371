#include "client/ctl/profile/advice.hpp"

#include "tests/support/mentions.hpp"

namespace clmux::ctl {
namespace {

using clmux::test::mentions;
constexpr std::uint64_t second_ns = 1'000'000'000;

TEST(advice, is_only_for_a_large_part_of_a_run_that_takes_a_while) {
  constexpr std::uint64_t each = second_ns;
  EXPECT_TRUE(
      advice_for({.start_up = each, .builds = each, .transfers = each, .others = each, .own = each, .total = 5 * each})
          .empty());
  EXPECT_TRUE(advice_for({.builds = 1000, .total = 1000}).empty());
  EXPECT_TRUE(advice_for({.own = each, .total = each, .launches = 1, .is_complete = false}).empty());
  EXPECT_EQ(advice_for({.own = each, .total = each, .launches = 1}).size(), 1U);
}

TEST(advice, has_the_two_largest_parts_in_order_with_the_cure_that_fits) {
  run_figures run{.start_up = 25 * second_ns,
                  .builds = 35 * second_ns,
                  .transfers = 40 * second_ns,
                  .total = 100 * second_ns,
                  .compiled_builds = 3,
                  .mostly_compiled = true,
                  .transfer_count = 1000,
                  .transfer_bytes = 4000};
  ASSERT_EQ(advice_for(run).size(), 2U);
  EXPECT_TRUE(mentions(advice_for(run)[0], {"Transfers took 40%", "1000 of 4 B", "combine"}));
  EXPECT_TRUE(mentions(advice_for(run)[1], {"Builds took 35%", "next run"}));
  run.mostly_compiled = false;
  run.transfer_bytes = std::uint64_t{1} << 40;
  EXPECT_TRUE(mentions(advice_for(run)[0], {"Keep data on the device"}));
  EXPECT_TRUE(mentions(advice_for(run)[1], {"loading cached programs"}));
  run.repeated_builds = 2;
  EXPECT_TRUE(mentions(advice_for(run)[1], {"repeats: 2", "build each once"}));
}

}  // namespace
}  // namespace clmux::ctl
