#include "server/worker/scheduler/engine.hpp"

#include <algorithm>
#include <utility>

#include "common/protocol/grant_uids.hpp"
#include "server/worker/scheduler/pending_report.hpp"

namespace clmux::server {

using common::node_id;
using common::session_id;

engine::engine(std::vector<std::unique_ptr<lane>> lanes, const settings& chosen, activity_record& record,
               std::function<void()> on_busy)
    : m_settings{chosen},
      m_admission{chosen.lease_time},
      m_shares{chosen.slices_time},
      m_lanes{std::move(lanes), record, chosen.brief, chosen.forks, std::move(on_busy)} {}

void engine::open_session(const activity& client, session_listener& listener) {
  session_state& owner = m_sessions[client.session];
  owner.id = client.session;
  owner.pid = client.pid;
  owner.uid = client.uid;
  owner.lengths = forecast{m_settings.filling_items};
  owner.listener = &listener;
  // A container must gain nothing by starting more processes.
  m_shares.open(owner.account, common::is_grant_uid(client.uid) ? std::optional{client.uid} : std::nullopt);
}

void engine::set_weight(session_id session, std::uint64_t weight) {
  m_shares.set_weight(m_sessions.at(session).account, weight);
  m_needs_turns = true;
}

void engine::set_priority(session_id session, wire::priority level) {
  fair_shares::set_priority(m_sessions.at(session).account, level);
  m_needs_turns = true;
}

void engine::trace(session_id session, bool traced, bool profiled) {
  session_state& owner = m_sessions.at(session);
  owner.traced = traced;
  owner.profiled = profiled;
}

v1::PendingGraph engine::describe_pending(session_id session, time_point now) const {
  return describe_jobs(m_sessions.at(session), m_admission, m_turns, now);
}

std::uint64_t engine::device_time_ns(session_id session) const { return m_sessions.at(session).account.charged_ns(); }

void engine::freeze(session_id session) {
  session_state& owner = m_sessions.at(session);
  owner.frozen = true;
  m_turns.remove_frozen(owner);
  m_replays.remove(owner, true);
  if (!m_admission.holds_lease(session)) m_admission.release_lease(session);
  m_needs_turns = true;
}

void engine::thaw(session_id session) {
  session_state& owner = m_sessions.at(session);
  std::vector<job_state*> held;
  for (auto& [id, node] : owner.jobs) {
    if (owner.is_held_by_freeze(node) && !node.has_started() && !(node.run && node.run->has_begun()))
      held.push_back(&node);
  }
  std::ranges::sort(held, {}, &job_state::id);
  for (job_state* node : held) {
    node->is_ready = false;
    owner.order.add(*node);
  }
  owner.frozen = false;
  if (owner.leases != 0 && !m_admission.holds_lease(session)) m_admission.request_lease(session, m_now);
  m_needs_turns = true;
  mark_dirty(owner);
}

void engine::refuse_obstructed(session_id session, v1::Outcome outcome) {
  session_state& owner = m_sessions.at(session);
  for (auto& [id, node] : owner.jobs) {
    if (node.is_obstructed && !node.doomed_by() && node.find_launch(has_obstacle) != nullptr)
      refuse(owner, node, outcome);
  }
}

void engine::set_suspects(std::vector<program_hash> programs) {
  m_suspects = std::move(programs);
  std::ranges::sort(m_suspects);
  for (auto& [id, owner] : m_sessions) {
    if (owner.listener != nullptr) review_obstacles(owner);
  }
}

const launch_command* engine::obstacle_in(const session_state& owner, const job_state& node) const {
  // A replay that has begun runs to its end, and one that the driver takes whole has no obstacle.
  const bool is_whole = std::holds_alternative<replay_command>(node.work);
  if (const launch_command* launch = is_whole ? nullptr : node.find_launch(has_obstacle)) return launch;
  if (m_suspects.empty() || owner.runs_suspects || is_internal(node.id)) return nullptr;
  return node.find_launch(
      [this](const launch_command& launch) { return std::ranges::binary_search(m_suspects, launch.program->hash); });
}

void engine::review_obstacles(session_state& owner) {
  for (auto& [id, node] : owner.jobs) {
    if (!node.is_obstructed) continue;
    node.is_obstructed = obstacle_in(owner, node) != nullptr;
    owner.order.add(node);
  }
  mark_dirty(owner);
}

std::vector<node_id> engine::enqueued(session_id session) const {
  std::vector<node_id> nodes;
  for (const auto& [id, node] : m_sessions.at(session).jobs) {
    if (node.has_started() || (node.run && node.run->has_begun())) nodes.push_back(id);
  }
  return nodes;
}

void engine::close_session(session_id session) {
  session_state& owner = m_sessions.at(session);
  owner.listener = nullptr;
  owner.frozen = true;
  std::erase(m_dirty, &owner);
  m_turns.remove(owner);
  m_replays.remove(owner, false);
  m_needs_turns = true;
  m_shares.close(owner.account);
  m_hold_ups.forget(session);
  std::erase_if(owner.jobs, [](const auto& entry) { return entry.second.lane == nullptr; });
  for (auto& [id, running] : owner.jobs) running.whole = nullptr;
  m_admission.release_lease(session);
  if (owner.jobs.empty()) m_sessions.erase(session);
}

void engine::add(session_id session, job&& added, std::span<const job_edge> edges) {
  session_state& owner = m_sessions.at(session);
  if (owner.jobs.empty()) m_shares.arrive(owner.account);
  insert(owner, std::move(added), edges);
}

job_state& engine::insert(session_state& owner, job&& added, std::span<const job_edge> edges) {
  const node_id id = added.id;
  job_state& node = owner.jobs.try_emplace(id, std::move(added)).first->second;
  if (const auto* launch = std::get_if<launch_command>(&node.work)) {
    node.kernel = {m_settings.is_board ? launch->program->serial : 0, launch->signature().prints(), node.leased};
    node.profiled |= owner.profiled;
  } else if (std::holds_alternative<replay_command>(node.work)) {
    node.kernel.emplace();
  }
  node.is_obstructed = obstacle_in(owner, node) != nullptr;
  owner.order.add(node);
  if (node.doomed) node.doom(m_failure);
  for (const job_edge& edge : edges) {
    if (const auto from = owner.jobs.find(edge.from); from != owner.jobs.end()) {
      owner.order.add_edge(node, {&from->second, common::gate::started, edge.passes_failure});
    } else if (edge.passes_failure && owner.unacknowledged_failures.contains(edge.from)) {
      node.doom(m_failure);
    }
  }
  mark_dirty(owner);
  return node;
}

bool engine::can_run_whole(session_id session, const recorded_graph& graph) const {
  const session_state& owner = m_sessions.at(session);
  return graph.native && !owner.traced && !owner.timed && owner.lengths.is_brief(graph);
}

bool engine::is_pending(session_id session, node_id node) const { return m_sessions.at(session).jobs.contains(node); }

void engine::forget_failure(session_id session, node_id node) {
  m_sessions.at(session).unacknowledged_failures.erase(node);
}

std::size_t engine::remembered_failures(session_id session) const {
  return m_sessions.at(session).unacknowledged_failures.size();
}

void engine::request_lease(session_id session, time_point now) {
  session_state& owner = m_sessions.at(session);
  ++owner.leases;
  if (owner.frozen) return;
  m_needs_turns = true;
  if (m_admission.holds_lease(session)) {
    owner.listener->on_lease_granted();
  } else {
    m_admission.request_lease(session, now);
  }
}

void engine::end_lease(session_id session) {
  session_state& owner = m_sessions.at(session);
  if (owner.leases == 0 || --owner.leases != 0) return;
  owner.lease_expired = false;
  m_admission.release_lease(session);
  m_needs_turns = true;
}

void engine::set_lease_time(common::clock::duration time) {
  m_admission.set_lease_time(time);
  m_needs_turns = true;
}

bool engine::collect(time_point now) {
  m_now = now;
  m_progressed = false;
  m_shares.pass_time(now);
  // A lane whose oldest job awaits another's is looked at again once that has moved.
  for (bool again = m_lanes.busy() != 0; again;) {
    const std::uint64_t ends_before = m_ends;
    bool is_blocked = false;
    for (lane_state& each : m_lanes.all()) is_blocked |= !each.running.empty() && !collect_from(each);
    again = is_blocked && m_ends != ends_before;
  }
  return m_progressed;
}

bool engine::schedule() {
  m_progressed = false;
  m_needs_turns |= m_turns.is_holding_back();
  if (const auto due = m_admission.next_review(); due && m_now >= *due) m_needs_turns = true;
  // Pieces with nothing to run end at once, so one replay could keep the thread for all of its length.
  int unfoldings_left = 64;
  while (!m_dirty.empty() || m_needs_turns || (unfoldings_left-- > 0 && unfold_some())) {
    while (!m_dirty.empty()) {
      session_state& owner = *m_dirty.back();
      m_dirty.pop_back();
      take_offers(owner);
      owner.is_dirty = false;
    }
    if (std::exchange(m_needs_turns, false)) take_turns();
  }
  m_replays.rotate();
  m_lanes.flush(m_now, m_paused || !m_turns.is_empty());
  return m_progressed;
}

std::optional<engine::time_point> engine::next_review() const {
  if (!m_replays.is_empty() || m_lanes.needs_flush()) return m_now;
  const std::optional<time_point> by_rules = m_admission.next_review();
  if (!m_turns.is_holding_back()) return by_rules;
  constexpr std::chrono::milliseconds share_interval{5};
  return std::min({by_rules.value_or(time_point::max()), m_shares.next_review().value_or(time_point::max()),
                   m_now + share_interval});
}

void engine::set_paused(bool paused) {
  m_paused = paused;
  m_needs_turns = true;
}

std::size_t engine::pending_nodes() const {
  std::size_t count = 0;
  for (const auto& [id, owner] : m_sessions) count += owner.jobs.size();
  return count;
}

void engine::mark_dirty(session_state& owner) {
  if (!std::exchange(owner.is_dirty, true)) m_dirty.push_back(&owner);
}

bool engine::collect_from(lane_state& from) {
  session_state& owner = *from.owner;
  const std::uint64_t ends_before = m_ends;
  bool is_blocked = false;
  while (!from.running.empty()) {
    job_state& node = *from.running.front();
    // A job ends after its predecessors, and markers among those end when they are offered.
    if (owner.listener != nullptr && !node.is_free()) take_offers(owner);
    if ((is_blocked = owner.listener != nullptr && !node.is_free())) break;
    const std::optional<command_end> end = m_lanes.take_oldest(from, m_now);
    if (!end) break;
    if (node.kernel) note_kernel_end(owner, node, *end);
    if (from.running.empty()) m_shares.leave_lane(owner.account);
    if (!end->output.empty() && owner.listener != nullptr) owner.listener->on_output(end->output);
    finish(owner, node, *end);
  }
  if (m_ends == ends_before) return !is_blocked;
  m_needs_turns = true;
  for (const node_id parked : from.parked) {
    const auto found = owner.listener != nullptr ? owner.jobs.find(parked) : owner.jobs.end();
    if (found != owner.jobs.end() && !found->second.has_started()) owner.order.add(found->second);
  }
  from.parked.clear();
  if (owner.listener == nullptr && owner.jobs.empty()) m_sessions.erase(session_id{owner.id});
  return !is_blocked;
}

void engine::note_kernel_end(session_state& owner, const job_state& node, const command_end& end) {
  m_admission.ended(owner.id, node.kernel.value(), m_now);
  m_shares.end_kernel(owner.account, node.length.filling);
  if (node.is_long) m_shares.end_long_kernel(owner.account);
  owner.lengths.learn(node.work, forecast::duration{end.end_ns - end.start_ns});
  // Weights act only within one worker. So while sessions' weights differ, none is moved out for its long kernels.
  if (m_settings.long_kernel.count() == 0 || owner.listener == nullptr || !m_shares.has_equal_weights()) return;
  if (m_hold_ups.note(
          {owner.id, node.length.least, node.length.filling.count() != 0, node.ready_ns, end.start_ns, end.end_ns}))
    owner.listener->on_holding_up();
}

void engine::take_offers(session_state& owner) {
  while (job_state* node = owner.order.next_offer()) consider(owner, *node);
}

void engine::consider(session_state& owner, job_state& node) {
  if (node.is_ready || (owner.is_held_by_freeze(node) && !node.has_started())) return;
  if (node.is_obstructed && !node.doomed_by())
    return node.is_free() ? owner.listener->on_obstacle(*obstacle_in(owner, node)) : owner.order.defer(node);
  const bool has_command = !std::holds_alternative<std::monostate>(node.work);
  if (node.is_free()) {
    if (has_command && !node.doomed_by()) {
      m_turns.add(owner, node, m_now);
      m_needs_turns = true;
    } else if (node.run && !node.doomed_by()) {
      m_replays.offer(owner, node);
    } else {
      // A marker's successors may have been running since its predecessors ended.
      const std::uint64_t time = node.has_started() ? node.ready_ns : common::now_ns();
      finish(owner, node, {0, time, time, false});
    }
    return;
  }
  if (!has_command && !node.run && !m_settings.is_board) {
    report_start(owner, node);
    start(owner, node);
  }
  if (!has_command || node.doomed_by() || !enqueue_behind(owner, node)) owner.order.defer(node);
}

bool engine::enqueue_behind(session_state& owner, job_state& node) {
  if (m_settings.is_board || m_turns.wants_lanes() || m_paused) return false;
  if (node.kernel && (owner.has_outlived_lease(*node.kernel) || !m_admission.allows_pipelining(owner.id, *node.kernel)))
    return false;
  node.length = owner.lengths.of(node.work, node.leased);
  const std::optional<lane_place> place = m_lanes.find_behind(owner, node, node.length.expected);
  if (!place) return false;
  if (node.kernel && (owner.account.has_enough_enqueued() || m_shares.holds_back(owner.account, node.length.filling))) {
    place->lane->park(node.id);
    return false;
  }
  enqueue(owner, node, *place);
  return true;
}

void engine::take_turns() {
  m_turns.list_kernels(m_waiting_kernels);
  const std::optional<session_id> granted = m_admission.review(m_now, m_waiting_kernels);
  if (const auto expired = m_admission.just_expired()) m_sessions.at(*expired).lease_expired = true;
  if (granted) {
    session_state& holder = m_sessions.at(*granted);
    holder.lease_expired = false;
    holder.listener->on_lease_granted();
  }

  m_turns.begin_round();
  if (m_paused) return;
  while (const std::optional<turns::turn> next = m_turns.next()) {
    const auto [owner, node, lane] = *next;
    if (lane == nullptr) {
      refuse(*owner, *node, owner->lease_expired ? v1::OUTCOME_LEASE_EXPIRED : v1::OUTCOME_NO_LANE);
      continue;
    }
    node->length = owner->lengths.of(node->work, node->leased);
    enqueue(*owner, *node, {lane});
  }
}

/// Only a few at a time, so that the driver is busy with the first while the rest are made.
bool engine::unfold_some() {
  if (m_replays.is_empty()) return false;
  const auto [owner, whole] = m_replays.front();
  constexpr int at_a_time = 4;
  for (int count = 0; count < at_a_time; ++count) {
    std::optional<job> piece = m_replays.unfold(m_piece_edges);
    if (!piece) break;
    piece->priority = whole->priority;
    insert(*owner, std::move(*piece), m_piece_edges).whole = whole;
  }
  return true;
}

void engine::enqueue(session_state& owner, job_state& node, const lane_place& place) {
  report_start(owner, node);
  if (node.kernel && m_settings.has_ranks) choose_rank(owner, node);
  m_lanes.enqueue(owner, node, place, m_now);
  if (!node.follows) m_shares.take_lane(owner.account);
  if (node.kernel) {
    m_admission.started(owner.id, *node.kernel);
    fair_shares::start_kernel(owner.account, node.length.filling);
    // The turn to print may have changed hands.
    m_needs_turns |= node.kernel->prints;
  }
  start(owner, node);
  m_progressed = true;
  mark_dirty(owner);
}

void engine::choose_rank(session_state& owner, job_state& node) {
  constexpr std::chrono::milliseconds least_long{1};
  // A kernel's first launch is not ranked as long. Behind another session's long kernel, its time would measure only
  // that kernel.
  if (node.length.is_new) return owner.lengths.note_first(std::get<launch_command>(node.work));
  node.is_long = node.length.filling >= least_long;
  node.is_long ? m_shares.start_long_kernel(owner.account)
               : m_shares.start_brief_kernel(owner.account, node.length.load);
}

void engine::report_start(const session_state& owner, const job_state& node) {
  owner.listener->on_start(node.whole != nullptr ? *node.whole : node);
}

void engine::start(session_state& owner, job_state& node) {
  owner.order.start(node);
  ++owner.started_count;
}

/// The job ends when it is next offered.
void engine::refuse(session_state& owner, job_state& node, v1::Outcome outcome) {
  node.outcome = outcome;
  node.doom(m_failure);
  owner.order.defer(node);
  // A kernel that is no longer ready may have been what a lease or an image was waiting for.
  m_needs_turns = true;
  mark_dirty(owner);
}

void engine::finish(session_state& owner, job_state& node, const command_end& end) {
  m_progressed = true;
  ++m_ends;
  const node_id id = node.id;
  if (owner.listener == nullptr) return static_cast<void>(owner.jobs.erase(id));

  v1::Outcome outcome = end.status != 0 ? v1::OUTCOME_DRIVER_ERROR : node.outcome;
  if (end.was_refused && node.whole == nullptr) outcome = v1::OUTCOME_REFUSED;
  if (outcome == v1::OUTCOME_SUCCEEDED && node.doomed_by()) outcome = v1::OUTCOME_DEPENDENCY_FAILED;
  const bool failed = outcome != v1::OUTCOME_SUCCEEDED;
  if (failed && !is_internal(id)) owner.unacknowledged_failures.insert(id);
  node.for_each_successor([&](job_state& later) {
    if (later.has_started() && later.lane == nullptr) later.ready_ns = std::max(later.ready_ns, end.end_ns);
  });
  if (node.has_started()) --owner.started_count;
  owner.order.end(node, failed ? m_failure : common::failure{});
  owner.listener->on_end(node, {common::raw(id), end.start_ns, end.end_ns, end.status,
                                static_cast<std::uint16_t>(outcome), end.estimated});
  mark_dirty(owner);
  job_state* whole = node.whole;
  owner.jobs.erase(id);
  if (owner.jobs.empty()) fair_shares::rest(owner.account);
  if (whole == nullptr) return;

  whole->run->piece_ended(outcome, end);
  if (!whole->run->has_ended()) return m_replays.offer(owner, *whole);
  m_replays.remove(*whole);
  whole->outcome = whole->run->outcome();
  if (const command_end& all = whole->run->end(); all.end_ns > all.start_ns)
    owner.lengths.learn(whole->run->graph(), forecast::duration{all.end_ns - all.start_ns});
  finish(owner, *whole, command_end{whole->run->end()});
}

}  // namespace clmux::server
