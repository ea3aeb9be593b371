#include "server/worker/scheduler/replay.hpp"

namespace clmux::server {

replay::piece replay::unfold(std::vector<job_edge>& edges) {
  const auto id_of = [this](std::size_t step) { return common::node_id{common::raw(m_first_id) + step}; };
  const recorded_graph::step& step = graph().steps[m_next];
  edges.clear();
  for (const std::uint32_t earlier : step.needs) edges.push_back({.from = id_of(earlier), .passes_failure = true});

  piece next{id_of(m_next), step.work, step.name};
  if (auto* launch = std::get_if<launch_command>(&next.work)) apply_updates(m_next, *launch, m_updates_left);
  ++m_next;
  ++m_unfinished;
  return next;
}

void replay::piece_ended(v1::Outcome outcome, const command_end& end) {
  --m_unfinished;
  m_end.start_ns = std::min(m_end.start_ns, end.start_ns);
  m_end.end_ns = std::max(m_end.end_ns, end.end_ns);
  m_end.estimated |= end.estimated;
  if (m_outcome != v1::OUTCOME_SUCCEEDED) return;
  m_outcome = outcome;
  m_end.status = end.status;
}

}  // namespace clmux::server
