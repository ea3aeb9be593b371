// How the engine turns a replay into jobs.

#include "server/worker/scheduler/engine.hpp"

namespace clmux::server {

void engine::offer_to_unfold(session_state& owner, job_state& whole) {
  if (whole.run->can_unfold() && !std::exchange(whole.is_ready, true)) m_unfolding.emplace_back(&owner, &whole);
}

/// Only a few at a time, so that the driver is busy with the first while the rest are made.
bool engine::unfold_some() {
  if (m_unfolding.empty()) return false;
  const auto [owner, whole] = m_unfolding.front();
  constexpr int at_a_time = 4;
  for (int count = 0; count < at_a_time && whole->run->can_unfold(); ++count) {
    replay::piece next = whole->run->unfold(m_piece_edges);
    job_state& piece = insert(
        *owner, {next.id, std::move(next.work), whole->profiled, std::move(next.name), whole->leased}, m_piece_edges);
    piece.whole = whole->id;
    if (!owner->traced) continue;
    for (const common::edge& edge : m_piece_edges) piece.traced_after.push_back(common::raw(edge.from));
  }
  if (!whole->run->can_unfold()) {
    whole->is_ready = false;
    m_unfolding.pop_front();
  }
  return true;
}

void engine::piece_ended(session_state& owner, common::node_id whole, v1::Outcome outcome, const command_end& end) {
  job_state& node = owner.jobs.at(whole);
  node.run->piece_ended(outcome, end);
  if (!node.run->has_ended()) return offer_to_unfold(owner, node);

  if (node.is_ready) std::erase(m_unfolding, std::pair{&owner, &node});
  node.outcome = node.run->outcome();
  finish(owner, node, command_end{node.run->end()});
}

}  // namespace clmux::server
