#include "server/worker/scheduler/turns.hpp"

#include <algorithm>
#include <utility>

namespace clmux::server {
namespace {

std::pair<int, double> standing_of(const session_state* owner) {
  return {-common::raw(owner->account.priority()), owner->account.standing()};
}

}  // namespace

void turns::add(session_state& owner, job_state& node, time_point now) {
  auto found = std::ranges::find(owner.ready, node.kernel, &ready_queue::kernel);
  if (found == owner.ready.end()) {
    std::erase_if(owner.ready, [](const ready_queue& unused) {
      return unused.entries.empty() && unused.kernel && unused.kernel->image != 0;
    });
    found = owner.ready.insert(owner.ready.end(), ready_queue{node.kernel, {}});
  }
  found->entries.push_back({&node, now});
  node.is_ready = true;
  node.ready_ns = common::to_nanoseconds(now);
  ++owner.ready_count;
  if (!std::exchange(owner.has_turn, true)) m_waiting.push_back(&owner);
}

void turns::remove_frozen(session_state& owner) {
  for (ready_queue& waiting : owner.ready) {
    owner.ready_count -= std::erase_if(
        waiting.entries, [&](const ready_queue::entry& entry) { return owner.is_held_by_freeze(*entry.node); });
  }
  if (owner.ready_count == 0) remove(owner);
}

void turns::remove(session_state& owner) {
  if (std::exchange(owner.has_turn, false)) std::erase(m_waiting, &owner);
}

void turns::list_kernels(std::vector<ready_kernel>& into) const {
  into.clear();
  const bool all = m_admission->has_leases();
  for (const session_state* owner : m_waiting) {
    for (const ready_queue& waiting : owner->ready) {
      if (waiting.entries.empty() || !waiting.kernel || (!all && *waiting.kernel == kernel_traits{})) continue;
      if (!owner->has_outlived_lease(*waiting.kernel))
        into.push_back({owner->id, *waiting.kernel, waiting.entries.front().since});
    }
  }
}

void turns::begin_round() {
  m_holding_back = false;
  // An insertion sort, as they are nearly in order and equals must stay so.
  for (auto next = m_waiting.begin(); next != m_waiting.end(); ++next) {
    if (next == m_waiting.begin() || standing_of(*(next - 1)) <= standing_of(*next)) continue;
    std::rotate(std::ranges::upper_bound(m_waiting.begin(), next, standing_of(*next), {}, standing_of), next, next + 1);
  }
}

std::optional<turns::turn> turns::next() {
  if (session_state* served = std::exchange(m_served, nullptr))
    m_waiting.insert(std::ranges::upper_bound(m_waiting, standing_of(served), {}, standing_of), served);
  // Only under a lease can anything be decided without an idle lane.
  const bool is_open = m_lanes->busy() != m_lanes->all().size() || m_admission->has_leases();
  for (auto owner = m_waiting.begin(); is_open && owner != m_waiting.end(); ++owner) {
    const std::optional<turn> taken = take_turn(**owner);
    if (!taken) continue;
    m_waiting.erase(owner);
    taken->owner->has_turn = taken->owner->ready_count != 0;
    if (taken->owner->has_turn) m_served = taken->owner;
    return taken;
  }
  m_wants_lanes = !m_waiting.empty() && m_lanes->find_idle(true, false) == nullptr;
  return std::nullopt;
}

std::optional<turns::turn> turns::take_turn(session_state& owner) {
  ready_queue* chosen = nullptr;
  lane_state* target = nullptr;
  for (ready_queue& candidate : owner.ready) {
    if (candidate.entries.empty()) continue;
    const ready_queue::entry& head = candidate.entries.front();
    if (chosen != nullptr && chosen->entries.front().since <= head.since) continue;
    const bool is_kernel = candidate.kernel.has_value();
    const bool expired = is_kernel && owner.has_outlived_lease(*candidate.kernel);
    if (is_kernel && !expired && !m_admission->allows({owner.id, *candidate.kernel, head.since})) continue;
    lane_state* idle = expired ? nullptr : m_lanes->find_idle(is_kernel, head.node->profiled, owner.last_lane);
    const bool must_fail = expired || (is_kernel && candidate.kernel->leased && m_lanes->are_all_leased());
    if (idle == nullptr && !must_fail) continue;
    if (is_kernel && !must_fail && !m_admission->holds_lease(owner.id) &&
        m_shares->holds_back(owner.account, owner.lengths.of(head.node->work, head.node->leased).filling)) {
      m_holding_back = true;
      continue;
    }
    chosen = &candidate;
    target = idle;
  }
  if (chosen == nullptr) return std::nullopt;

  job_state* node = chosen->entries.front().node;
  chosen->entries.pop_front();
  node->is_ready = false;
  --owner.ready_count;
  return turn{&owner, node, target};
}

}  // namespace clmux::server
