#include "tests/server/worker/scheduler/engine_fixture.hpp"

namespace clmux::server::test {
namespace {

/// Node 1000 replays a graph whose steps are numbered from 1.
class replays : public dispatch {
 protected:
  numbers replay_of(const std::vector<std::vector<std::uint32_t>>& needs, number node = 1000) {
    auto graph = std::make_shared<recorded_graph>();
    for (const auto& earlier : needs)
      graph->steps.push_back({launch_command{.program = m_program, .global = {graph->steps.size() + 1}}, earlier});
    const node_id first{common::raw(first_internal) + node * 1000};
    core->add(ann, {.id = node_id{node}, .run = std::make_unique<replay>(replay_command{graph}, first)}, {});
    return pass(1us);
  }

  const std::vector<std::vector<std::uint32_t>> diamond{{}, {0}, {0}, {1, 2}};

 private:
  std::shared_ptr<built_program> m_program = std::make_shared<built_program>(built_program{.kernels = {{}}});
};

TEST_F(replays, branches_run_side_by_side_until_they_are_known_to_be_brief) {
  start(3);
  EXPECT_EQ(replay_of(diamond), (numbers{1, 2}));
  EXPECT_EQ(end(1), numbers{3});
  EXPECT_EQ(on_lane(2), numbers{3});
  EXPECT_EQ(end(2), numbers{4});
  end(3);
  EXPECT_FALSE(heard[ann].outcomes.contains(1000));
  end(4);
  EXPECT_EQ(outcome(1000), v1::OUTCOME_SUCCEEDED);

  for (number node = 1001; node < 1030; ++node) {
    replay_of(diamond, node);
    while (core->is_running()) pass();
  }
  driver.ends.clear();
  replay_of(diamond, 2000);
  EXPECT_EQ(on_lane(1).size() + on_lane(2).size(), 4U);
  EXPECT_TRUE(on_lane(1).empty() || on_lane(2).empty());
}

TEST_F(replays, one_is_a_single_command_only_if_it_has_a_native_form_and_is_brief_and_unwatched) {
  start(2);
  const auto graph = std::make_shared<recorded_graph>();
  graph->steps.resize(1);
  graph->launches = 1;
  EXPECT_FALSE(core->can_run_whole(ann, *graph));
  graph->native = std::make_shared<native_graph>();
  EXPECT_FALSE(core->can_run_whole(ann, *graph)) << "its length is not known";
  EXPECT_EQ(add(ann, 1, replay_command{graph}, {}), numbers{1});
  end(1);
  EXPECT_TRUE(core->can_run_whole(ann, *graph));
  core->trace(ann, true, false);
  EXPECT_FALSE(core->can_run_whole(ann, *graph));

  forecast lengths;
  lengths.learn(replay_command{graph}, 1ms);
  EXPECT_TRUE(lengths.is_brief(*graph));
  lengths.learn(*graph, 5ms);
  EXPECT_FALSE(lengths.is_brief(*graph));
  graph->launches = 1500;
  EXPECT_TRUE(lengths.is_brief(*graph));
}

TEST_F(replays, one_with_nothing_to_run_does_not_keep_the_thread) {
  start(2);
  auto graph = std::make_shared<recorded_graph>();
  graph->steps.resize(10'000);
  core->add(ann, {.id = node_id{1}, .run = std::make_unique<replay>(replay_command{graph}, first_internal)}, {});
  pass();
  EXPECT_FALSE(heard[ann].outcomes.contains(1));
  while (core->next_review() == now) pass();
  EXPECT_EQ(outcome(1), v1::OUTCOME_SUCCEEDED);
}

TEST_F(replays, one_fails_as_its_first_failure_did_and_starts_nothing_that_needs_it) {
  start(3);
  replay_of(diamond);
  end(1);
  end(3, {.status = out_of_resources});
  EXPECT_EQ(end(2), none);
  EXPECT_EQ(outcome(1000), v1::OUTCOME_DRIVER_ERROR);
  EXPECT_EQ(core->pending_nodes(), 0U);
}

TEST_F(replays, one_that_has_begun_runs_to_its_end_in_a_frozen_session) {
  start(1);
  std::vector<std::vector<std::uint32_t>> independent(3 * lane_depth);
  replay_of(independent);
  EXPECT_LE(core->pending_nodes(), lane_depth + 1);
  core->freeze(ann);
  replay_of(diamond, 2000);
  EXPECT_EQ(std::ranges::count(core->enqueued(ann), node_id{1000}), 1);
  for (number step = 1; step < independent.size(); ++step) EXPECT_EQ(end(step), numbers{step + 1});
  EXPECT_EQ(end(independent.size()), none);
  EXPECT_EQ(outcome(1000), v1::OUTCOME_SUCCEEDED);
  EXPECT_TRUE(core->enqueued(ann).empty());
}

}  // namespace
}  // namespace clmux::server::test
