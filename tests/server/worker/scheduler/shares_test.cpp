#include "common/protocol/grant_uids.hpp"
#include "tests/server/worker/scheduler/engine_fixture.hpp"

namespace clmux::server::test {
namespace {

/// Sessions that always have kernels waiting, on a device that divides itself evenly among the lanes that have work.
class backlog : public dispatch {
 protected:
  struct load {
    session_id session;
    std::uint64_t weight = 1;
    std::chrono::microseconds kernel = 2ms;
    std::size_t outstanding = 40;
    bool chained = false;
  };

  /// The device time that each got, over the first one's.
  std::vector<double> run(const std::vector<load>& loads, std::chrono::milliseconds length = 4s) {
    constexpr auto step = 100us;
    std::vector<double> got(loads.size());
    for (const load& each : loads) core->set_weight(each.session, each.weight);
    for (const auto stop = now + length; now < stop; pass(step)) {
      for (const load& each : loads) top_up(each);
      const auto busy = std::ranges::count_if(driver.lanes, [](const auto& lane) { return !lane.empty(); });
      for (const auto& lane : driver.lanes) {
        if (lane.empty()) continue;
        auto& [owner, left] = m_work.at(lane.front());
        const double part = static_cast<double>(step.count()) / static_cast<double>(busy);
        for (std::size_t index = 0; index < loads.size(); ++index)
          got[index] += loads[index].session == owner ? part : 0;
        if ((left -= part) <= 0) driver.ends[lane.front()] = {.end_ns = m_lengths.at(owner)};
      }
    }
    const double first = got.front();
    for (double& each : got) each /= first;
    return got;
  }

 private:
  void top_up(const load& each) {
    m_lengths[each.session] = static_cast<std::uint64_t>(std::chrono::nanoseconds{each.kernel}.count());
    numbers& sent = m_sent[each.session];
    while (sent.size() - heard[each.session].outcomes.size() < each.outstanding) {
      const number node = m_work.size() + 1;
      m_work[node] = {each.session, static_cast<double>(each.kernel.count())};
      launch(each.session, node, {each.chained && !sent.empty() ? numbers{sent.back()} : none});
      sent.push_back(node);
    }
  }

  /// Each kernel's session, and the microseconds that it still needs.
  std::map<number, std::pair<session_id, double>> m_work;
  std::map<session_id, numbers> m_sent;
  std::map<session_id, std::uint64_t> m_lengths;
};

TEST_F(backlog, turns_go_by_device_time_however_much_each_has_waiting) {
  start(1);
  const auto got = run({{ann}, {.session = bob, .kernel = 10ms}, {.session = cat, .outstanding = 2}});
  EXPECT_NEAR(got[1], 1, 0.05);
  EXPECT_NEAR(got[2], 1, 0.05);
}

TEST_F(backlog, weights_divide_the_device_though_there_are_lanes_for_all) {
  start(15);
  for (const bool chained : {false, true})
    EXPECT_NEAR(run({{.session = ann, .chained = chained}, {.session = bob, .weight = 3, .chained = chained}})[1], 3,
                0.15);
}

TEST_F(backlog, the_sessions_of_a_grant_that_have_work_divide_its_weight) {
  start(15);
  const std::array granted{session_id{4}, session_id{5}, session_id{6}};
  for (const session_id each : granted) core->open_session({each, 0, common::last_grant_uid}, heard[each]);
  const auto chain = [](session_id session) { return load{.session = session, .chained = true}; };
  const auto got = run({chain(ann), chain(granted[0]), chain(granted[1])});
  EXPECT_NEAR(got[1], 0.5, 0.05);
  EXPECT_NEAR(got[2], 0.5, 0.05);
  // The second runs out of work.
  run({chain(ann), chain(granted[0])}, 1s);
  EXPECT_NEAR(run({chain(ann), chain(granted[0])})[1], 1, 0.1);
}

TEST_F(backlog, many_queues_get_no_more_of_a_device_that_they_fill_than_one) {
  chosen.filling_items = 1;
  start(15);
  EXPECT_NEAR(run({{.session = ann, .chained = true}, {bob}})[1], 1, 0.1);
}

TEST_F(backlog, a_session_that_was_idle_has_no_credit) {
  start(1);
  run({{ann}});
  EXPECT_NEAR(run({{ann}, {bob}}, 400ms)[1], 1, 0.1);
}

/// A launch fills the device from 1,000 items, which its number gives.
class ranks : public dispatch {
 protected:
  ranks() {
    chosen.has_ranks = true;
    chosen.filling_items = 1000;
  }

  /// Runs one launch, so that its length is known.
  void teach(session_id session, number node, std::chrono::nanoseconds length) {
    launch(session, node);
    end(node, {.end_ns = static_cast<std::uint64_t>(length.count())});
  }
  rank rank_of_launch(session_id session, number node) {
    EXPECT_EQ(launch(session, node), numbers{node});
    return driver.orders.at(node).precedence;
  }
};

TEST_F(ranks, only_a_long_kernel_that_fills_the_device_gives_way_and_its_first_launch_does_not) {
  start(8);
  teach(ann, 1024, 25ms);
  teach(bob, 1100, 50us);
  teach(cat, 4, 25ms);
  EXPECT_EQ(driver.orders.at(1024).precedence, usual_rank);
  EXPECT_EQ(rank_of_launch(ann, 1025), rank_of(wire::priority::normal, true));
  EXPECT_EQ(rank_of_launch(bob, 1101), usual_rank);
  EXPECT_EQ(rank_of_launch(cat, 5), usual_rank);
}

TEST_F(ranks, a_hint_lowers_the_sessions_priority_and_never_raises_it) {
  start(8);
  core->set_priority(ann, wire::priority::high);
  core->set_priority(bob, wire::priority::low);
  EXPECT_EQ(rank_of_launch(ann, 1), highest_rank);
  EXPECT_EQ(rank_of_launch(bob, 2), rank_of(wire::priority::low, false));
  core->add(ann, {.id = node_id{3}, .work = transfer_command{.size = 3}, .priority = wire::priority::normal}, {});
  pass();
  EXPECT_EQ(driver.orders.at(3).precedence, usual_rank);
}

TEST_F(ranks, brief_kernels_go_ahead_of_a_long_one_for_their_share_of_the_time) {
  start(8);
  teach(ann, 1024, 25ms);
  teach(bob, 4096, 500us);
  launch(ann, 1025);
  number next = 4097;
  for (const auto stop = now + 2s; now < stop; ++next) {
    for (numbers started = launch(bob, next); started.empty();) started = pass(100us);
    pass(500us);
    end(next, {.end_ns = 500'000});
  }
  EXPECT_NEAR(static_cast<double>(next - 4097) * 500e-6, 1, 0.05);
}

TEST_F(dispatch, a_free_lane_goes_to_the_highest_priority_whatever_it_has_had) {
  start(1);
  core->set_priority(bob, wire::priority::high);
  launch(bob, 1);
  launch(ann, 2);
  launch(bob, 3);
  pass(1s);
  EXPECT_EQ(end(1), numbers{3});
}

TEST_F(dispatch, a_light_session_is_not_held_back_for_a_heavy_one_that_is_idle) {
  start(2);
  core->set_weight(bob, 100);
  for (number node = 1; node < 10; ++node) {
    EXPECT_EQ(launch(ann, node), numbers{node});
    pass(1s);
    end(node);
  }
  EXPECT_NEAR(static_cast<double>(core->device_time_ns(ann)), 9e9, 1e6);
}

}  // namespace
}  // namespace clmux::server::test
