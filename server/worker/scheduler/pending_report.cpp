#include "server/worker/scheduler/pending_report.hpp"

#include "common/protocol/constants.hpp"
#include "common/protocol/pending_graph.hpp"

namespace clmux::server {
namespace {

using pending = v1::PendingCommand;

pending::State state_of(const session_state& owner, const job_state& node, const admission& rules,
                        const turns& waiting) {
  if (node.lane != nullptr)
    return node.lane->running.front() == &node && node.is_free() ? pending::STATE_RUNNING : pending::STATE_ON_LANE;
  if (node.is_obstructed && node.is_free()) return pending::STATE_NEEDS_WORKER;
  if (node.run || !node.is_free()) return pending::STATE_AFTER_OTHERS;
  if (owner.is_held_by_freeze(node)) return pending::STATE_NEEDS_WORKER;
  if (!node.kernel || !node.is_ready) return pending::STATE_NEEDS_LANE;
  if (!rules.allows({owner.id, *node.kernel, common::clock::time_point{std::chrono::nanoseconds{node.ready_ns}}})) {
    const bool is_others = rules.has_leases() && !rules.holds_lease(owner.id);
    return is_others ? pending::STATE_NEEDS_LEASE : pending::STATE_NEEDS_TURN;
  }
  return waiting.is_holding_back() && !waiting.wants_lanes() ? pending::STATE_NEEDS_SHARE : pending::STATE_NEEDS_LANE;
}

}  // namespace

v1::PendingGraph describe_jobs(const session_state& owner, const admission& rules, const turns& waiting,
                               common::clock::time_point now) {
  using common::node_id;
  std::vector<node_id> nodes;
  std::unordered_multimap<node_id, node_id> pieces;
  for (const auto& [id, node] : owner.jobs) {
    nodes.push_back(id);
    if (node.whole != nullptr) pieces.emplace(node.whole->id, id);
  }
  return common::list_oldest(std::move(nodes), [&](node_id id, pending& described) {
    const job_state& node = owner.jobs.at(id);
    const auto* launch = std::get_if<launch_command>(&node.work);
    const std::string& name = node.name.empty() && launch != nullptr ? launch->signature().name() : node.name;
    described.set_name(name.substr(0, common::max_symbol_size));
    described.set_kind(node.kind());
    described.set_state(state_of(owner, node, rules, waiting));
    if (node.lane_index) described.set_lane(*node.lane_index);
    const std::uint64_t since_ns =
        described.state() == pending::STATE_RUNNING ? common::to_nanoseconds(node.lane->oldest_since) : node.ready_ns;
    if (since_ns != 0) described.set_age_ns(common::to_nanoseconds(now) - since_ns);

    const auto follow = [&](node_id other) {
      if (described.after_size() < common::max_named_predecessors) described.add_after(common::raw(other));
    };
    node.for_each_unfinished([&](const job_state::edge& edge) { follow(edge.from->id); });
    for (auto [piece, end] = pieces.equal_range(id); piece != end; ++piece) follow(piece->second);
  });
}

}  // namespace clmux::server
