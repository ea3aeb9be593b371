// How sessions take turns at idle lanes.

#include <algorithm>
#include <utility>

#include "server/worker/scheduler/engine.hpp"

namespace clmux::server {

using common::session_id;

void engine::make_ready(session_state& owner, job_state& node) {
  const std::optional<kernel_traits> kind = traits_of(node);
  auto found = std::ranges::find(owner.ready, kind, &ready_queue::kernel);
  if (found == owner.ready.end()) {
    std::erase_if(owner.ready, [](const ready_queue& unused) {
      return unused.entries.empty() && unused.kernel && unused.kernel->image != 0;
    });
    found = owner.ready.insert(owner.ready.end(), ready_queue{kind, {}});
  }
  found->entries.push_back({node.id, m_now});
  node.is_ready = true;
  node.ready_ns = common::to_nanoseconds(m_now);
  ++owner.ready_count;
  if (!std::exchange(owner.has_turn, true)) m_turns.push_back(&owner);
  m_needs_turns = true;
}

void engine::review() {
  m_waiting_kernels.clear();
  const bool all = m_admission.has_leases();
  for (const session_state* owner : m_turns) {
    for (const ready_queue& waiting : owner->ready) {
      if (waiting.entries.empty() || !waiting.kernel || (!all && *waiting.kernel == kernel_traits{})) continue;
      if (!owner->has_outlived_lease(*waiting.kernel))
        m_waiting_kernels.push_back({owner->id, *waiting.kernel, waiting.entries.front().since});
    }
  }
  const std::optional<session_id> granted = m_admission.review(m_now, m_waiting_kernels);
  if (const std::optional<session_id> expired = m_admission.just_expired())
    m_sessions.at(*expired).lease_expired = true;
  if (granted) {
    session_state& holder = m_sessions.at(*granted);
    holder.lease_expired = false;
    holder.listener->on_lease_granted();
  }
}

void engine::take_turns() {
  review();
  m_holding_back = false;
  // Only under a lease can anything be decided without an idle lane.
  const auto is_open = [this] { return !m_paused && (m_busy_lanes != m_lanes.size() || m_admission.has_leases()); };
  if (is_open() && !std::ranges::is_sorted(m_turns, {}, standing_of))
    std::ranges::stable_sort(m_turns, {}, standing_of);
  for (std::size_t next = 0; next < m_turns.size() && is_open();) {
    session_state& owner = *m_turns[next];
    if (!take_turn(owner)) {
      ++next;
      continue;
    }
    m_turns.erase(m_turns.begin() + static_cast<std::ptrdiff_t>(next));
    owner.has_turn = owner.ready_count != 0;
    if (owner.has_turn) m_turns.insert(std::ranges::upper_bound(m_turns, standing_of(&owner), {}, standing_of), &owner);
    next = 0;
  }
  m_lanes_wanted = !m_turns.empty() && idle_lane(true, false) == nullptr;
}

bool engine::take_turn(session_state& owner) {
  ready_queue* chosen = nullptr;
  lane_state* target = nullptr;
  for (ready_queue& candidate : owner.ready) {
    if (candidate.entries.empty()) continue;
    const ready_queue::entry& head = candidate.entries.front();
    if (chosen != nullptr && chosen->entries.front().since <= head.since) continue;
    const bool is_kernel = candidate.kernel.has_value();
    const bool expired = is_kernel && owner.has_outlived_lease(*candidate.kernel);
    if (is_kernel && !expired && !m_admission.allows({owner.id, *candidate.kernel, head.since})) continue;
    const job_state& node = owner.jobs.at(head.node);
    lane_state* idle = expired ? nullptr : idle_lane(is_kernel, node.profiled, owner.last_lane);
    const bool must_fail = expired || (is_kernel && candidate.kernel->leased && leased_kernels_hold_every_lane());
    if (idle == nullptr && !must_fail) continue;
    if (is_kernel && !must_fail && !m_admission.holds_lease(owner.id) &&
        m_shares.holds_back(owner.account, filling_time(owner, node))) {
      m_holding_back = true;
      continue;
    }
    chosen = &candidate;
    target = idle;
  }
  if (chosen == nullptr) return false;

  job_state& node = owner.jobs.at(chosen->entries.front().node);
  chosen->entries.pop_front();
  node.is_ready = false;
  --owner.ready_count;
  if (target != nullptr) {
    if (target != &m_lanes.front()) owner.last_lane = target;
    enqueue(owner, node, *target, owner.lengths.expected(node.work));
  } else {
    refuse(owner, node, owner.lease_expired ? v1::OUTCOME_LEASE_EXPIRED : v1::OUTCOME_NO_LANE);
  }
  return true;
}

/// Of the right kind if there is one, and the lane kept for transfers last, since no kernel could follow there.
engine::lane_state* engine::idle_lane(bool for_kernel, bool profiled, lane_state* preferred) {
  const bool wants_profiling = profiled || m_lanes.front().native->profiles();
  if (preferred != nullptr && preferred->running.empty() && preferred->native->profiles() == wants_profiling)
    return preferred;

  lane_state* other_kind = nullptr;
  for (lane_state& candidate : std::span{m_lanes}.subspan(1)) {
    if (!candidate.running.empty()) continue;
    if (!profiled || candidate.native->profiles()) return &candidate;
    if (other_kind == nullptr) other_kind = &candidate;
  }
  const bool may_use_first = (!for_kernel || m_lanes.size() == 1) && m_lanes.front().running.empty();
  return other_kind == nullptr && may_use_first ? &m_lanes.front() : other_kind;
}

bool engine::leased_kernels_hold_every_lane() const {
  return std::ranges::all_of(std::span{m_lanes}.subspan(m_lanes.size() > 1 ? 1 : 0), [&](const lane_state& candidate) {
    return std::ranges::any_of(
        candidate.running, [&](const job_state* node) { return traits_of(*node).value_or(kernel_traits{}).leased; });
  });
}

}  // namespace clmux::server
