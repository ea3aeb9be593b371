#include <cstring>
#include <deque>

#include "server/device/cuda/graph.hpp"
#include "server/device/cuda/stream_lane.hpp"
#include "tests/server/device/cuda/fake_driver.hpp"

namespace clmux::server::cuda::test {
namespace {

/// The test is its feeder. Its stream has the number that it is given, and its event for joins ten times that.
class hand_fed_lane final : public stream_lane {
 public:
  // NOLINTBEGIN(performance-no-int-to-ptr): a handle is only a number.
  hand_fed_lane(const fake_driver& driver, std::uintptr_t number)
      : stream_lane{driver.device,
                    driver.setup,
                    {reinterpret_cast<stream_handle>(number), reinterpret_cast<event_handle>(10 * number), &flag}} {}
  // NOLINTEND(performance-no-int-to-ptr)

  bool flush(bool /*is_urgent*/) override {
    close_batch();
    feed();
    return true;
  }

  std::uint32_t flag = 0;
};

class lanes : public fake_driver {
 protected:
  lanes() {
    auto loaded = std::make_shared<module>(device);
    loaded->kernels.push_back({setup.fill, {{{ptx::parameter::kind::value, sizeof(int)}}}, 1024});
    m_program = std::make_shared<built_program>(built_program{loaded, {{}}});
  }

  launch_command launch_of(int value) {
    launch_command made{.program = m_program, .arguments = {value_argument{0, sizeof value}}, .global = {1}};
    made.values.resize(sizeof value);
    std::memcpy(made.values.data(), &value, sizeof value);
    return made;
  }
  void add(lane& to, int value, lane_order order = {}) {
    order.work = &m_commands.emplace_back(launch_of(value));
    to.enqueue(order);
  }
  lines feed(hand_fed_lane& fed) {
    fed.flush(true);
    return take_calls();
  }
  /// Runs the launches to their end, as one batch.
  lines run(const std::vector<int>& values) {
    for (const int value : values) add(one, value);
    lines made = feed(one);
    made.pop_back();
    one.flag += static_cast<std::uint32_t>(values.size());
    for (std::size_t left = values.size(); left != 0; --left) EXPECT_TRUE(one.poll());
    return made;
  }

 private:
  std::shared_ptr<built_program> m_program;
  std::deque<command> m_commands;

