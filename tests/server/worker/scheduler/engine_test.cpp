#include "server/worker/scheduler/engine.hpp"
#include "server/worker/objects/pins.hpp"

#include <map>
#include <set>

#include <gtest/gtest.h>

namespace clmux::server {
namespace {

using namespace std::chrono_literals;
using common::node_id;
using common::session_id;

/// A node's number is unique across sessions here, and its command carries it.
using number = std::size_t;
using numbers = std::vector<number>;

constexpr session_id ann{1};
constexpr session_id bob{2};
constexpr session_id cat{3};
constexpr auto lease_time = 10s;
constexpr std::int32_t out_of_resources = -5;

/// What the fake lanes share with the test.
struct fake_driver {
  std::vector<std::deque<number>> lanes;
  std::map<number, command_end> ends;
  std::map<number, lane_order> orders;
  std::set<number> unflushed;
  numbers enqueued;
  bool can_await = false;
  /// For each command, those on other lanes that it awaits.
  std::map<number, numbers> awaited;
};

class fake_lane : public lane {
 public:
  fake_lane(fake_driver& driver, std::size_t index) : m_driver{&driver}, m_held{&driver.lanes[index]} {}

  [[nodiscard]] bool profiles() const override { return true; }
  [[nodiscard]] bool can_await() const override { return m_driver->can_await; }
  void enqueue(const lane_order& order) override {
    const auto* launch = std::get_if<launch_command>(order.work);
    const number node = launch != nullptr ? launch->global[0] : std::get<transfer_command>(*order.work).size;
    EXPECT_LT(m_held->size(), lane_depth);
    m_held->push_back(node);
    m_all.push_back(node);
    for (const awaited_command& each : order.on_other_lanes)
      m_driver->awaited[node].push_back(static_cast<fake_lane*>(each.on)->m_all.at(each.number));
    m_driver->orders[node] = order;
    m_driver->unflushed.insert(node);
    m_driver->enqueued.push_back(node);
  }

  bool flush(bool is_urgent) override {
    if (!is_urgent) return false;
    for (const number node : *m_held) m_driver->unflushed.erase(node);
    return true;
  }
  std::optional<command_end> poll() override {
    if (m_held->empty() || !m_driver->ends.contains(m_held->front())) return std::nullopt;
    const number node = m_held->front();
    m_held->pop_front();
    return m_driver->ends.at(node);
  }
  std::int32_t check_context() override { return 0; }

 private:
  fake_driver* m_driver;
  std::deque<number>* m_held;
  numbers m_all;
};

struct recorder : session_listener {
  void on_end(const job& ended, const common::completion_record& record) override {
    EXPECT_TRUE(outcomes.emplace(common::raw(ended.id), static_cast<v1::Outcome>(record.outcome)).second);
    end_times[record.node] = record.end_ns;
  }
  void on_output(std::string_view text) override { output += text; }
  void on_lease_granted() override { ++leases; }
  [[nodiscard]] bool awaits_ends() const override { return is_waiting; }

  std::map<number, v1::Outcome> outcomes;
  std::map<number, std::uint64_t> end_times;
  std::string output;
  int leases = 0;
  bool is_waiting = true;
};

class dispatch : public testing::Test {
 protected:
  struct traits {
    numbers after;
    std::uint64_t image = 1;
    bool prints = false;
    bool passes_failure = true;
  };

  /// What each client would count as its live leases.
  std::map<session_id, int> leases;

  /// One more lane is kept for transfers.
  void start(std::size_t kernel_lanes, bool is_board = false) {
    driver.lanes.resize(kernel_lanes + 1);
    std::vector<std::unique_ptr<lane>> lanes(driver.lanes.size());
    for (std::size_t index = 0; index < lanes.size(); ++index)
      lanes[index] = std::make_unique<fake_lane>(driver, index);
    chosen.is_board = is_board;
    core = std::make_unique<engine>(std::move(lanes), chosen, *record);
    for (const session_id session : {ann, bob, cat}) core->open_session({session}, heard[session]);
  }

  // Each of these lets the engine act, and returns what that has newly enqueued.

  numbers pass(common::clock::duration time = {}) {
    core->advance(now += time);
    // A dispatcher comes straight back for a review that is due.
    if (const auto due = core->rules().next_review(); due && *due <= now) core->advance(now);
    EXPECT_TRUE(driver.unflushed.empty());
    return std::exchange(driver.enqueued, {});
  }
  numbers add(session_id session, number node, command work, const traits& how) {
    std::vector<job_edge> edges;
    for (const number from : how.after) edges.push_back({node_id{from}, how.passes_failure});
    core->add(session, {.id = node_id{node}, .work = std::move(work), .leased = leases[session] != 0}, edges);
    return pass(1us);
  }
  numbers launch(session_id session, number node) { return launch(session, node, {}); }
  numbers launch(session_id session, number node, const traits& how) {
    auto program = std::make_shared<built_program>(built_program{.serial = how.image});
    program->kernels.emplace_back().set_prints(how.prints);
    programs[node] = program;
    return add(session, node, launch_command{.program = program, .global = {node}}, how);
  }
  numbers transfer(session_id session, number node, const numbers& after = {}) {
    return add(session, node, transfer_command{.size = node, .pin = std::make_shared<pin_state>(pin_state{pinned})},
               {.after = after});
  }
  numbers marker(session_id session, number node, const traits& how) { return add(session, node, {}, how); }
  numbers end(number node, const command_end& how = {}) {
    driver.ends[node] = how;
    return pass(1us);
  }
  numbers lease(session_id session) {
    ++leases[session];
    core->request_lease(session, now += 1us);
    return pass();
  }
  numbers end_lease(session_id session) {
    --leases[session];
    core->end_lease(session);
    return pass();
  }

