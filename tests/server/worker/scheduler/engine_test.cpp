#include "tests/server/worker/scheduler/engine_fixture.hpp"

namespace clmux::server::test {
namespace {

TEST_F(dispatch, a_chain_is_pipelined_on_one_lane_and_independent_nodes_run_beside_it) {
  start(3);
  launch(ann, 1);
  launch(ann, 2, {{1}});
  transfer(ann, 3, {2});
  launch(ann, 4);
  EXPECT_EQ(on_lane(1), (numbers{1, 2, 3}));
  EXPECT_EQ(on_lane(2), numbers{4});
  for (const number node : numbers{4, 1, 2, 3}) end(node);
  EXPECT_EQ(outcome(3), v1::OUTCOME_SUCCEEDED);
  EXPECT_EQ(core->pending_nodes(), 0U);
  EXPECT_FALSE(core->is_running());
}

TEST_F(dispatch, a_node_joins_no_lane_behind_a_long_stranger_or_while_it_has_predecessors_on_two) {
  start(3);
  launch(ann, 1);
  launch(ann, 2, {{1}});
  EXPECT_EQ(launch(ann, 3, {{1}}), none);
  EXPECT_EQ(end(1), numbers{3});
  EXPECT_EQ(launch(ann, 4, {{2, 3}}), none);
  EXPECT_EQ(end(2), numbers{4});
  EXPECT_EQ(on_lane(2), (numbers{3, 4}));
}

TEST_F(dispatch, where_the_driver_can_wait_a_join_is_enqueued_at_once_and_reported_after_both_branches) {
  driver.can_await = true;
  start(3);
  launch(ann, 1);
  launch(ann, 2);
  EXPECT_EQ(launch(ann, 3, {{1, 2}}), numbers{3});
  EXPECT_EQ(driver.awaited[3], numbers{2});
  end(1);
  end(3);
  EXPECT_FALSE(heard[ann].outcomes.contains(3));
  end(2, {.status = out_of_resources});
  EXPECT_EQ(outcome(3), v1::OUTCOME_DEPENDENCY_FAILED);
  EXPECT_FALSE(core->is_running());
}

TEST_F(dispatch, no_branch_shares_a_lane_behind_a_command_that_waits_for_another_lane) {
  driver.can_await = true;
  start(3);
  transfer(ann, 1);
  launch(ann, 2);
  EXPECT_EQ(transfer(ann, 3, {1, 2}), numbers{3});
  EXPECT_EQ(transfer(ann, 4, {1}), none);
  EXPECT_EQ(end(1), numbers{4});
  EXPECT_EQ(on_lane(1), numbers{3});
}

TEST_F(dispatch, where_the_driver_can_wait_a_branch_takes_an_idle_lane_while_there_are_some_to_spare) {
  driver.can_await = true;
  chosen.forks = true;
  start(7);
  launch(ann, 1);
  launch(ann, 2, {{1}});
  EXPECT_EQ(launch(ann, 3, {{1}}), numbers{3});
  EXPECT_EQ(driver.awaited[3], numbers{1});
  EXPECT_EQ(on_lane(2), numbers{3});
  EXPECT_EQ(launch(ann, 4, {{1}}), numbers{4});
  EXPECT_EQ(launch(ann, 5, {{1}}), none);
  end(1, {.status = out_of_resources});
  end(3);
  EXPECT_EQ(outcome(3), v1::OUTCOME_DEPENDENCY_FAILED);
}

TEST_F(dispatch, the_lane_for_transfers_never_waits_for_a_kernel) {
  driver.can_await = true;
  start(1);
  launch(ann, 1);
  transfer(ann, 2);
  ASSERT_EQ(on_lane(0), numbers{2});
  EXPECT_EQ(transfer(ann, 3, {2, 1}), none);
  EXPECT_EQ(end(2), numbers{3});
  EXPECT_EQ(on_lane(0), none);
}

TEST_F(dispatch, markers_are_only_edges_and_end_in_their_turn) {
  start(2);
  launch(ann, 1);
  marker(ann, 2, {{1}});
  marker(ann, 3, {{2}});
  EXPECT_EQ(launch(ann, 4, {{3}}), numbers{4});
  EXPECT_EQ(driver.orders[4].needs, 0b1U);
  marker(ann, 5, {.after = {4}, .passes_failure = false});
  EXPECT_EQ(launch(ann, 6, {{5}}), numbers{6});
  EXPECT_EQ(driver.orders[6].needs, 0U);
  EXPECT_TRUE(heard[ann].outcomes.empty());
  core->freeze(ann);
  EXPECT_EQ(core->enqueued(ann).size(), 6U) << "a new worker could not run a marker whose successor is abandoned";
  driver.ends[4] = driver.ends[6] = {};
  end(1, {.status = out_of_resources, .end_ns = 77});
  EXPECT_EQ(heard[ann].end_times.at(3), 77U) << "a successor may have started long before that was seen";
  EXPECT_EQ(outcome(3), v1::OUTCOME_DEPENDENCY_FAILED);
  EXPECT_EQ(outcome(4), v1::OUTCOME_DEPENDENCY_FAILED);
  EXPECT_EQ(outcome(6), v1::OUTCOME_SUCCEEDED);
}

TEST_F(dispatch, ends_that_nobody_awaits_are_watched_only_after_a_pause_in_the_commands) {
  start(1);
  heard[ann].is_waiting = false;
  const auto add_transfer = [&](number node) {
    core->add(ann, {node_id{node}, transfer_command{.size = node}}, {});
    core->advance(now);
    EXPECT_EQ(driver.unflushed, std::set{node});
    EXPECT_EQ(core->next_review(), now);
  };
  add_transfer(1);
  pass(1ms);
  add_transfer(2);
  heard[ann].is_waiting = true;
  pass();
}

TEST_F(dispatch, nothing_runs_behind_a_marker_that_is_known_to_fail) {
  start(3);
  launch(ann, 1);
  launch(ann, 2);
  marker(ann, 3, {{1, 2}});
  end(1, {.status = out_of_resources});
  marker(ann, 4, {{3}});
  EXPECT_EQ(launch(ann, 5, {{4}}), none);
  EXPECT_EQ(end(2), none);
  EXPECT_EQ(outcome(5), v1::OUTCOME_DEPENDENCY_FAILED);
}

TEST_F(dispatch, two_branches_share_a_lane_for_as_long_as_a_batch_and_a_third_does_not) {
  start(4);
  // Each is expected to take 55 µs.
  constexpr number size = 500'000;
  transfer(ann, size);
  transfer(ann, size + 1, {size});
  EXPECT_EQ(transfer(ann, size + 2, {size}), numbers{size + 2});
  EXPECT_EQ(transfer(ann, size + 3, {size}), none);
  EXPECT_EQ(transfer(ann, size + 4, {size + 1, size + 2}), numbers{size + 4});
  EXPECT_EQ(on_lane(1).size(), 4U);
}

TEST_F(dispatch, a_lane_is_filled_only_to_its_depth) {
  start(2);
  for (number node = 1; node <= depth + 2; ++node) launch(ann, node, {{node - 1}});
  EXPECT_EQ(on_lane(1).size(), depth);
  EXPECT_EQ(on_lane(2), none);
  EXPECT_EQ(end(1), numbers{depth + 1});
  EXPECT_EQ(end(2), numbers{depth + 2});
}

TEST_F(dispatch, a_lane_drains_when_another_session_waits) {
  start(1);
  for (number node = 1; node <= 3 * depth; ++node) launch(ann, node, {{node - 1}});
  EXPECT_EQ(launch(bob, 1000), none);
  for (number node = 1; node < depth; ++node) EXPECT_EQ(end(node), none);
  EXPECT_EQ(end(depth), numbers{1000});
  EXPECT_EQ(end(1000).size(), depth);
}

TEST_F(dispatch, a_frozen_session_starts_nothing_more_and_hears_of_what_was_running) {
  start(1);
  launch(ann, 1);
  launch(ann, 2);
  core->freeze(ann);
  EXPECT_EQ(launch(ann, 3, {{1}}), none);
  EXPECT_EQ(core->enqueued(ann), std::vector{node_id{1}});
  EXPECT_EQ(end(1), none);
  EXPECT_EQ(heard[ann].outcomes, (std::map<number, v1::Outcome>{{1, v1::OUTCOME_SUCCEEDED}}));
  EXPECT_EQ(launch(bob, 4), numbers{4});
}

TEST_F(dispatch, one_lane_is_kept_for_transfers) {
  start(1);
  launch(ann, 1);
  EXPECT_EQ(transfer(ann, 2), numbers{2});
  EXPECT_EQ(launch(ann, 3, {{2}}), none);
  EXPECT_EQ(end(2), none);
  EXPECT_EQ(transfer(ann, 4), numbers{4}) << "a waiting kernel does not hold a later transfer back";
  EXPECT_EQ(on_lane(0), numbers{4});
  EXPECT_EQ(end(1), numbers{3});
}

TEST_F(dispatch, a_device_with_one_lane_uses_it_for_everything) {
  start(0);
  EXPECT_EQ(launch(ann, 1), numbers{1});
  EXPECT_EQ(transfer(bob, 2), none);
  EXPECT_EQ(end(1), numbers{2});
}

TEST_F(dispatch, a_failure_is_remembered_until_it_is_acknowledged) {
  start(2);
  launch(ann, 1);
  end(1, {.status = out_of_resources});
  EXPECT_EQ(outcome(1), v1::OUTCOME_DRIVER_ERROR);
  EXPECT_EQ(launch(ann, 2, {{1}}), none);
  EXPECT_EQ(outcome(2), v1::OUTCOME_DEPENDENCY_FAILED);
  EXPECT_EQ(launch(ann, 3, {.after = {1}, .passes_failure = false}), numbers{3});
  core->forget_failure(ann, node_id{1});
  EXPECT_EQ(launch(ann, 4, {{1}}), numbers{4});
}

TEST_F(dispatch, a_lane_is_told_which_of_its_commands_each_needs_and_order_passes_through_a_failure) {
  start(2);
  launch(ann, 1);
  launch(ann, 2, {{1}});
  launch(ann, 3, {{2}});
  launch(ann, 4, {.after = {3}, .passes_failure = false});
  launch(ann, 5, {{1, 4}});
  EXPECT_EQ(driver.orders[3].needs, 0b1U);
  EXPECT_EQ(driver.orders[4].needs, 0U);
  EXPECT_EQ(driver.orders[5].needs, 0b1001U);
  for (const number node : numbers{1, 2, 3, 4, 5}) end(node, {.status = node == 2 ? out_of_resources : 0});
  EXPECT_EQ(outcome(2), v1::OUTCOME_DRIVER_ERROR);
  EXPECT_EQ(outcome(3), v1::OUTCOME_DEPENDENCY_FAILED);
  EXPECT_EQ(outcome(5), v1::OUTCOME_SUCCEEDED);
}

TEST_F(dispatch, a_transfer_that_is_not_pinned_never_waits_in_the_driver) {
  start(2);
  pinned = false;
  launch(ann, 1);
  EXPECT_EQ(transfer(ann, 2, {1}), none);
  EXPECT_EQ(end(1), numbers{2});
}

TEST_F(dispatch, a_session_goes_back_to_its_last_lane) {
  start(3);
  launch(ann, 1);
  launch(bob, 2);
  end(1);
  end(2);
  launch(bob, 3);
  EXPECT_EQ(on_lane(2), numbers{3});
}

TEST_F(dispatch, kernels_that_fill_the_device_overlap_only_between_equal_weights) {
  chosen.filling_items = 100;
  start(4);
  core->set_weight(cat, 3);
  launch(ann, 100);
  EXPECT_EQ(launch(bob, 101), numbers{101});
  EXPECT_EQ(launch(cat, 102), none);
  EXPECT_EQ(launch(cat, 1), none) << "it is in line";
  end(100);
  EXPECT_EQ(end(101).at(0), 102U);
}

TEST_F(dispatch, nothing_is_pipelined_on_a_board_whose_failures_do_not_propagate) {
  start(2, true);
  launch(ann, 1);
  EXPECT_EQ(launch(ann, 2, {{1}}), none);
  EXPECT_EQ(end(1, {.status = out_of_resources}), none);
  EXPECT_EQ(outcome(2), v1::OUTCOME_DEPENDENCY_FAILED);
}

TEST_F(dispatch, closing_a_session_cancels_what_waits_and_keeps_what_runs_until_it_ends) {
  start(1);
  launch(ann, 1);
  launch(ann, 2);
  launch(ann, 3, {{2}});
  launch(bob, 4);
  core->close_session(ann);
  EXPECT_EQ(pass(), none);
  EXPECT_FALSE(programs[1].expired());
  EXPECT_TRUE(programs[2].expired() && programs[3].expired());
  EXPECT_EQ(end(1), numbers{4});
  EXPECT_TRUE(programs[1].expired());
  EXPECT_TRUE(heard[ann].outcomes.empty());
  EXPECT_EQ(core->pending_nodes(), 1U);
}

TEST_F(dispatch, the_watchdog_is_woken_once_the_record_has_a_command_and_before_the_driver_can_stall_on_it) {
  start(2);
  numbers recorded;
  on_busy = [&] {
    EXPECT_EQ(driver.enqueued, none);
    recorded.push_back(record->lanes[1].started + record->lanes[2].started);
  };
  launch(ann, 1);
  launch(ann, 2, {{1}});
  launch(bob, 3);
  EXPECT_EQ(recorded, (numbers{1, 3}));
}

}  // namespace
}  // namespace clmux::server::test