 protected:
  hand_fed_lane one{*this, 1};
  hand_fed_lane two{*this, 2};
};

TEST_F(lanes, a_batch_ends_when_its_flag_has_been_written) {
  add(one, 7);
  add(one, 8);
  EXPECT_EQ(feed(one), (lines{"stream 1: launch 7 on 1 groups", "stream 1: launch 8 on 1 groups", "stream 1: flag 2"}));
  EXPECT_FALSE(one.poll());
  one.flag = 2;
  EXPECT_TRUE(one.poll() && one.poll() && !one.poll());
}

TEST_F(lanes, a_join_waits_for_the_other_streams_last_command_and_for_no_later_one) {
  add(one, 1);
  const std::array awaited{awaited_command{&one, 0}};
  ASSERT_TRUE(two.can_await(awaited));
  add(two, 2, {.on_other_lanes = awaited});
  add(one, 3);
  EXPECT_FALSE(two.can_await(awaited));
  EXPECT_EQ(feed(two), lines{});
  EXPECT_EQ(feed(one), lines{"stream 1: launch 1 on 1 groups"});
  EXPECT_EQ(feed(two),
            (lines{"stream 1: record 20", "stream 2: await 20", "stream 2: launch 2 on 1 groups", "stream 2: flag 1"}));
  EXPECT_EQ(feed(one), (lines{"stream 1: launch 3 on 1 groups", "stream 1: flag 2"}));
}

TEST_F(lanes, a_branch_waits_for_the_mark_before_the_other_branch) {
  add(one, 1);
  add(one, 2, {.follows_marker = true});
  const std::array awaited{awaited_command{&one, 0}};
  ASSERT_TRUE(two.can_await(awaited));
  add(two, 3, {.on_other_lanes = awaited});
  EXPECT_EQ(feed(two), lines{});
  EXPECT_EQ(feed(one), (lines{"stream 1: launch 1 on 1 groups", "stream 1: record 101",
                              "stream 1: launch 2 on 1 groups", "stream 1: flag 2"}));
  EXPECT_EQ(feed(two), (lines{"stream 2: await 101", "stream 2: launch 3 on 1 groups", "stream 2: flag 1"}));
}

TEST_F(lanes, what_needs_a_refused_launch_is_left_out_on_either_lane) {
  next_launch = status::launch_out_of_resources;
  add(one, 1);
  add(one, 2, {.needs = 1});
  const std::array awaited{awaited_command{&one, 1, true}};
  add(two, 3, {.on_other_lanes = awaited});
  add(two, 4);
  EXPECT_EQ(feed(one), lines{"stream 1: flag 2"});
  EXPECT_EQ(feed(two),
            (lines{"stream 1: record 20", "stream 2: await 20", "stream 2: launch 4 on 1 groups", "stream 2: flag 2"}));
  one.flag = 2;
  const command_end end = one.poll().value();
  EXPECT_TRUE(end.was_refused && end.status == -5);
}

TEST_F(lanes, a_profiled_command_has_the_devices_time) {
  add(one, 1, {.profiled = true, .unbatched = true});
  EXPECT_EQ(feed(one), (lines{"stream 1: record 101", "stream 1: launch 1 on 1 groups", "stream 1: record 102",
                              "stream 1: flag 1"}));
  one.flag = 1;
  const command_end end = one.poll().value();
  EXPECT_FALSE(end.estimated);
  EXPECT_NEAR(static_cast<double>(end.end_ns - end.start_ns), 64, 1);
}

TEST_F(lanes, a_lost_context_is_reported_and_nothing_ends_after_it) {
  add(one, 1);
  feed(one);
  EXPECT_EQ(one.check_context(), 0);
  stream_state = status{700};
  EXPECT_NE(one.check_context(), 0);
  one.flag = 1;
  EXPECT_FALSE(one.poll());
}

TEST_F(lanes, a_run_that_keeps_coming_becomes_a_graph_which_has_each_times_values) {
  EXPECT_EQ(run({1, 2, 3, 4, 5}).size(), 5U);
  for (int round = 0; round < 8; ++round) run({1, 2, 3, 4, 5});
  EXPECT_EQ(run({1, 9, 3, 4, 6}), (lines{"stream 1: graph 1 9 3 4", "stream 1: launch 6 on 1 groups"}));
  EXPECT_EQ(run({1, 2, 3, 4}), lines{"stream 1: graph 1 2 3 4"});

  for (const int value : {1, 2, 3, 4}) add(one, value, {.has_rivals = true});
  EXPECT_EQ(feed(one).front(), "stream 1: launch 1 on 1 groups");

  // One of them would have to be left out.
  next_launch = status::launch_out_of_resources;
  add(one, 0, {.ends_batch = true});
  add(one, 1, {.needs = 1});
  for (const int value : {2, 3, 4}) add(one, value);
  feed(one);
  EXPECT_EQ(feed(one).front(), "stream 1: launch 2 on 1 groups");
}

TEST_F(lanes, a_replay_has_its_own_updates_and_none_of_the_last_ones) {
  const auto recorded = std::make_shared<recorded_graph>();
  recorded->steps = {{launch_of(1)}, {launch_of(2), {0, 0}}};
  recorded->native = graph::create(device, setup, *recorded);
  EXPECT_EQ(take_calls(), (lines{"node after 0", "node after 1"}));
  const auto replay = [&](std::vector<replay_update> updates) {
    static_cast<graph&>(*recorded->native).launch({recorded, std::move(updates)}, nullptr);
    return take_calls().at(0);
  };
  const std::string nine{"\11\0\0\0", 4};
  EXPECT_EQ(replay({{0, 0, nine}}), "stream 0: graph 9 2");
  EXPECT_EQ(replay({{1, 0, nine}}), "stream 0: graph 1 9");
  EXPECT_EQ(replay({}), "stream 0: graph 1 2");

  std::get<launch_command>(recorded->steps[0].work).global = {1, 8};
  EXPECT_EQ(graph::create(device, setup, *recorded), nullptr);
}

TEST_F(lanes, a_streams_priority_changes_with_its_commands_rank_within_the_devices_range) {
  add(one, 1);
  for (const int value : {2, 3}) add(one, value, {.precedence = rank_of(wire::priority::low, true)});
  add(one, 4, {.precedence = highest_rank});
  EXPECT_EQ(feed(one), (lines{"stream 1: launch 1 on 1 groups", "stream 1: priority 0",
                              "stream 1: launch 2 on 1 groups", "stream 1: launch 3 on 1 groups",
                              "stream 1: priority -4", "stream 1: launch 4 on 1 groups", "stream 1: flag 4"}));
}

}  // namespace
}  // namespace clmux::server::cuda::test
