#pragma once

// An engine on fake lanes, whose commands end when a test says so.

#include "server/worker/scheduler/engine.hpp"

#include <map>
#include <set>

#include <gtest/gtest.h>

namespace clmux::server::test {

using namespace std::chrono_literals;
using common::node_id;
using common::session_id;

/// A node's number is unique across sessions here, and its command carries it.
using number = std::size_t;
using numbers = std::vector<number>;

inline constexpr session_id ann{1};
inline constexpr session_id bob{2};
inline constexpr session_id cat{3};
inline constexpr auto lease_time = 10s;
inline constexpr std::int32_t out_of_resources = -5;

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

inline number number_of(const command& work) {
  if (const auto* launch = std::get_if<launch_command>(&work)) return launch->global[0];
  if (const auto* replay = std::get_if<replay_command>(&work)) return replay->graph->launches;
  return std::get<transfer_command>(work).size;
}

class fake_lane : public lane {
 public:
  fake_lane(fake_driver& driver, std::size_t index) : m_driver{&driver}, m_held{&driver.lanes[index]} {}

  [[nodiscard]] bool profiles() const override { return true; }
  [[nodiscard]] bool can_await(std::span<const awaited_command> /*commands*/) const override {
    return m_driver->can_await;
  }
  void enqueue(const lane_order& order) override {
    const number node = number_of(*order.work);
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
    core = std::make_unique<engine>(std::move(lanes), chosen, *record, [this] { on_busy(); });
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
  std::function<void()> on_busy = [] {};
  std::map<session_id, recorder> heard;
  std::map<number, std::weak_ptr<const built_program>> programs;
  std::unique_ptr<activity_record> record = std::make_unique<activity_record>();
  std::unique_ptr<engine> core;
  engine::time_point now = engine::time_point{} + 1h;
};

/// For kernels that are not known to be short.
inline constexpr number depth = lane_depth / 2;

}  // namespace clmux::server::test
