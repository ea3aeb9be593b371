#include "server/worker/scheduler/replay_queue.hpp"

#include <algorithm>
#include <utility>

namespace clmux::server {

void replay_queue::offer(session_state& owner, job_state& whole) {
  if (whole.run->can_unfold() && !std::exchange(whole.is_ready, true)) m_entries.push_back({&owner, &whole});
}

void replay_queue::remove(const session_state& owner, bool only_unbegun) {
  std::erase_if(m_entries, [&](const entry& each) {
    return each.owner == &owner && !(only_unbegun && each.whole->run->has_begun());
  });
}

void replay_queue::remove(job_state& whole) {
  if (std::exchange(whole.is_ready, false)) m_entries.erase(std::ranges::find(m_entries, &whole, &entry::whole));
}

std::optional<job> replay_queue::unfold(std::vector<job_edge>& edges) {
  const auto [owner, whole] = front();
  if (!whole->run->can_unfold()) {
    remove(*whole);
    return std::nullopt;
  }
  replay::piece next = whole->run->unfold(edges);
  job piece{next.id, std::move(next.work), whole->profiled, std::move(next.name), whole->leased};
  if (!owner->traced) return piece;
  for (const job_edge& edge : edges) piece.traced_after.push_back(common::raw(edge.from));
  return piece;
}

void replay_queue::rotate() {
  if (m_entries.size() > 1) std::rotate(m_entries.begin(), m_entries.begin() + 1, m_entries.end());
}

}  // namespace clmux::server
