#include "tests/server/worker/scheduler/engine_fixture.hpp"

namespace clmux::server::test {
namespace {

TEST_F(dispatch, only_a_board_keeps_programs_apart) {
  start(2);
  launch(ann, 1);
  EXPECT_EQ(launch(bob, 2, {.image = 2}), numbers{2});
}

TEST_F(dispatch, an_image_keeps_the_board_while_it_has_work_and_for_a_moment_after) {
  start(3, true);
  launch(ann, 1);
  EXPECT_EQ(launch(bob, 2, {.image = 2}), none);
  EXPECT_EQ(transfer(bob, 3), numbers{3});
  EXPECT_EQ(end(1), none);
  EXPECT_EQ(launch(cat, 4), numbers{4});
  EXPECT_EQ(end(4), none);
  EXPECT_EQ(core->rules().next_review(), now + admission::image_linger);
  EXPECT_EQ(pass(admission::image_linger), numbers{2});
}

TEST_F(dispatch, a_busy_image_gives_way_after_its_turn_and_gets_another) {
  start(3, true);
  launch(ann, 1);
  launch(bob, 100, {.image = 2});
  end(1);
  EXPECT_EQ(launch(ann, 2), numbers{2});
  pass(admission::image_turn - 1ms);
  EXPECT_EQ(launch(ann, 3), numbers{3});
  pass(1ms);
  EXPECT_EQ(launch(ann, 4), none);
  EXPECT_EQ(end(2), none);
  EXPECT_EQ(end(3), numbers{100});
  EXPECT_EQ(end(100), none);
  EXPECT_EQ(pass(admission::image_linger), numbers{4});
}

TEST_F(dispatch, a_lease_follows_earlier_kernels_and_keeps_later_ones_out_until_its_own_have_ended) {
  start(3, true);
  launch(bob, 1);
  lease(ann);
  EXPECT_EQ(launch(bob, 2), none);
  EXPECT_EQ(heard[ann].leases, 0);
  EXPECT_EQ(end(1), none);
  EXPECT_EQ(heard[ann].leases, 1);
  EXPECT_EQ(launch(ann, 3), numbers{3});
  EXPECT_EQ(transfer(bob, 4), numbers{4});
  EXPECT_EQ(end_lease(ann), none);
  EXPECT_EQ(end(3), numbers{2});
}

TEST_F(dispatch, leases_nest_and_are_granted_in_order) {
  start(2, true);
  for (const session_id session : {ann, ann, cat, bob}) lease(session);
  EXPECT_EQ(heard[ann].leases, 2);
  end_lease(ann);
  EXPECT_EQ(heard[cat].leases, 0);
  end_lease(ann);
  EXPECT_EQ(heard[cat].leases, 1);
  EXPECT_EQ(heard[bob].leases, 0);
  core->close_session(cat);
  pass();
  EXPECT_EQ(heard[bob].leases, 1);
}

TEST_F(dispatch, under_a_lease_a_kernel_waits_for_a_transfers_lane_but_fails_rather_than_wait_for_a_kernels) {
  start(2, true);
  lease(ann);
  transfer(ann, 1);
  launch(ann, 2);
  EXPECT_EQ(launch(ann, 3), none);
  EXPECT_EQ(end(1), numbers{3});
  EXPECT_EQ(launch(ann, 4), none);
  EXPECT_EQ(outcome(4), v1::OUTCOME_NO_LANE);
}

TEST_F(dispatch, a_kernel_submitted_after_the_lease_was_dropped_is_an_ordinary_one) {
  start(1, true);
  lease(ann);
  launch(ann, 1);
  leases[ann] = 0;
  EXPECT_EQ(launch(ann, 2), none);
  EXPECT_EQ(end(1), numbers{2});
  core->end_lease(ann);
  lease(ann);
  pass(100 * lease_time);
  EXPECT_FALSE(core->rules().stuck_holder());
  EXPECT_TRUE(core->rules().holds_lease(ann));
}

TEST_F(dispatch, a_lease_expires_only_by_keeping_another_waiting) {
  start(2, true);
  lease(ann);
  pass(100 * lease_time);
  EXPECT_EQ(launch(bob, 1), none);
  EXPECT_EQ(pass(lease_time - 1ms), none);
  EXPECT_TRUE(core->rules().holds_lease(ann));
  EXPECT_EQ(pass(1ms), numbers{1});
  EXPECT_EQ(launch(ann, 2), none);
  EXPECT_EQ(outcome(2), v1::OUTCOME_LEASE_EXPIRED);
  EXPECT_EQ(transfer(ann, 3), numbers{3});
  end(3);
  end_lease(ann);
  EXPECT_EQ(launch(ann, 4), numbers{4});
}

TEST_F(dispatch, a_leases_clock_stops_when_the_waiter_leaves) {
  start(2, true);
  lease(ann);
  launch(bob, 1);
  pass(lease_time / 2);
  core->close_session(bob);
  pass();
  pass(100 * lease_time);
  launch(cat, 2);
  EXPECT_EQ(pass(lease_time / 2 - 1ms), none);
  EXPECT_EQ(pass(1ms), numbers{2});
}

TEST_F(dispatch, a_holder_whose_kernel_outlasts_the_lease_by_as_long_again_is_stuck) {
  start(2, true);
  lease(ann);
  launch(ann, 1);
  launch(bob, 2);
  EXPECT_EQ(pass(lease_time), none);
  EXPECT_EQ(pass(lease_time - 1ms), none);
  EXPECT_FALSE(core->rules().stuck_holder());
  pass(1ms);
  EXPECT_EQ(core->rules().stuck_holder(), ann);
}

TEST_F(dispatch, sessions_take_turns_to_print_and_each_gets_its_own_text) {
  start(4);
  launch(ann, 1, {.prints = true});
  EXPECT_EQ(launch(bob, 2, {.prints = true}), none);
  EXPECT_EQ(launch(ann, 3, {.prints = true}), none);
  EXPECT_EQ(launch(bob, 4), numbers{4});
  EXPECT_EQ(end(1, {.output = "one"}), numbers{2});
  EXPECT_EQ(end(2, {.output = "two"}), numbers{3});
  EXPECT_EQ(heard[ann].output, "one");
  EXPECT_EQ(heard[bob].output, "two");
}

}  // namespace
}  // namespace clmux::server::test
