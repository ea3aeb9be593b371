// What the engine tells those who watch a session.

#include "common/protocol/constants.hpp"
#include "common/protocol/pending_graph.hpp"
#include "server/worker/scheduler/engine.hpp"

namespace clmux::server {

using common::node_id;
using pending = v1::PendingCommand;

void engine::trace(common::session_id session, bool traced, bool profiled) {
  session_state& owner = m_sessions.at(session);
  owner.traced = traced;
  owner.profiled = profiled;
}

pending::State engine::state_of(const session_state& owner, const job_state& node) const {
  if (node.lane != nullptr)
    return node.lane->running.front() == &node ? pending::STATE_RUNNING : pending::STATE_ON_LANE;
  if (node.run || !owner.graph.is_free(node.id)) return pending::STATE_AFTER_OTHERS;
  if (owner.frozen && node.whole == node_id{}) return pending::STATE_NEEDS_WORKER;
  const std::optional<kernel_traits> traits = traits_of(node);
  if (!traits || !node.is_ready) return pending::STATE_NEEDS_LANE;
  if (!m_admission.allows({owner.id, *traits, time_point{std::chrono::nanoseconds{node.ready_ns}}})) {
    const bool is_others = m_admission.has_leases() && !m_admission.holds_lease(owner.id);
    return is_others ? pending::STATE_NEEDS_LEASE : pending::STATE_NEEDS_TURN;
  }
  return m_holding_back && !m_lanes_wanted ? pending::STATE_NEEDS_SHARE : pending::STATE_NEEDS_LANE;
}

v1::PendingGraph engine::describe_pending(common::session_id session, time_point now) const {
  const session_state& owner = m_sessions.at(session);
  std::vector<node_id> nodes;
  std::unordered_multimap<node_id, node_id> pieces;
  for (const auto& [id, node] : owner.jobs) {
    nodes.push_back(id);
    if (node.whole != node_id{}) pieces.emplace(node.whole, id);
  }
  return common::list_oldest(std::move(nodes), [&](node_id id, pending& described) {
    const job_state& node = owner.jobs.at(id);
    const auto* launch = std::get_if<launch_command>(&node.work);
    const std::string& name = node.name.empty() && launch != nullptr ? launch->signature().name() : node.name;
    described.set_name(name.substr(0, common::max_name_size));
    described.set_kind(node.kind());
    described.set_state(state_of(owner, node));
    if (node.lane_index) described.set_lane(*node.lane_index);
    const std::uint64_t since_ns =
        described.state() == pending::STATE_RUNNING ? common::to_nanoseconds(node.lane->oldest_since) : node.ready_ns;
    if (since_ns != 0) described.set_age_ns(common::to_nanoseconds(now) - since_ns);

    const auto follow = [&](node_id other) {
      if (described.after_size() < common::max_named_predecessors) described.add_after(common::raw(other));
    };
    owner.graph.for_each_unfinished(id, [&](const common::edge& edge) { follow(edge.from); });
    for (auto [piece, end] = pieces.equal_range(id); piece != end; ++piece) follow(piece->second);
  });
}

}  // namespace clmux::server
