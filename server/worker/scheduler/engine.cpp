#include "server/worker/scheduler/engine.hpp"

#include <algorithm>
#include <utility>

namespace clmux::server {

using common::node_id;
using common::session_id;

namespace {

/// How many commands a lane may have with this one. Enqueued work cannot be recalled, so this bounds what a session can
/// have ahead of another's turn.
std::size_t depth_for(const command& work, forecast::duration expected) {
  if (expected <= batch_time) return lane_depth;
  return std::holds_alternative<transfer_command>(work) ? 2 : lane_depth / 2;
}

}  // namespace

engine::engine(std::vector<std::unique_ptr<lane>> lanes, const settings& chosen, activity_record& record)
    : m_settings{chosen}, m_admission{chosen.lease_time}, m_shares{chosen.slices_time}, m_lanes(lanes.size()) {
  for (std::size_t index = 0; index < lanes.size(); ++index) {
    m_lanes[index].native = std::move(lanes[index]);
    m_lanes[index].record = &record.lanes.at(index);
  }
}

void engine::open_session(const activity& client, session_listener& listener) {
  session_state& owner = m_sessions[client.session];
  owner.id = client.session;
  owner.pid = client.pid;
  owner.uid = client.uid;
  owner.listener = &listener;
  m_shares.open(owner.account);
}

void engine::set_weight(session_id session, std::uint64_t weight) {
  m_shares.set_weight(m_sessions.at(session).account, weight);
  m_needs_turns = true;
}

std::uint64_t engine::device_time_ns(session_id session) const { return m_sessions.at(session).account.charged_ns(); }

void engine::freeze(session_id session) {
  session_state& owner = m_sessions.at(session);
  owner.frozen = true;
  for (ready_queue& waiting : owner.ready) {
    owner.ready_count -= std::erase_if(
        waiting.entries, [&](const ready_queue::entry& entry) { return owner.jobs.at(entry.node).whole == node_id{}; });
  }
  if (owner.ready_count == 0 && std::exchange(owner.has_turn, false)) std::erase(m_turns, &owner);
  std::erase_if(m_unfolding,
                [&](const auto& entry) { return entry.first == &owner && !entry.second->run->has_begun(); });
  if (!m_admission.holds_lease(session)) m_admission.release_lease(session);
  m_needs_turns = true;
}

std::vector<node_id> engine::enqueued(session_id session) const {
  std::vector<node_id> nodes;
  for (const auto& [id, node] : m_sessions.at(session).jobs) {
    if (node.lane != nullptr || (node.run && node.run->has_begun())) nodes.push_back(id);
  }
  return nodes;
}

std::optional<node_id> engine::oldest_on(std::size_t lane, std::uint64_t number) const {
  const lane_state& state = m_lanes.at(lane);
  const auto kernel =
      std::ranges::find_if(state.running, [&](job_state* node) { return traits_of(*node).has_value(); });
  if (kernel == state.running.end() || state.record->ended != number) return std::nullopt;
  const job_state& oldest = **kernel;
  return oldest.whole != node_id{} ? oldest.whole : oldest.id;
}

void engine::close_session(session_id session) {
  session_state& owner = m_sessions.at(session);
  owner.listener = nullptr;
  owner.graph = {};
  owner.frozen = true;
  std::erase(m_dirty, &owner);
  std::erase(m_turns, &owner);
  std::erase_if(m_unfolding, [&](const auto& entry) { return entry.first == &owner; });
  m_needs_turns = true;
  m_shares.close(owner.account);
  std::erase_if(owner.jobs, [](const auto& entry) { return entry.second.lane == nullptr; });
  m_admission.release_lease(session);
  if (owner.jobs.empty()) m_sessions.erase(session);
}

void engine::add(session_id session, job added, std::span<const common::edge> edges) {
  session_state& owner = m_sessions.at(session);
  if (owner.jobs.empty()) m_shares.arrive(owner.account);
  insert(owner, std::move(added), edges);
}

engine::job_state& engine::insert(session_state& owner, job&& added, std::span<const common::edge> edges) {
  const node_id id = added.id;
  added.profiled |= owner.profiled && std::holds_alternative<launch_command>(added.work);
  owner.graph.add(id);
  if (added.doomed) owner.graph.doom(id, m_failure);
  for (const common::edge& edge : edges) {
    owner.graph.add_edge(id, {edge.from, common::gate::started, edge.passes_failure});
    if (edge.passes_failure && owner.unacknowledged_failures.contains(edge.from)) owner.graph.doom(id, m_failure);
  }
  mark_dirty(owner);
  return owner.jobs.try_emplace(id, std::move(added)).first->second;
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

bool engine::advance(time_point now) {
  m_now = now;
  m_progressed = false;
  m_shares.pass_time(now);
  m_needs_turns |= m_holding_back;
  if (m_busy_lanes != 0) {
    for (lane_state& candidate : m_lanes) collect(candidate);
  }
  if (const auto due = m_admission.next_review(); due && now >= *due) m_needs_turns = true;
  // Pieces with nothing to run end at once, so one replay could keep the thread for all of its length.
  int unfoldings_left = 64;
  while (!m_dirty.empty() || m_needs_turns || (unfoldings_left-- > 0 && unfold_some())) {
    while (!m_dirty.empty()) {
      session_state& owner = *m_dirty.back();
      m_dirty.pop_back();
      take_offers(owner);
    }
    if (std::exchange(m_needs_turns, false)) take_turns();
  }
  if (m_unfolding.size() > 1) std::rotate(m_unfolding.begin(), m_unfolding.begin() + 1, m_unfolding.end());
  if (m_progressed) {
    for (lane_state& candidate : m_lanes) {
      if (std::exchange(candidate.needs_flush, false)) candidate.native->flush();
    }
  }
  return m_progressed;
}

std::optional<engine::time_point> engine::next_review() const {
  if (!m_unfolding.empty()) return m_now;
  const std::optional<time_point> by_rules = m_admission.next_review();
  if (!m_holding_back) return by_rules;
  constexpr std::chrono::milliseconds share_interval{5};
  return std::min({by_rules.value_or(time_point::max()), m_shares.next_review().value_or(time_point::max()),
                   m_now + share_interval});
}

std::int32_t engine::check_context(std::optional<time_point> stalled_since) {
  for (lane_state& candidate : m_lanes) {
    if (candidate.running.empty() || (stalled_since && candidate.oldest_since > *stalled_since)) continue;
    if (const std::int32_t status = candidate.native->check_context(); status != 0) return status;
  }
  return stalled_since ? 0 : m_lanes.front().native->check_context();
}

void engine::set_paused(bool paused) {
  m_paused = paused;
  m_needs_turns = true;
}

bool engine::would_drain_within(common::clock::duration time) const {
  return std::ranges::all_of(m_lanes, [&](const lane_state& candidate) {
    forecast::duration expected{};
    for (const job_state* node : candidate.running) expected += node->expected;
    return candidate.running.empty() || std::max(expected, m_now - candidate.oldest_since) <= time;
  });
}

std::size_t engine::running_commands() const {
  std::size_t count = 0;
  for (const lane_state& candidate : m_lanes) count += candidate.running.size();
  return count;
}

std::size_t engine::pending_nodes() const {
  std::size_t count = 0;
  for (const auto& [id, owner] : m_sessions) count += owner.jobs.size();
  return count;
}

std::optional<kernel_traits> engine::traits_of(const job& node) const {
  const auto* launch = std::get_if<launch_command>(&node.work);
  if (launch == nullptr) return std::nullopt;
  return kernel_traits{m_settings.is_board ? launch->program->serial : 0, launch->signature().prints(), node.leased};
}

forecast::duration engine::filling_time(const session_state& owner, const job& node) const {
  const auto& launch = std::get<launch_command>(node.work);
  const bool fills = !node.leased && items_of(launch) >= m_settings.filling_items;
  return fills ? std::max(owner.lengths.alone(launch), forecast::duration{1}) : forecast::duration{};
}

void engine::mark_dirty(session_state& owner) {
  if (!std::exchange(owner.is_dirty, true)) m_dirty.push_back(&owner);
}

void engine::collect(lane_state& from) {
  bool ended_any = false;
  while (!from.running.empty()) {
    const std::optional<command_end> end = from.native->poll();
    if (!end) break;
    ended_any = true;
    session_state& owner = *from.owner;
    job_state& node = *from.running.front();
    from.running.pop_front();
    if (node.follows) node.ready_ns = std::max(node.ready_ns, from.last_end_ns);
    from.last_end_ns = end->end_ns;
    from.record->ended.store(from.record->ended.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    if (const auto traits = traits_of(node)) {
      m_admission.ended(owner.id, *traits, m_now);
      m_shares.end_kernel(owner.account, filling_time(owner, node));
      owner.lengths.learn(std::get<launch_command>(node.work), forecast::duration{end->end_ns - end->start_ns});
    }
    if (from.running.empty()) {
      --m_busy_lanes;
      m_shares.leave_lane(owner.account);
    }
    if (!end->output.empty() && owner.listener != nullptr) owner.listener->on_output(end->output);
    finish(owner, node, *end);
  }
  if (!ended_any) return;
  from.oldest_since = m_now;
  m_needs_turns = true;
  session_state& owner = *from.owner;
  const std::optional<node_id> parked = std::exchange(from.parked, std::nullopt);
  if (owner.listener == nullptr) {
    if (owner.jobs.empty()) m_sessions.erase(session_id{owner.id});
  } else if (const auto found = parked ? owner.jobs.find(*parked) : owner.jobs.end(); found != owner.jobs.end()) {
    consider(owner, found->second);
  }
}

void engine::take_offers(session_state& owner) {
  while (const std::optional<node_id> id = owner.graph.next_offer()) consider(owner, owner.jobs.at(*id));
  owner.is_dirty = false;
}

void engine::consider(session_state& owner, job_state& node) {
  if (node.lane != nullptr || node.is_ready || (owner.frozen && node.whole == node_id{})) return;
  const bool runs = !owner.graph.doomed_by(node.id) && !std::holds_alternative<std::monostate>(node.work);
  if (owner.graph.is_free(node.id)) {
    if (runs) {
      make_ready(owner, node);
    } else if (node.run && !owner.graph.doomed_by(node.id)) {
      offer_to_unfold(owner, node);
    } else {
      const std::uint64_t now_ns = common::now_ns();
      finish(owner, node, {0, now_ns, now_ns, false});
    }
    return;
  }
  const forecast::duration expected = owner.lengths.expected(node.work);
  lane_state* target = runs ? lane_to_join(owner, node, expected) : nullptr;
  const bool is_kernel = std::holds_alternative<launch_command>(node.work);
  if (target != nullptr && target->running.size() < depth_for(node.work, expected) &&
      !(is_kernel && m_shares.holds_back(owner.account, filling_time(owner, node)))) {
    enqueue(owner, node, *target, expected);
    return;
  }
  if (target != nullptr) target->parked = node.id;
  owner.graph.defer(node.id);
}

engine::lane_state* engine::lane_to_join(const session_state& owner, const job_state& node,
                                         forecast::duration expected) {
  if (m_settings.is_board || m_lanes_wanted || m_paused) return nullptr;
  // While one that is not pinned waits for a kernel, NVIDIA's driver holds back those of every other queue.
  const auto* transfer = std::get_if<transfer_command>(&node.work);
  if (transfer != nullptr && !transfer->is_pinned()) return nullptr;

  lane_state* shared = nullptr;
  bool one_lane = true;
  std::uint64_t latest = 0;
  owner.graph.for_each_unfinished(node.id, [&](const common::edge& edge) {
    const job_state& predecessor = owner.jobs.at(edge.from);
    one_lane = one_lane && (shared == nullptr || shared == predecessor.lane);
    shared = predecessor.lane;
    latest = std::max(latest, predecessor.number);
  });
  if (!one_lane) return nullptr;
  const job_state& tail = *shared->running.back();
  const bool may_follow_strangers = node.whole != node_id{} && !node.leased && expected <= m_settings.brief;
  if (tail.number != latest && !(may_follow_strangers && shared->brief_from <= latest + 1)) return nullptr;
  if (traits_of(tail).value_or(kernel_traits{}).prints) return nullptr;
  if (node.profiled && !shared->native->profiles()) return nullptr;
  if (const auto traits = traits_of(node)) {
    const bool kept_for_transfers = shared == &m_lanes.front() && m_lanes.size() > 1;
    if (kept_for_transfers || owner.has_outlived_lease(*traits) || !m_admission.allows_pipelining(owner.id, *traits))
      return nullptr;
  }
  return shared;
}

void engine::enqueue(session_state& owner, job_state& node, lane_state& target, forecast::duration expected) {
  // Recorded first, since the driver may crash or stall in the call.
  const auto* launch = std::get_if<launch_command>(&node.work);
  const std::uint64_t number = target.record->started.load(std::memory_order_relaxed);
  target.record->commands[number % lane_depth].store(
      owner.id, owner.pid, owner.uid, launch != nullptr ? launch->signature().name() : std::string_view{},
      expected <= batch_time);
  target.record->started.store(number + 1, std::memory_order_release);

  lane_order order{.work = &node.work,
                   .expected = expected,
                   .profiled = node.profiled,
                   .unbatched = node.profiled || (owner.timed && launch != nullptr),
                   .alone = m_busy_lanes == 0};
  owner.graph.for_each_unfinished(node.id, [&](const common::edge& edge) {
    if (edge.passes_failure) order.needs |= std::uint64_t{1} << (number - 1 - owner.jobs.at(edge.from).number);
  });
  target.native->enqueue(order);

  node.follows = !target.running.empty();
  if (node.follows) {
    node.ready_ns = common::to_nanoseconds(m_now);
  } else {
    ++m_busy_lanes;
    target.oldest_since = m_now;
    m_shares.take_lane(owner.account);
  }
  target.owner = &owner;
  target.running.push_back(&node);
  if (expected > m_settings.brief) target.brief_from = number + 1;
  target.needs_flush = true;
  node.lane = &target;
  node.lane_index = static_cast<std::uint32_t>(&target - m_lanes.data());
  node.number = number;
  node.expected = expected;
  if (const auto traits = traits_of(node)) {
    m_admission.started(owner.id, *traits);
    fair_shares::start_kernel(owner.account, filling_time(owner, node));
    // The turn to print may have changed hands.
    m_needs_turns |= traits->prints;
  }
  owner.graph.start(node.id);
  m_progressed = true;
  mark_dirty(owner);
}

/// The node ends when it is next offered, which is after its predecessors have.
void engine::refuse(session_state& owner, job_state& node, v1::Outcome outcome) {
  node.outcome = outcome;
  owner.graph.doom(node.id, m_failure);
  owner.graph.defer(node.id);
  // A kernel that has left its ready_queue may have been what a lease or an image was waiting for.
  m_needs_turns = true;
  mark_dirty(owner);
}

void engine::finish(session_state& owner, job_state& node, const command_end& end) {
  m_progressed = true;
  const node_id id = node.id;
  if (owner.listener == nullptr) {
    owner.jobs.erase(id);
    return;
  }

  v1::Outcome outcome = end.status != 0 ? v1::OUTCOME_DRIVER_ERROR : node.outcome;
  if (outcome == v1::OUTCOME_SUCCEEDED && owner.graph.doomed_by(id)) outcome = v1::OUTCOME_DEPENDENCY_FAILED;
  const bool failed = outcome != v1::OUTCOME_SUCCEEDED;
  if (failed && !is_internal(id)) owner.unacknowledged_failures.insert(id);
  owner.graph.end(id, failed ? m_failure : common::failure{});
  owner.listener->on_end(node, {common::raw(id), end.start_ns, end.end_ns, end.status,
                                static_cast<std::uint16_t>(outcome), end.estimated});
  mark_dirty(owner);
  const node_id whole = node.whole;
  owner.jobs.erase(id);
  if (whole != node_id{}) piece_ended(owner, whole, outcome, end);
}

}  // namespace clmux::server