  [[nodiscard]] numbers on_lane(std::size_t index) const {
    return {driver.lanes[index].begin(), driver.lanes[index].end()};
  }
  v1::Outcome outcome(number node, session_id session = ann) { return heard[session].outcomes.at(node); }

  const numbers none{};
  bool pinned = true;
  engine::settings chosen{.lease_time = lease_time, .brief = 15us};
  fake_driver driver;
  std::map<session_id, recorder> heard;
  std::map<number, std::weak_ptr<const built_program>> programs;
  std::unique_ptr<activity_record> record = std::make_unique<activity_record>();
  std::unique_ptr<engine> core;
  engine::time_point now = engine::time_point{} + 1h;
};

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

/// For kernels that are not known to be short.
constexpr number depth = lane_depth / 2;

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
        if ((left -= part) <= 0) driver.ends[lane.front()] = {};
      }
    }
    const double first = got.front();
    for (double& each : got) each /= first;
    return got;
  }

 private:
  void top_up(const load& each) {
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

TEST_F(backlog, a_session_that_was_idle_has_no_credit) {
  start(1);
  run({{ann}});
  EXPECT_NEAR(run({{ann}, {bob}}, 400ms)[1], 1, 0.1);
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

TEST_F(dispatch, memory_is_pinned_and_unpinned_only_with_the_lanes_empty) {
  start(2);
  std::vector<std::weak_ptr<void>> made;
  pinner pins{[&](std::span<std::byte>) {
                EXPECT_FALSE(core->is_running());
                auto pin = std::make_shared<int>();
                made.push_back(pin);
                return pin;
              },
              [] {}, 4096};
  const auto memory =
      std::make_shared<const common::mapping>(common::create_segment(4096).and_then(common::mapping::open).value());
  auto segment = std::make_shared<client_segment>(memory, &pins);
  const auto past_the_cap = std::make_shared<client_segment>(memory, &pins);
  std::shared_ptr<const pin_state> state = segment->note_transfer(0, 1);
  EXPECT_FALSE(pins.next_review(*core)) << "one small transfer does not pay for it";
  for (int count = 0; count < 100; ++count) {
    segment->note_transfer(0, 1);
    past_the_cap->note_transfer(0, 1);
  }

  launch(bob, 1);
  pins.tend(*core, now, false);
  EXPECT_EQ(launch(ann, 2), numbers{2}) << "nobody is paused for a kernel that may be long";
  end(1);
  end(2);
  EXPECT_FALSE(state->is_pinned);
  pins.tend(*core, now, false);
  EXPECT_TRUE(state->is_pinned);
  ASSERT_EQ(made.size(), 1U);

  pass(1s);
  transfer(bob, 3);
  segment.reset();
  state.reset();
  pins.tend(*core, now, false);
  EXPECT_EQ(launch(ann, 4), none) << "a short transfer is worth waiting for";
  pins.tend(*core, now += 1s, false);
  EXPECT_EQ(pass(), numbers{4}) << "but not for long";
  EXPECT_FALSE(made[0].expired());
  end(3);
  end(4);
  pins.tend(*core, now, false);
  EXPECT_TRUE(made[0].expired());
}

TEST_F(dispatch, pages_that_a_client_has_discarded_are_unpinned_and_never_pinned_again) {
  start(1);
  using range = std::pair<std::ptrdiff_t, std::size_t>;
  const auto memory = std::make_shared<const common::mapping>(
      common::create_segment(3 * 4096UL).and_then(common::mapping::open).value());
  std::map<range, std::weak_ptr<void>> made;
  pinner pins{[&](std::span<std::byte> bytes) {
                auto pin = std::make_shared<int>();
                made[{bytes.data() - memory->bytes().data(), bytes.size()}] = pin;
                return pin;
              },
              [] {}, 1 << 20};
  const auto segment = std::make_shared<client_segment>(memory, &pins);
  const auto use_often = [&](std::size_t offset) {
    for (int count = 0; count < 100; ++count) segment->note_transfer(offset, 1);
    pins.tend(*core, now, false);
    return segment->note_transfer(offset, 1);
  };
  const auto whole = use_often(0);
  EXPECT_TRUE(whole->is_pinned);
  segment->note_discarded(4096, 4096);
  EXPECT_FALSE(whole->is_pinned);
  EXPECT_TRUE(use_often(8192)->is_pinned);
  EXPECT_EQ(use_often(4096), nullptr);
  EXPECT_EQ(made.size(), 2U);
  EXPECT_TRUE(made.at({0, 3 * 4096}).expired());
  EXPECT_FALSE(made.at({8192, 4096}).expired());
}

/// Node 1000 replays a graph whose steps are numbered from 1.
class replays : public dispatch {
 protected:
  numbers replay_of(const std::vector<std::vector<std::uint32_t>>& needs, number node = 1000) {
    auto graph = std::make_shared<recorded_graph>();
    for (const auto& earlier : needs)
      graph->steps.push_back({launch_command{.program = m_program, .global = {graph->steps.size() + 1}}, earlier});
    const node_id first{common::raw(first_internal) + node * 1000};
    core->add(ann, {.id = node_id{node}, .run = std::make_unique<replay>(graph, std::vector<replay::update>{}, first)},
              {});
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

TEST_F(replays, one_with_nothing_to_run_does_not_keep_the_thread) {
  start(2);
  auto graph = std::make_shared<recorded_graph>();
  graph->steps.resize(10'000);
  core->add(ann,
            {.id = node_id{1}, .run = std::make_unique<replay>(graph, std::vector<replay::update>{}, first_internal)},
            {});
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
}  // namespace clmux::server
