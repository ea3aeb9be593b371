#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <unordered_map>

#include <boost/container/small_vector.hpp>

#include "common/base/ids.hpp"
#include "common/base/result.hpp"

namespace clmux::common {

/// The first cause of a failure, shared by every node that it reaches. Null stands for success.
using failure = std::shared_ptr<const error>;

/// What a predecessor must have done before its successor is offered.
enum class gate : bool { started, ended };

struct edge {
  node_id from{};
  gate opens_when = gate::ended;
  /// If not, the edge only orders.
  bool passes_failure = false;
};

/// The order of a graph's nodes, as a state machine: add nodes, ask which may start, report what started and ended.
///
/// To start a node is to hand it on, to the worker or to the driver, which keeps the order from there. So a node may be
/// offered while predecessors that have started are unfinished. A node that has ended is erased, and an edge from an
/// unknown node is already satisfied. Nothing recurses, and the cost is linear in nodes and edges.
class scheduler {
 public:
  /// The node is offered once every edge that is added before the next `next_offer` is open.
  void add(node_id node);

  /// For a node that has not started. If it had been offered, it will be again, once this edge too is open.
  void add_edge(node_id node, const edge& incoming);

  /// The next node whose edges are all open. The caller starts it, ends it, defers it, or keeps it to start later.
  [[nodiscard]] std::optional<node_id> next_offer();

  /// Asks for the node to be offered again when all its predecessors have ended, unless it has started by then.
  void defer(node_id node);

  void start(node_id node);

  /// Erases the node, whose predecessors have all ended, and passes `cause` along the edges that carry failure.
  void end(node_id node, const failure& cause);

  /// Records that the node must not run. The first cause is kept.
  void doom(node_id node, const failure& cause);

  [[nodiscard]] const failure& doomed_by(node_id node) const { return m_nodes.at(node).doom; }
  [[nodiscard]] bool contains(node_id node) const { return m_nodes.contains(node); }
  [[nodiscard]] bool has_started(node_id node) const { return m_nodes.at(node).started; }
  /// Whether all its predecessors have ended.
  [[nodiscard]] bool is_free(node_id node) const { return m_nodes.at(node).unfinished == 0; }
  [[nodiscard]] std::size_t size() const { return m_nodes.size(); }

  /// Calls `visit` with each edge into the node from one that has not ended.
  template <typename Visit>
  void for_each_unfinished(node_id node, Visit visit) const {
    const state& target = m_nodes.at(node);
    if (target.unfinished == 0) return;
    for (const edge& incoming : target.incoming) {
      if (contains(incoming.from)) visit(incoming);
    }
  }

 private:
  struct outgoing_edge {
    node_id to;
    gate opens_when;
    bool passes_failure;
  };

  struct state {
    boost::container::small_vector<edge, 2> incoming;
    boost::container::small_vector<outgoing_edge, 2> outgoing;
    /// Incoming edges that are not open. Never more than `unfinished`.
    std::size_t closed = 0;
    /// Incoming edges from nodes that have not ended.
    std::size_t unfinished = 0;
    failure doom;
    bool queued = false;
    bool deferred = false;
    bool started = false;
  };

  void offer(node_id node, state& target);

  std::unordered_map<node_id, state> m_nodes;
  /// May name nodes that have since started, ended or gained a closed edge; `next_offer` skips those.
  std::deque<node_id> m_offers;
};

}  // namespace clmux::common
